"""One node and one PACS, over real associations."""

import json

import pytest
from pydicom.uid import XRayRadiationDoseSRStorage, generate_uid

from dicom_sr_templates import codes
from tests.support.images import make_four_views, make_mammogram, truncate_pixel_data
from tests.support.node import CADNODE, Pacs, RunningNode
from tests.support.peers import require_executable, run, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pacs():
    pacs = Pacs().start()
    yield pacs
    pacs.stop()


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with RunningNode(tmp_path_factory.mktemp("node"), {"pacs": pacs.port}) as node:
        yield node


@pytest.fixture
def study():
    return generate_uid()


def wait_for_deliveries(node, study, count):
    node.wait_for_events(count, study, event="delivered", outcome="success")


def test_echo_succeeds_only_for_the_nodes_ae_title(node):
    assert run(require_executable("echoscu"), "-aec", "CADNODE", "127.0.0.1", node.port).returncode == 0
    assert run(require_executable("echoscu"), "-aec", "OTHER", "127.0.0.1", node.port).returncode != 0
    [refusal] = wait_until(lambda: node.list_events(event="association", outcome="failure"))
    assert json.loads(refusal.detail)["called_ae_title"] == "OTHER"


def test_results_are_delivered_and_every_step_is_audited(node, pacs, study):
    node.send(*make_four_views(study))
    wait_for_deliveries(node, study, 4)
    assert [dataset.Modality for dataset in pacs.list_objects(study)] == ["SR", "SR", "SEG", "SEG"]
    printed = run(*CADNODE, "audit", "--config", node.config, "--study", study, "--format", "jsonl").stdout
    events = [json.loads(line)["event"] for line in printed.splitlines()]
    assert sorted(events[:8]) == ["read"] * 4 + ["received"] * 4
    assert events[8:] == ["study_complete", "reported"] + ["delivered"] * 4
    assert run(*CADNODE, "audit", "verify", "--config", node.config).returncode == 0
    assert "phantom" not in (printed + node.log.read_text()).lower()
    assert [path for path in node.data.rglob("*") if path.stat().st_mode & 0o077] == []


def test_corrupt_image_fails_alone_and_a_valid_copy_revises_the_report(node, pacs, study):
    first = make_mammogram("R", study=study, StudyDescription="Mammogram right")
    node.send(first, truncate_pixel_data(make_mammogram("R", "MLO", study=study, SOPInstanceUID=f"{study[:50]}1")))
    wait_for_deliveries(node, study, 2)
    node.send(make_mammogram("R", "MLO", study=study, SOPInstanceUID=f"{study[:50]}1"))
    wait_for_deliveries(node, study, 5)  # the last is the rejection note for revision 1
    summaries = [report.summary for report in pacs.list_reports(study)]
    assert summaries == [codes.NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS]
    assert "revision 2" in pacs.list_objects(study)[-2].SeriesDescription


def test_a_repeat_or_an_object_that_is_no_image_makes_no_second_report(node, pacs, study):
    view = make_mammogram("R", study=study)
    node.send(view)
    wait_for_deliveries(node, study, 2)
    node.send(view, make_mammogram(study=study, SOPClassUID=XRayRadiationDoseSRStorage, Modality="SR"))
    wait_until(lambda: node.list_events(study, event="reported", outcome="skipped"))
    assert len(node.list_events(study, event="reported", outcome="success")) == len(pacs.list_reports(study)) == 1


def test_an_object_without_a_study_is_kept_and_audited_as_failed(node):
    orphan = make_mammogram(StudyInstanceUID=None)
    node.send(orphan)
    [event] = node.list_events(sop_instance_uid=orphan.SOPInstanceUID, outcome="failure")
    assert (node.data / json.loads(event.detail)["file"]).read_bytes().endswith(orphan.PixelData)


def test_image_that_cannot_be_stored_is_refused_and_can_be_resent(node, study):
    (node.data / "incoming").rmdir()
    view = make_mammogram("R", study=study)
    node.send(view, expect=0xA700)
    (node.data / "incoming").mkdir(0o700)
    assert node.list_events(study) == []
    node.send(view)
    wait_for_deliveries(node, study, 2)


def test_a_failure_status_or_an_abort_is_retried_with_the_same_bytes(node, pacs, study, monkeypatch):
    responses = [lambda event: 0xA700, lambda event: event.assoc.abort(), lambda event: 0xB000]
    monkeypatch.setattr(pacs, "respond", lambda event: responses.pop(0)(event) if responses else 0)
    pacs.offered.clear()
    node.send(make_mammogram("R", study=study))
    wait_for_deliveries(node, study, 2)
    assert len(pacs.offered) == 4 and pacs.offered[:2] == pacs.offered[2:]
    reasons = [json.loads(event.detail)["reason"] for event in node.list_events(study, outcome="failure")]
    assert "A700" in reasons[0] and "aborted" in reasons[1]


def test_a_second_node_cannot_share_the_data(node):
    result = run(*CADNODE, "serve", "--config", node.config)
    assert (result.returncode, result.stderr) == (1, f"cadnode: Another node is already using data_dir {node.data}.\n")
