"""Objects that are refused or interrupted on a real association."""

import errno
import socket
import zlib

import numpy as np
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.dsutils import encode
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from cadnode.intake.header import read_partial_header
from cadnode.node.receiver import refusal_journal
from cadnode.node.receiver.partial_header import extract_header
from cadnode.node.receiver.refusal_journal import RefusalJournal
from cadnode.node.receiver.refused_object import RefusedObject
from cadnode.node.receiver.scp import Receiver
from cadnode.store import audit
from cadnode.store.data_directory import DataDirectory
from cadnode.store.studies import index
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.studies import Study
from tests.support.images import STUDY, make_mammogram, make_small_mammogram, make_small_views, set_pixels
from tests.support.in_process_node import InProcessNode
from tests.support.peers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def local_node(database, tmp_path):
    """Its receiver listens on `local_node.port`."""
    local_node = InProcessNode(database, tmp_path, receiver={"port": 0, "max_object_mb": 3, "max_study_objects": 2})
    start_receiver(local_node)
    yield local_node
    local_node.receiver.stop()


def start_receiver(local_node):
    local_node.receiver = Receiver(local_node.settings.receiver, local_node.database, local_node.data_directory)
    local_node.port = local_node.receiver.start()


def send(local_node, dataset, byte_count=None):
    """Returns the status, or None if the connection was closed after `byte_count` bytes."""
    ae = AE("UNIT")
    ae.add_requested_context(dataset.SOPClassUID, ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", local_node.port, ae_title="CADNODE")
    connection = association.dul.socket.socket
    remaining_count = byte_count

    def send_until_cut(data):
        nonlocal remaining_count
        if remaining_count > 0:
            connection.sendall(data[:remaining_count])
            remaining_count -= len(data)
            if remaining_count <= 0:
                connection.shutdown(socket.SHUT_RDWR)

    if byte_count:
        association.dul.socket.send = send_until_cut
    status = association.send_c_store(dataset).get("Status")
    association.release()
    return status


def list_failures(local_node):
    local_node.receiver.poll_traffic()
    local_node.receiver.record_refusals()
    return [
        (failure.stage, failure.study_instance_uid, failure.patient_id, failure.view)
        for failure in local_node.get_health().failures
    ]


def raise_database_error():
    raise OperationalError("BEGIN", None, OSError())


def raise_disk_error(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def count_failed_receipts(local_node):
    with local_node.database.read() as session:
        return len(session.scalars(select(AuditEvent).filter_by(event="received", outcome="failure")).all())


def test_interrupted_object_is_listed_with_its_patient_until_it_is_resent(local_node):
    for dataset, byte_count in (
        (make_small_mammogram(), 5000),
        (make_mammogram(study="1.8"), 5000),
        (make_mammogram(study="1.9"), 1_500_000),
    ):
        assert send(local_node, dataset, byte_count) is None
        assert wait_until(lambda: list_failures(local_node)) == [
            ("transfer", dataset.StudyInstanceUID, "PHANTOM", "L CC")
        ]
        assert send(local_node, dataset) == 0
        assert list_failures(local_node) == []


def test_interrupted_duplicate_is_no_failure(local_node):
    dataset = make_small_mammogram()
    assert (send(local_node, dataset), send(local_node, dataset, 5000)) == (0, None)
    wait_until(lambda: list_failures(local_node) == [] and count_failed_receipts(local_node) == 1)
    assert list(local_node.data_directory.root.glob("headers/*/*")) == []


def test_object_exceeding_a_limit_is_listed(local_node):
    assert send(local_node, set_pixels(make_small_mammogram("R"), np.ones((1300, 1300), np.uint16))) == 0xC001
    assert [send(local_node, make_small_mammogram()) for _ in range(3)] == [0, 0, 0xC001]
    assert sorted(list_failures(local_node)) == [("transfer", STUDY, "PHANTOM", view) for view in ("L CC", "R CC")]


@pytest.mark.parametrize("cause", ["min_free_gb", "disk", "database"])
def test_object_refused_during_an_outage_is_listed_afterwards(local_node, cause):
    with pytest.MonkeyPatch.context() as patch:
        if cause == "disk":
            patch.setattr(DataDirectory, "create_temporary_file", raise_disk_error)
        elif cause == "min_free_gb":
            patch.setattr(DataDirectory, "get_free_gb", lambda data_directory: 0)
        else:
            patch.setattr(local_node.database, "write", raise_database_error)
        assert send(local_node, make_small_mammogram()) == 0xA700
    assert list_failures(local_node) == [("transfer", STUDY, "PHANTOM", "L CC")]


def test_refusal_survives_a_restart_during_a_database_outage(local_node):
    local_node.restart(receiver={"port": 0})
    local_node.receive(*make_small_views())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_node.database, "write", raise_database_error)
        assert send(local_node, make_small_mammogram()) == 0xA700
        local_node.receiver.stop()
    start_receiver(local_node)
    assert list_failures(local_node) == [("transfer", STUDY, "PHANTOM", "L CC")]
    assert list(local_node.data_directory.refusals.iterdir()) == []
    local_node.run_pending_jobs()
    with local_node.database.read() as session:
        assert session.get_one(Study, 1).is_fully_read is False


@pytest.fixture
def journal_node(database, tmp_path):
    node = InProcessNode(database, tmp_path)
    node.journal = RefusalJournal(database, node.data_directory, node.settings.receiver)
    return node


def make_refused_object(number):
    return RefusedObject(b"\xff" * 100, f"1.{number}", "Refused.", "UNIT", "association")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_journal_flushes_any_number_of_refusals_in_order(journal_node, monkeypatch):
    recorded = []
    monkeypatch.setattr(refusal_journal, "record_refusal", lambda *arguments: recorded.append(arguments[2]))
    expected = [make_refused_object(number) for number in range(1001)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        for refused in expected:
            journal_node.journal.append(refused)
    journal_node.journal.flush()
    assert recorded == expected


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_journal_logs_and_audits_each_lost_refusal(journal_node, monkeypatch, caplog):
    monkeypatch.setattr(refusal_journal, "_MAX_BUFFERED_BYTES", 400)  # one entry
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DataDirectory, "create_temporary_file", raise_disk_error)
        for number in range(3):
            journal_node.journal.append(make_refused_object(number))
        journal_node.journal.close()
    assert caplog.text.count("refused object is lost") == 2
    assert "1 refused objects are lost" in caplog.text

    journal_node.data_directory.write(journal_node.data_directory.refusals / "0.json", b"corrupt")
    for _ in range(2):
        journal_node.journal.flush()
    with journal_node.database.read() as session:
        recorded, lost = session.scalars(select(AuditEvent).order_by(AuditEvent.id))
    assert recorded.sop_instance_uid == "1.0"
    assert "3 refused objects are lost" in lost.detail


def append_refusal(node, dataset):
    first_bytes = encode(dataset, is_implicit_vr=False, is_little_endian=True)
    header_file = extract_header(first_bytes, dataset.SOPClassUID, dataset.SOPInstanceUID, ExplicitVRLittleEndian)
    node.journal.append(RefusedObject(header_file, dataset.SOPInstanceUID, "Refused.", "UNIT", "association"))


def raise_value_error(*_, **__):
    raise ValueError


def is_fully_read(node):
    node.run_pending_jobs()
    with node.database.read() as session:
        return session.get_one(Study, 1).is_fully_read


@pytest.mark.parametrize("is_first_object", [False, True])
def test_refusal_whose_header_cannot_be_recorded_makes_its_study_incomplete(journal_node, is_first_object):
    fifth_view = make_small_mammogram()
    if not is_first_object:
        journal_node.receive(*make_small_views())
    append_refusal(journal_node, fifth_view)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "describe_instance", raise_value_error)
        journal_node.journal.flush()
    if is_first_object:
        journal_node.receive(*make_small_views())
    assert (is_fully_read(journal_node), journal_node.list_failure_stages()) == (False, ["transfer"])

    journal_node.receive(fifth_view)
    assert (is_fully_read(journal_node), journal_node.list_failure_stages()) == (True, [])


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_refusal_stays_in_the_journal_while_no_record_can_be_written(journal_node):
    append_refusal(journal_node, make_small_mammogram())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit, "record", raise_value_error)
        with pytest.raises(ValueError):
            journal_node.journal.flush()
    journal_node.journal.flush()
    assert [failure.view for failure in journal_node.get_health().failures] == ["L CC"]


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, DeflatedExplicitVRLittleEndian])
def test_partial_header_never_has_a_truncated_value(tmp_path, syntax):
    dataset = make_small_mammogram()
    content = encode(dataset, is_implicit_vr=False, is_little_endian=True)
    if syntax.is_deflated:
        content = zlib.compress(content, wbits=-zlib.MAX_WBITS)
    path = tmp_path / "header.dcm"
    identities = set()
    request = dataset.SOPClassUID, dataset.SOPInstanceUID, syntax
    for header_file in {extract_header(content[:byte_count], *request) for byte_count in range(0, 1500, 5)}:
        path.write_bytes(header_file)
        header = read_partial_header(path)
        identities.add((header.get_string("PatientID"), header.study_instance_uid))
    assert identities == {("", ""), ("PHANTOM", ""), ("PHANTOM", STUDY)}
