"""Association requests that deviate from the standard, and connections that send none."""

import random
import socket
import ssl
import struct
from contextlib import ExitStack

import pytest

from cadnode.admin.audit.descriptions import describe_event
from cadnode.node.receiver.association_request import InvalidRequestError, decode_request
from tests.support.images import make_small_mammogram
from tests.support.raw_association import (
    ABORT,
    ASSOCIATE_AC,
    ASSOCIATE_RJ,
    EXPLICIT,
    MAMMOGRAM,
    ListeningNode,
    encode_context,
    encode_item,
    encode_pdu,
    encode_request,
    encode_role,
    encode_store,
    encode_user_information,
    read_pdu,
    read_status,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:(Invalid value for VR|The value length)")]

LONG_UID = b"1." + b"2" * 70
HARMLESS_REQUESTS = {
    "nul_padded_titles": {"called": b"CADNODE", "calling": b"MAMMO1"},
    "bytes_after_terminator": {"called": b"CADNODE\0\xcd\xcdOLD", "calling": b"MAMMO1\0\xff"},
    "whitespace_around_titles": {"called": b"  CADNODE\r\n", "calling": b"MAMMO1\t"},
    "additional_protocol_version": {"version": 3},
    "no_application_context": {"application_context": b""},
    "unknown_item": {"application_context": encode_item(0x11, b"abc")},
    "padded_syntaxes": {"contexts": encode_context(MAMMOGRAM + b"\0\0", [EXPLICIT + b" \0"])},
    "invalid_transfer_syntaxes": {"contexts": encode_context(transfer_syntaxes=[b"", LONG_UID, b"\xe9", EXPLICIT])},
    "unknown_context_sub_item": {"contexts": encode_context(extra=encode_item(0x41, b"x"))},
    "other_context_without_transfer_syntax": {"contexts": encode_context() + encode_context(MAMMOGRAM, [], 3)},
    "other_context_with_invalid_class": {
        "contexts": encode_context() + encode_context(LONG_UID, context_id=3) + encode_context(b"", context_id=5)
    },
    "no_user_information": {"user_information": b""},
    "no_maximum_length": {"user_information": encode_item(0x50, encode_item(0x52, b"2.25.1"))},
    "maximum_length_below_a_header": {"user_information": encode_user_information(maximum_length=4)},
    "long_implementation_class": {"user_information": encode_user_information(class_uid=LONG_UID)},
    "long_version_name": {"user_information": encode_user_information(encode_item(0x55, b"WORKSTATION 12.4.1 SP3"))},
    "non_ascii_version_name": {"user_information": encode_user_information(encode_item(0x55, b"R\xf6ntgen\\1\0"))},
    "unknown_user_sub_item": {"user_information": encode_user_information(encode_item(0xA1, b"private"))},
    "invalid_user_identity": {"user_information": encode_user_information(encode_item(0x58, b"\x09"))},
    "invalid_extended_negotiation": {"user_information": encode_user_information(encode_item(0x56, b""))},
    "invalid_roles": {
        "user_information": encode_user_information(encode_role(MAMMOGRAM, 0, 0), encode_role(b"1.2", 255, 2))
    },
    "sub_item_exceeds_user_information": {"user_information": encode_user_information(b"\x55\0\0\x10V1")},
    "user_information_exceeds_pdu": {"user_information": encode_user_information()[:-2]},
    "trailing_padding": {"user_information": encode_user_information() + bytes(7)},
}


@pytest.mark.parametrize("name", HARMLESS_REQUESTS)
def test_harmless_deviation_is_accepted(listening_node, name):
    with listening_node.associate(is_released=True, **HARMLESS_REQUESTS[name]) as connection:
        connection.sendall(encode_store(make_small_mammogram()))
        assert read_status(connection) == 0
    assert listening_node.list_failure_events() == []
    assert [event["ae_title"] for event in listening_node.list_events()] == ["MAMMO1"] * 2


def test_even_context_id_is_accepted(listening_node):
    with listening_node.associate(contexts=encode_context(context_id=2)) as connection:
        connection.sendall(encode_store(make_small_mammogram(), context_id=2))
        assert read_status(connection) == 0


def test_invalid_calling_title_is_allowed_only_under_its_audited_spelling(tmp_path):
    with ListeningNode(tmp_path, {"callers": [{"ae_title": "R?NTGEN", "address": "127.0.0.1"}]}) as node:
        responses = []
        for calling in (b"R\xd6NTGEN", b"R\xd6NTGEN2", b" " * 16, b"RONTGEN", b"\0R\xd6NTGEN"):
            with node.connect(encode_request(calling=calling)) as connection:
                responses.append(read_pdu(connection)[0])
        assert responses == [ASSOCIATE_AC] + [ASSOCIATE_RJ] * 4
        assert {event["ae_title"] for event in node.list_failure_events()} == {"R?NTGEN2", "?", "RONTGEN"}


@pytest.mark.parametrize(
    ("first_bytes", "expected_response", "expected_reason", "expected_ae_title"),
    [
        (encode_request(called=b""), ASSOCIATE_RJ, "Called AE title not recognised", "MAMMO1"),
        (encode_request(version=2), ASSOCIATE_RJ, "Protocol version 0x0002", "MAMMO1"),
        (encode_request(contexts=encode_context()[:-2], user_information=b""), ABORT, "type 20H", "MAMMO1"),
        (encode_request(contexts=encode_context(extra=b"\x40\0\0\x13" + EXPLICIT[:-2])), ABORT, "type 40H", "MAMMO1"),
        (encode_request(contexts=encode_item(0x20, b"")), ABORT, "context is empty", "MAMMO1"),
        (encode_pdu(1), ABORT, "shorter than its fixed fields", None),
        (encode_request()[:100], ABORT, "incomplete: the connection was closed", None),
        (struct.pack(">BxI", 1, 2**31), ABORT, "longer than", None),
        (b"GET / HTTP/1.1\r\n\r\n", ABORT, "another protocol", None),
        (b"\x16\x03\x01\x00\x00", ABORT, "receiver.certificate_file", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_request_is_audited_with_its_cause(
    listening_node, first_bytes, expected_response, expected_reason, expected_ae_title
):
    with listening_node.connect(first_bytes) as connection:
        if "incomplete" in expected_reason:
            connection.shutdown(socket.SHUT_WR)
        assert read_pdu(connection)[0] == expected_response
    [failure] = listening_node.list_failure_events()
    assert failure["ae_title"] == expected_ae_title
    description = describe_event({"event": failure["event"], "outcome": "failure", "detail": failure})
    assert "from 127.0.0.1" in description and expected_reason in description


def test_stalled_request_is_audited_but_a_silent_connection_is_not(tmp_path):
    with ListeningNode(tmp_path, {"timeout_seconds": 0.3}) as node, node.connect(), node.connect(b"\1\0\0"):
        [failure] = node.list_failure_events()
    assert "timed out after 0.3 s" in failure["reason"]


@pytest.mark.parametrize("has_tls", [False, True])
def test_health_probes_are_not_audited_and_use_no_association(tmp_path, certificates, has_tls):
    tls_files = {"certificate_file": certificates / "server.pem", "key_file": certificates / "server.key"}
    client_context = ssl.create_default_context(cafile=certificates / "ca.pem")

    def connect(node):
        return client_context.wrap_socket(node.connect(), server_hostname="127.0.0.1") if has_tls else node.connect()

    with (
        ListeningNode(tmp_path, {"max_associations": 2} | (tls_files if has_tls else {})) as node,
        ExitStack() as stack,
    ):
        with node.connect() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # closes by RST
        node.wait_until_idle()
        with connect(node) as connection:
            if has_tls:
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(4096):  # session tickets
                    pass
        assert node.list_failure_events() == []
        for _ in range(3):
            connection = stack.enter_context(connect(node))
        connection.sendall(encode_request())
        assert connection.recv(1)[0] == ASSOCIATE_AC


def test_mutated_request_is_decoded_or_raises_invalid_request_error():
    generator = random.Random(0)
    body = encode_request(user_information=encode_user_information(encode_role(MAMMOGRAM, 1, 0)))[6:]
    outcomes = set()
    for _ in range(1000):
        mutated = bytearray(body[: generator.choice([len(body), generator.randrange(1, len(body))])])
        for _ in range(generator.randint(1, 6)):
            mutated[generator.randrange(len(mutated))] = generator.choice([0, 1, 0x20, generator.randrange(256)])
        try:
            request = decode_request(bytes(mutated))
            assert all(context.transfer_syntax for context in request.presentation_context_definition_list)
            outcomes.add("decoded")
        except InvalidRequestError:
            outcomes.add("invalid")
    assert outcomes == {"decoded", "invalid"}
