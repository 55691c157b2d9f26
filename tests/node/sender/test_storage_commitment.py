"""Storage Commitment with peers that misbehave. Orthanc covers those that do not."""

import threading
from types import SimpleNamespace

import pytest
from pydicom.uid import KeyObjectSelectionDocumentStorage
from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance
from sqlalchemy import delete

from cadnode.node.sender import storage_commitment
from cadnode.node.sender.storage_commitment import record_commitment_result
from cadnode.store import admin_actions, jobs
from cadnode.store.jobs import Task
from dicom_sr_templates import build_dataset
from tests.support.corrections import copy_with_attributes
from tests.support.images import STUDY, make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.node import FIXED_DELAY, RunningNode

NO_SUCH_OBJECT = 0x0112
RESOURCE_LIMITATION = 0x0213


def test_only_an_object_that_the_pacs_has_lost_is_sent_again(tmp_path, pacs):
    failure_reasons = {"1.5": NO_SUCH_OBJECT, "1.6": RESOURCE_LIMITATION}  # for the first request of each study

    def on_request(event):
        request = event.action_information
        references = list(request.ReferencedSOPSequence)
        studies = {result.SOPInstanceUID: result.StudyInstanceUID for result in pacs.stored}
        response = build_dataset(TransactionUID=request.TransactionUID, ReferencedSOPSequence=references)
        reason = failure_reasons.pop(studies[references[0].ReferencedSOPInstanceUID], None)
        if reason:
            response.FailedSOPSequence = [response.ReferencedSOPSequence.pop(0)]
            response.FailedSOPSequence[0].FailureReason = reason
        report = (response, 2 if reason else 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
        threading.Timer(0.1, event.assoc.send_n_event_report, report).start()
        return 0, None

    pacs.start(commitment=(evt.EVT_N_ACTION, on_request))
    destination = pacs.address | {"storage_commitment": True, "commitment_seconds": 3}
    with RunningNode(tmp_path, {"pacs": destination}, command=FIXED_DELAY) as node:
        node.send(*make_small_views(study="1.5"), *make_small_views(study="1.6"))
        node.wait_for_events(4, event="committed", outcome="success")
    for study, expected_store_count in (("1.5", 3), ("1.6", 2)):
        assert len(node.list_events(study, event="committed", outcome="failure")) == 1
        assert len(pacs.list_objects(study)) == expected_store_count
    assert len(set(pacs.offered)) == 4
    assert node.get_health().failures == []


@pytest.fixture
def requests():
    return []


@pytest.fixture
def local_node(database, tmp_path, pacs, requests, monkeypatch):
    """A node that has delivered one report, and still waits for the PACS to commit to it."""

    def on_request(event):
        requests.append(event.action_information)
        return 0, None

    monkeypatch.setattr(storage_commitment, "_LINGER_SECONDS", 0)
    pacs.start(commitment=(evt.EVT_N_ACTION, on_request))
    local_node = InProcessNode(
        database, tmp_path, destinations=[pacs.address | {"name": "pacs", "storage_commitment": True}]
    )
    local_node.views = make_small_views()
    local_node.send(*local_node.views)
    assert len(requests) == 1
    return local_node


def report_as_failed(local_node, request, reason=NO_SUCH_OBJECT):
    for item in request.ReferencedSOPSequence:
        item.FailureReason = reason
    response = build_dataset(
        TransactionUID=request.TransactionUID, FailedSOPSequence=list(request.ReferencedSOPSequence)
    )
    record_commitment_result(local_node.database, SimpleNamespace(event_information=response))


@pytest.mark.parametrize("correction", [{"PatientID": "RIGHT"}, {"AccessionNumber": "A2"}])
def test_a_superseded_result_that_the_pacs_has_deleted_is_not_sent_again(local_node, pacs, requests, correction):
    local_node.send(*copy_with_attributes(local_node.views, **correction))
    first, second = requests
    pacs.stored.clear()
    report_as_failed(local_node, first)
    report_as_failed(local_node, second)
    local_node.run_pending_jobs()
    latest = [item.ReferencedSOPInstanceUID for item in second.ReferencedSOPSequence]
    if "PatientID" not in correction:  # nor is the note that merely supersedes it
        assert second.ReferencedSOPSequence[-1].ReferencedSOPClassUID == KeyObjectSelectionDocumentStorage
        latest.pop()
    assert [result.SOPInstanceUID for result in pacs.stored] == latest


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("reason", "expected_store_count", "expected_request_count", "expected_states"),
    [(0x0119, 4, 2, []), (None, 4, 2, []), (0x0131, 2, 2, ["trying_again"]), (0x0122, 2, 1, ["waiting"])],
)
def test_failure_reason_selects_resending_another_request_or_abandonment(
    local_node, pacs, requests, reason, expected_store_count, expected_request_count, expected_states
):
    report_as_failed(local_node, requests[0], reason)
    local_node.run_pending_jobs()
    assert (len(pacs.stored), len(requests)) == (expected_store_count, expected_request_count)
    assert [failure.state for failure in local_node.get_health().failures] == expected_states


def test_commitment_request_for_deleted_file_is_listed_as_failure(local_node, pacs, requests):
    (local_node.data_directory.get_results_directory(STUDY, 1) / "cad_sr.dcm").unlink()
    local_node.restart(
        destinations=[pacs.address | {"name": "pacs", "storage_commitment": True, "commitment_seconds": 0.001}]
    )
    local_node.run_pending_jobs()
    [failure] = local_node.get_health().failures
    assert "commitment cannot be asked for. Its file was deleted." in failure.reason

    local_node.run_admin_action(admin_actions.reprocess)
    assert len(requests) == 2


def test_request_open_work_enqueues_outstanding_commitment(local_node):
    with local_node.database.write() as session:
        session.execute(delete(jobs._get_workflow_table(session)))
        jobs.request_open_work(session)
    assert local_node.get_health().queue[Task.DELIVER] == 1
