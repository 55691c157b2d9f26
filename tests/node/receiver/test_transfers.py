"""Messages that deviate from the standard, and each way in which a transfer ends early."""

import random
import socket
import struct
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid

from cadnode.node.receiver import scp
from cadnode.store.tables.studies import Study
from tests.support.images import make_small_mammogram, make_small_views, set_pixels
from tests.support.node import RunningNode
from tests.support.peers import wait_until
from tests.support.raw_association import (
    ABORT,
    ASSOCIATE_AC,
    DATA,
    LAST_COMMAND,
    LAST_DATA,
    P_DATA_TF,
    RELEASE_RQ,
    ListeningNode,
    encode_command,
    encode_context,
    encode_data_set,
    encode_pdu,
    encode_pdv,
    encode_request,
    encode_store,
    read_pdu,
    read_status,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:(Invalid value for VR|The value length)")]


@pytest.fixture
def image():
    return make_small_mammogram(study=generate_uid())


def encode_unfinished_store(dataset):
    """Returns a whole P-DATA-TF with the command and the first 5000 bytes of the data set."""
    fragments = encode_pdv(LAST_COMMAND, encode_command(dataset)) + encode_pdv(DATA, encode_data_set(dataset)[:5000])
    return encode_pdu(P_DATA_TF, fragments)


def list_stored_pixels(node):
    events = node.list_events(event="received", outcome="success")
    return [dcmread(node.data_directory.root / event["file"]).PixelData for event in events]


def list_transfer_failures(node, dataset):
    failures = node.get_health().failures
    return [
        (failure.stage, failure.patient_id, failure.view)
        for failure in failures
        if failure.study_instance_uid == dataset.StudyInstanceUID
    ]


@pytest.mark.parametrize(
    "overrides",
    [
        {0x0002: None},
        {0x0002: b"2.25.77"},
        {0x0110: None},
        {0x0700: None},
        {0x0700: b"\x09\0"},
        {0x1000: None},
        {0x1000: b"1." + b"2" * 70},
        {0x1030: b"WORKSTATION\0\0\0\0\0"},
    ],
    ids=str,
)
def test_harmless_deviation_in_a_command_is_accepted(listening_node, image, overrides):
    with listening_node.associate(is_released=True) as connection:
        connection.sendall(encode_store(image, overrides))
        assert read_status(connection) == 0
    assert listening_node.list_failure_events() == []
    assert list_stored_pixels(listening_node) == [image.PixelData]


def test_any_fragmentation_stores_the_same_objects(listening_node):
    generator = random.Random(0)
    images = make_small_views(generate_uid())
    pdvs = []
    for image in images:
        for last_header, encoded in ((LAST_COMMAND, encode_command(image)), (LAST_DATA, encode_data_set(image))):
            offsets = [0, *sorted(generator.choices(range(len(encoded)), k=3)), len(encoded)]
            pdvs += [encode_pdv(last_header & 1, encoded[start:end]) for start, end in pairwise(offsets)]
            pdvs.append(encode_pdv(last_header, b""))
    with listening_node.associate() as connection:
        while pdvs:  # a PDU may be empty, or span two messages
            pdv_count = generator.randrange(8)
            connection.sendall(encode_pdu(P_DATA_TF, b"".join(pdvs[:pdv_count])))
            del pdvs[:pdv_count]
        assert [read_status(connection) for _ in images] == [0] * 4
    assert list_stored_pixels(listening_node) == [image.PixelData for image in images]


def test_pdu_beyond_the_negotiated_maximum_is_accepted(listening_node, image):
    set_pixels(image, np.random.default_rng(0).integers(0, 4096, (1600, 1600), np.uint16))
    with listening_node.associate() as connection:
        connection.sendall(encode_store(image))
        assert read_status(connection) == 0
    assert list_stored_pixels(listening_node) == [image.PixelData]


@pytest.mark.parametrize("last_bytes", [encode_pdu(ABORT), encode_pdu(RELEASE_RQ)], ids=str)
def test_association_that_ends_between_objects_is_no_failure(listening_node, image, last_bytes):
    with listening_node.associate() as connection:
        connection.sendall(encode_store(image))
        assert read_status(connection) == 0
        connection.sendall(last_bytes)
    assert listening_node.list_failure_events() == []
    assert list(listening_node.data_directory.transfers.iterdir()) == []


def test_connection_that_is_lost_between_objects_is_audited_unless_it_carried_none(listening_node, image):
    with listening_node.associate():
        pass
    assert listening_node.list_failure_events() == []
    with listening_node.associate(calling=b"UNRELEASED") as connection:
        connection.sendall(encode_store(image))
        assert read_status(connection) == 0
    [failure] = listening_node.list_failure_events()
    assert failure["event"] == "association" and "had not released" in failure["reason"]
    assert list_transfer_failures(listening_node, image) == []


@pytest.mark.parametrize(
    ("last_bytes", "expected_cause"),
    [
        (b"", "closed or reset"),
        (encode_pdu(P_DATA_TF, encode_pdv(LAST_DATA, bytes(100)))[:-1], "closed or reset"),
        (encode_pdu(ABORT), "caller aborted"),
        (encode_pdu(RELEASE_RQ), "caller released"),
        (encode_pdu(9), "unknown type 09H"),
        (encode_request(), "unexpected PDU"),
        (encode_pdu(P_DATA_TF, struct.pack(">IBB", 100, 1, 0)), "length of a PDV item"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_interrupted_object_is_listed_with_its_cause(listening_node, image, last_bytes, expected_cause):
    with listening_node.associate() as connection:
        connection.sendall(encode_unfinished_store(image) + last_bytes)
    [failure] = listening_node.list_failure_events()
    assert failure["event"] == "received" and expected_cause in failure["reason"]
    assert list_transfer_failures(listening_node, image) == [("transfer", "PHANTOM", "L CC")]


def test_connection_closed_at_any_offset_is_one_failure(listening_node):
    for byte_count, expected_event in [
        (3, "association"),
        (12, "association"),
        (40, "association"),
        (4000, "received"),
    ]:
        listening_node.skip_events()
        image = make_small_mammogram(study=generate_uid())
        with listening_node.associate() as connection:
            connection.sendall(encode_store(image)[:byte_count])
        [failure] = listening_node.list_failure_events()
        assert failure["event"] == expected_event and "closed or reset" in failure["reason"]
    assert list_transfer_failures(listening_node, image) == [("transfer", "PHANTOM", "L CC")]


def test_abandoned_object_is_not_joined_to_the_next(listening_node, image):
    next_image = make_small_mammogram("R", study=image.StudyInstanceUID)
    with listening_node.associate(is_released=True) as connection:
        connection.sendall(encode_unfinished_store(image) + encode_store(next_image))
        assert read_status(connection) == 0
    [failure] = listening_node.list_failure_events()
    assert "began another request" in failure["reason"]
    assert list_transfer_failures(listening_node, image) == [("transfer", "PHANTOM", "L CC")]
    assert list_stored_pixels(listening_node) == [next_image.PixelData]


def test_object_on_a_rejected_context_is_listed(listening_node, image):
    with listening_node.associate(contexts=encode_context() + encode_context(b"2.25.77", context_id=3)) as connection:
        connection.sendall(encode_store(image, {0x0002: b"2.25.77"}, context_id=3))
        assert read_pdu(connection)[0] == ABORT
    [failure] = listening_node.list_failure_events()
    assert "presentation context 3, which was not accepted" in failure["reason"]
    assert list_transfer_failures(listening_node, image) == [("transfer", "PHANTOM", "L CC")]


def test_interrupted_object_with_another_uid_in_its_command_is_cleared_by_a_resend(listening_node, image):
    encoded = encode_store(image, {0x1000: b"1.2.3"})
    with listening_node.associate() as connection:
        connection.sendall(encoded[:4000])
    assert len(listening_node.list_failure_events()) == 1
    with listening_node.associate() as connection:
        connection.sendall(encoded)
        assert read_status(connection) == 0
    assert list_transfer_failures(listening_node, image) == []


@pytest.mark.parametrize(
    ("fragments", "expected_reason"),
    [
        (encode_pdv(LAST_COMMAND, bytes(8)), "cannot be decoded"),
        (encode_pdv(LAST_DATA, bytes(8)), "without a complete DIMSE command"),
        (encode_pdv(1, bytes(70_000)) * 2, "command is longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_aborted_and_audited(listening_node, fragments, expected_reason):
    with listening_node.associate() as connection:
        connection.sendall(encode_pdu(P_DATA_TF, fragments))
        assert read_pdu(connection)[0] == ABORT
    assert expected_reason in listening_node.list_failure_events()[0]["reason"]


def test_stalled_transfer_times_out_but_an_idle_association_is_no_failure(tmp_path):
    between_pdus, within_pdu = make_small_views()[:2]
    with ListeningNode(tmp_path, {"timeout_seconds": 1}) as node, ExitStack() as stack:
        for sent_bytes in (b"", encode_unfinished_store(between_pdus), encode_store(within_pdu)[:4000]):
            stack.enter_context(node.associate()).sendall(sent_bytes)
        failures = node.list_failure_events()
    assert [(event["event"], "timeout_seconds" in event["reason"]) for event in failures] == [("received", True)] * 2


def test_transfer_at_shutdown_is_listed(tmp_path, image, monkeypatch):
    monkeypatch.setattr(scp, "_DRAIN_SECONDS", 0)
    with ExitStack() as stack, ListeningNode(tmp_path) as node:
        stack.enter_context(node.associate()).sendall(encode_unfinished_store(image))
        wait_until(lambda: node.receiver.poll_traffic().open_studies)
    [failure] = node.list_events(outcome="failure")
    assert "The node was stopped." in failure["reason"]


def test_fifth_view_in_transfer_when_a_receiver_is_killed_makes_its_study_incomplete(tmp_path):
    fifth_view = make_small_mammogram()
    with ListeningNode(tmp_path / "var") as surviving_node:
        surviving_node.receive(*make_small_views())
        killed_node = RunningNode(tmp_path, {}, roles=["receiver"], quiet_seconds=600).start()
        try:
            with socket.create_connection(("127.0.0.1", killed_node.port), timeout=60) as connection:
                connection.sendall(encode_request())
                assert read_pdu(connection)[0] == ASSOCIATE_AC
                connection.sendall(encode_unfinished_store(fifth_view))
                wait_until(lambda: [path for path in tmp_path.glob("var/transfers/*") if path.stat().st_size > 5000])
                assert surviving_node.list_failure_events() == []
                killed_node.kill()
        finally:
            killed_node.kill()
        [failure] = wait_until(surviving_node.list_failure_events)
        assert failure["ae_title"] == "MAMMO1" and "process ended" in failure["reason"]
        assert list_transfer_failures(surviving_node, fifth_view) == [("transfer", "PHANTOM", "L CC")]
        surviving_node.run_pending_jobs()
        with surviving_node.database.read() as session:
            assert session.get_one(Study, 1).is_fully_read is False
