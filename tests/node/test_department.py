"""Studies as they really arrive, and several destinations with different settings."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, timedelta

import pytest
from pydicom import uid
from pydicom.dataset import FileMetaDataset

from cadnode.options import ResultKind
from dicom_sr_templates import codes
from tests.support.images import make_four_views, make_mammogram
from tests.support.node import CADNODE, Pacs, RunningNode
from tests.support.peers import find_free_port, run, wait_until

pytestmark = pytest.mark.slow
STALL_BYTES = 1_500_000  # past the first PDU of an image, which names its study


@pytest.fixture(scope="module")
def archives():
    archives = {
        "all": Pacs().start(),
        "routed": Pacs().start(),
        "no_segmentation": Pacs().start(uid.SegmentationStorage),
    }
    yield archives
    for archive in archives.values():
        archive.stop()


@pytest.fixture(scope="module")
def node(tmp_path_factory, archives):
    options = {
        "all": {"objects": list(ResultKind), "reject_superseded": False},
        "routed": {"objects": ["segmentation"], "calling_ae_titles": ["ROOM2"], "viewer": "ohif"},
        "no_segmentation": {},
    }
    destinations = {name: archives[name].address | options[name] for name in archives}
    extra = "separate_settle_seconds = 1\nmax_study_age_days = 400"
    top = "[reader]\nimages_at_once = 1"  # so that readings end in the order in which they begin
    with RunningNode(tmp_path_factory.mktemp("node"), destinations, extra=extra, top=top) as node:
        yield node


@pytest.fixture
def study():
    return uid.generate_uid()


def list_modalities(archive, study, count):
    wait_until(lambda: len(archive.list_objects(study)) >= count)
    return [dataset.Modality for dataset in archive.list_objects(study)]


def format_past_date(days):
    return f"{date.today() - timedelta(days):%Y%m%d}"


def test_interleaved_patients_in_separate_associations_are_routed_by_calling_ae_title(node, archives):
    first = uid.generate_uid()
    second = uid.generate_uid()
    for a, b in zip(make_four_views(first), make_four_views(second), strict=True):
        b.PatientID = "SECOND"
        node.send(a)
        node.send(b, calling="ROOM2")
    for study, patient in ((first, "PHANTOM"), (second, "SECOND")):
        assert list_modalities(archives["all"], study, 9) == ["SR", "SR", "SEG", "SEG", "PR", "PR", "PR", "PR", "OT"]
        assert {dataset.PatientID for dataset in archives["all"].list_objects(study)} == {patient}
        assert list_modalities(archives["no_segmentation"], study, 2) == ["SR", "SR"]
    assert list_modalities(archives["routed"], second, 2) == ["SEG", "SEG"] and not archives["routed"].list_objects(
        first
    )
    assert "PlaneOrientationSequence" in archives["routed"].list_objects(second)[0].SharedFunctionalGroupsSequence[0]


def test_a_late_repeat_revises_one_breasts_report_and_withdraws_the_first(node, archives, study):
    node.send(make_mammogram("R", study=study), make_mammogram("R", "MLO", study=study))
    list_modalities(archives["no_segmentation"], study, 2)
    node.send(make_mammogram("R", study=study))
    assert list_modalities(archives["no_segmentation"], study, 5) == ["SR"] * 4 + ["KO"]
    *reports, note = archives["no_segmentation"].list_objects(study)
    withdrawn = [item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in note.ContentSequence]
    assert withdrawn == [dataset.SOPInstanceUID for dataset in reports[:2]]
    assert "revision 2" in reports[2].SeriesDescription and reports[2].PredecessorDocumentsSequence
    latest = archives["no_segmentation"].list_reports(study)[-1]
    assert len(latest.images) == 3
    assert [assessment.laterality for assessment in latest.impression.assessments] == [codes.RIGHT_BREAST]
    assert "KO" not in list_modalities(archives["all"], study, 11)


def test_different_content_under_one_uid_is_stored_and_flagged(node, archives, study):
    first = make_mammogram(study=study)
    node.send(first, make_mammogram(mass=True, study=study, SOPInstanceUID=first.SOPInstanceUID))
    [report] = wait_until(lambda: archives["all"].list_reports(study))
    assert report.summary == codes.NONE_SUCCEEDED and "Different pictures" in report.impression.description
    first_detail, second_detail = (json.loads(event.detail) for event in node.list_events(study, event="received"))
    assert second_detail["differs_from"] == [first_detail["file"]] and (node.data / second_detail["file"]).exists()


def test_its_own_results_are_ignored_even_in_a_study_that_it_does_not_know(node, archives, study):
    node.send(make_mammogram(mass=True, study=study))
    list_modalities(archives["all"], study, 5)
    results = archives["all"].list_objects(study)
    for result in results:
        result.file_meta = FileMetaDataset()
        result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    results[-1].StudyInstanceUID = unknown = uid.generate_uid()
    node.send(*results)
    later = uid.generate_uid()
    node.send(make_mammogram(study=later))
    list_modalities(archives["all"], later, 2)
    assert len(node.list_events(study, event="study_complete")) == 1
    assert [(event.event, event.outcome) for event in node.list_events(unknown)] == [("received", "skipped")]


def test_current_study_is_read_before_a_batch_and_too_old_prior_is_skipped(node, archives, study):
    batch = [uid.generate_uid() for _ in range(9)]
    signed = uid.generate_uid()
    worker = node.freeze_worker()  # so that the batch waits, however fast this machine is
    try:
        node.send(make_mammogram(study=signed, StudyDate=format_past_date(401)))
        node.send(
            *(make_mammogram(study=old, StudyDate=format_past_date(30)) for old in batch), make_mammogram(study=study)
        )
    finally:
        worker.resume()
    wait_until(lambda: all(archives["all"].list_reports(study_uid) for study_uid in batch))
    order = [event.study_instance_uid for event in node.list_events(event="read")][-10:]
    assert study in order[:2]  # the worker takes two jobs, and either may come first
    [event] = node.list_events(signed)
    assert event.outcome == "skipped" and "max_study_age_days" in event.detail


@contextmanager
def stall_transfer(node, dataset):
    """Sends an image in an association of its own, over a connection that stalls within it until the block ends."""
    is_stalled = threading.Event()
    may_continue = threading.Event()

    def relay(source, target):
        sent = 0
        while chunk := source.recv(65536):
            sent += len(chunk)
            if sent > STALL_BYTES:
                is_stalled.set()
                may_continue.wait()
            target.sendall(chunk)

    def proxy_connection(server):
        with server.accept()[0] as modality_socket, socket.create_connection(("127.0.0.1", node.port)) as node_socket:
            responses = threads.submit(relay, node_socket, modality_socket)
            relay(modality_socket, node_socket)
            responses.result()

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(3) as threads:
        threads.submit(proxy_connection, server)
        sending = threads.submit(node.send, dataset, port=server.getsockname()[1])
        try:
            assert is_stalled.wait(60)
            yield
        finally:
            may_continue.set()
        sending.result()


def test_stalled_transfer_delays_only_its_own_study(node, archives, study):
    other_study = uid.generate_uid()
    with stall_transfer(node, make_mammogram("L", study=study)):
        node.send(make_mammogram("R", study=study), make_mammogram("R", study=other_study))
        wait_until(lambda: archives["all"].list_reports(other_study))
        assert node.list_events(study, event="study_complete") == []
    assert [len(report.images) for report in wait_until(lambda: archives["all"].list_reports(study))] == [2]


def test_check_lists_the_objects_that_each_destination_accepts(node, tmp_path):
    dead = f'[[destinations]]\nname = "dead"\nae_title = "X"\nhost = "127.0.0.1"\nport = {find_free_port()}\n'
    (tmp_path / "node.toml").write_text(node.config.read_text() + dead)
    result = run(*CADNODE, "check", "--config", tmp_path / "node.toml")
    failed = [line.split(None, 1)[1] for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert result.returncode == 1 and [line.partition(":")[0] for line in failed] == ["no_segmentation", "dead"]
    assert "refuses segmentation" in failed[0] and f"all: It accepts {', '.join(ResultKind)}" in result.stdout
    assert "bundle: Model" in result.stdout and not (tmp_path / "var").exists()
