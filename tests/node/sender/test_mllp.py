"""MLLP against a listener that misbehaves, and over TLS."""

import time
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cadnode.node.sender import mllp
from cadnode.node.sender.mllp import _receive_result, send_messages
from cadnode.settings import Destination
from cadnode.settings.values import TlsFiles
from tests.support.hl7 import Listener, frame_block, make_acknowledgement
from tests.support.peers import find_free_port, wait_until

MESSAGE = b"MSH|^~\\&|CADNODE||||20250304||ORU^R01|abc|P|2.5.1\rPID|1||P1\r"
HEAD = "MSH|^~\\&|RIS||||20250304||ACK|1|P|2.5.1\r"
COMMIT_ACK, COMMIT_NAK = frame_block("\x06"), frame_block("\x15")
AA, AE, AR, CA = (frame_block(f"{HEAD}MSA|{code}|abc\r") for code in ("AA", "AE", "AR", "CA"))
STALE_AA, STALE_AE = (frame_block(f"{HEAD}MSA|{code}|xyz\r") for code in ("AA", "AE"))


@pytest.fixture
def send(tmp_path):
    (tmp_path / "message").write_bytes(MESSAGE)
    return lambda **keys: list(send_messages(Destination(name="ris", **keys), [tmp_path / "message"] * 2))


@pytest.mark.parametrize(
    ("response", "expected_error", "is_refusal"),
    [
        (HEAD + "MSA|AA|abc", None, False),
        (HEAD.replace("\r", "\r\n") + "MSA|CA|abc\r\n", None, False),
        ((HEAD + "MSA|AA|abc").replace("|", "#"), None, False),
        (HEAD + "MSA|AE|abc|Jane Doe is unknown\rERR|||204^Unknown key", "an error (AE, error code 204)", True),
        ("\ufeff" + HEAD + "MSA|aa|abc \r", None, False),
        ("BHS|^~\\&\r" + HEAD + "MSA|AA|abc\rBTS|1", None, False),
        (HEAD.replace("&", "&#") + "MSA|AA|abc\rERR|||0^Message accepted|I", None, False),
        (HEAD + "MSA|AR", "a rejection (AR)", False),
        (HEAD + "MSA|CE|abc", "an error (CE)", False),
        (HEAD + "MSA|CR|abc", "a rejection (CR)", True),
        (HEAD + "MSA|AE|abc\rERR|Jane Doe\\Q", "an error (AE)", True),
        (HEAD + "MSA|AR|abc\rERR|||203^Unsupported version id^HL70357|E", "error code 203", True),
        (HEAD + "MSA|AE|abc\rERR|||205^Duplicate key identifier", "error code 205", True),
        (HEAD + "MSA|AE|abc\rERR|||207^Application internal error^HL70357^^^^^^Jane|E", "error code 207", False),
        (HEAD + "MSA|AE|abc\rERR|^^^0~^^^207&Application internal error&HL70357", "error code 207", False),
        (HEAD + "MSA|AE|abc||||206^Application record locked", "error code 206", False),
        (HEAD + "MSA|AE|abc\rERR|||102|W\rERR|||207|E", "(AE, error code 207)", False),
        (HEAD + "MSA|AE|abc\rERR|||207|E\rERR|||101|E", "error code 101", True),
        pytest.param(HEAD + "MSA|AE|abc\rERR|||207|E|||" + "x" * 100_000, "error code 207", False, id="oversized"),
        (HEAD + "MSA|AE|xyz", "acknowledged another message", False),
        (HEAD + "MSA|AA", "acknowledged another message", False),
        (HEAD + "MSA|OK|abc", "no HL7 acknowledgement", False),
        (MESSAGE.decode(), "no HL7 acknowledgement", False),
        (HEAD + "MSA|AR|abc\rERR|||207^Internal error", "a rejection (AR, error code 207)", False),
        (HEAD + "MSA|AA|xyz", "acknowledged another message", False),
        ("HTTP/1.1 400 Bad Request", "no HL7 acknowledgement", False),
        (None, "without an acknowledgement", False),
    ],
)
def test_only_a_positive_acknowledgement_of_the_same_message_counts(send, response, expected_error, is_refusal):
    with Listener() as listener:
        listener.respond = lambda message: make_acknowledgement(message) if listener.received[1:] else response
        first, second = send(**listener.address)
    assert listener.received == [MESSAGE] * 2
    assert first.error_message is None if expected_error is None else expected_error in first.error_message
    assert first.is_refusal == is_refusal
    assert "Jane" not in str(first.error_message)
    assert second.error_message is None


@pytest.mark.parametrize("keeps_open", [False, True])
@pytest.mark.parametrize(
    ("chunks", "expected_status", "expected_error_code"),
    [
        ([COMMIT_ACK, AA], "AA", None),
        ([COMMIT_ACK], "MLLP 06", None),
        ([COMMIT_ACK, CA, AE], "AE", "refused"),
        ([COMMIT_ACK, AE[:20]], None, "outage"),
        ([COMMIT_NAK], "MLLP 15", "deferred"),
        ([CA], "CA", None),
        ([CA, AR], "AR", "deferred"),
        ([STALE_AE, AA], "AA", None),
        ([STALE_AA], None, "deferred"),
        ([b"\r\n", frame_block(""), AA[1:-1]], "AA", None),
        ([AA[1:-2]], "AA", None),
        ([], None, "deferred"),
    ],
)
def test_last_acknowledgement_of_the_message_sets_result(
    tmp_path, chunks, keeps_open, expected_status, expected_error_code
):
    (tmp_path / "message").write_bytes(MESSAGE)
    with Listener() as listener:
        listener.respond, listener.keeps_open = lambda message: chunks, keeps_open
        timeout_seconds = 30 if b"\x1c" in b"".join(chunks) or not keeps_open else 1
        destination = Destination(
            name="ris", **listener.address, timeout_seconds=timeout_seconds, application_ack_seconds=0.3
        )
        [result] = send_messages(destination, [tmp_path / "message"])
    assert (result.status, result.error_code) == (expected_status, expected_error_code)


@pytest.mark.parametrize(("first_block", "expected_reply"), [(CA, b""), (COMMIT_ACK, COMMIT_ACK)])
def test_delayed_application_error_is_read_and_is_committed_in_release_2(send, first_block, expected_reply):
    def respond(message):
        yield first_block
        time.sleep(0.1)
        yield AE

    with Listener() as listener:
        listener.respond, listener.keeps_open = respond, True
        assert [result.is_refusal for result in send(**listener.address)] == [True, True]
        wait_until(lambda: len(listener.replies) == 2)
    assert listener.replies == [expected_reply] * 2


@pytest.mark.parametrize(("commit", "has_tls"), [(CA, False), (COMMIT_ACK, False), (CA, True)], ids=str)
def test_listener_that_only_commits_delays_one_message_of_a_backlog_and_its_errors_are_read(
    tmp_path, certificates, commit, has_tls
):
    def respond(message):
        yield commit
        if len(listener.received) == 4:
            time.sleep(0.1)
            yield AE

    (tmp_path / "message").write_bytes(MESSAGE)
    server_files = TlsFiles(certificate_file=certificates / "server.pem", key_file=certificates / "server.key")
    with Listener(server_files.create_server_context() if has_tls else None) as listener:
        listener.respond, listener.keeps_open = respond, True
        keys = listener.address | ({"tls": True, "ca_file": certificates / "ca.pem"} if has_tls else {})
        results = []
        for wait_seconds in (0.1, 3600, 3600, 3600):  # a second full wait would exceed the test's timeout
            destination = Destination(name="ris", **keys, timeout_seconds=3600, application_ack_seconds=wait_seconds)
            results += send_messages(destination, [tmp_path / "message"])
    assert [result.error_code for result in results] == [None, None, None, "refused"]


def test_listener_that_has_sent_an_application_acknowledgement_gets_the_whole_timeout(send):
    def respond(message):
        if len(listener.received) == 1:
            yield COMMIT_ACK + AA
        else:
            yield COMMIT_ACK
            time.sleep(0.4)
            yield AE

    with Listener() as listener:
        listener.respond, listener.keeps_open = respond, True
        assert [result.status for result in send(**listener.address, application_ack_seconds=0.1)] == ["AA", "AE"]


def receive_chunks(chunks):
    remaining = iter(chunks)
    connection = SimpleNamespace(recv=lambda _: next(remaining, b""), settimeout=id, sendall=id)
    mllp._histories.clear()
    return _receive_result(connection, Destination(name="ris", protocol="hl7", host="127.0.0.1", port=1), "abc")


@given(st.lists(st.sampled_from([COMMIT_ACK, COMMIT_NAK, AA, AE, AR, CA, STALE_AA]), min_size=1), st.integers(1, 70))
def test_result_does_not_depend_on_tcp_segmentation(blocks, chunk_size):
    stream = b"".join(blocks)
    chunks = [stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size)]
    assert receive_chunks(chunks) == receive_chunks([stream])


@given(st.lists(st.sampled_from([HEAD, "MSH", "MSA|AE|abc", "ERR", *"|^~&\\\r\n7"])).map("".join))
@example("MSH|\rMSA|AE|abc\rERR|^")
def test_malformed_response_is_an_error_result(text):
    assert receive_chunks([frame_block(text)]).error_message


def test_a_listener_that_is_down_is_an_outage(send):
    response, _ = send(protocol="hl7", host="127.0.0.1", port=find_free_port())
    assert "No answer" in response.error_message
    assert not response.is_refusal


def test_with_tls_both_ends_must_trust_each_other(send, certificates):
    def get_certificate_settings(name):
        return {"certificate_file": certificates / f"{name}.pem", "key_file": certificates / f"{name}.key"}

    ca_settings = {"ca_file": certificates / "ca.pem"}
    with Listener(TlsFiles(**get_certificate_settings("server"), **ca_settings).create_server_context()) as listener:
        for files in (
            get_certificate_settings("client"),
            ca_settings,
            ca_settings | get_certificate_settings("stranger"),
        ):
            assert send(**listener.address, **files, tls=True)[0].error_message
        assert listener.received == []
        assert (
            send(**listener.address, **ca_settings, **get_certificate_settings("client"), tls=True)[0].error_message
            is None
        )
