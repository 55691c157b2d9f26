"""Delivery to peers that misbehave. Orthanc covers those that do not."""

import shutil

import pytest

from cadnode.node.sender.delivery import deliver
from cadnode.store import admin_actions
from cadnode.store.database import Database
from cadnode.store.jobs import Job, Task
from tests.support.corrections import copy_with_attributes
from tests.support.hl7 import Listener
from tests.support.images import STUDY, make_small_mammogram, make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.node import FIXED_DELAY, RunningNode


def test_a_renamed_destination_fails_visibly_and_retry_reaches_the_new_name(tmp_path, pacs):
    (tmp_path / "var").mkdir()
    database = Database(tmp_path / "var")
    database.migrate()
    local_node = InProcessNode(database, tmp_path / "var", destinations=[pacs.address | {"name": "old"}])
    local_node.send(*make_small_views())
    assert "Delivery to old fails." in local_node.get_health().readiness_errors
    database.engine.dispose()
    with RunningNode(tmp_path, {"new": pacs.start().port}, command=FIXED_DELAY) as node:
        node.wait_until_idle()
        [failure] = node.get_health().failures
        assert (failure.destination, failure.state) == ("old", "waiting")
        assert "no longer have a destination" in failure.reason
        node.run_command("retry")
        node.wait_until_idle()
        assert len(pacs.list_reports(STUDY)) == 1
        assert node.get_health().failures == []


def test_attempt_during_outage_does_not_count_as_failure(database, tmp_path, pacs):
    local_node = InProcessNode(database, tmp_path, destinations=[pacs.address | {"name": "pacs"}])
    local_node.send(make_small_mammogram())
    job = Job(Task.DELIVER, 1, "pacs")
    assert not deliver(database, local_node.settings, job).counts
    statuses = [0xC000, 0xA700, 0xC000, 0xC000]
    pacs.start().respond = lambda event: statuses.pop(0)
    assert not deliver(database, local_node.settings, job).counts
    assert deliver(database, local_node.settings, job).counts


def test_pending_result_is_not_sent_for_former_patient(database, tmp_path, pacs):
    local_node = InProcessNode(database, tmp_path, destinations=[pacs.address | {"name": "pacs"}])
    views = make_small_views()
    local_node.send(*views)
    local_node.receive(*copy_with_attributes(views, PatientID="RIGHT"))
    pacs.start()
    deliver(database, local_node.settings, Job(Task.DELIVER, 1, "pacs"))
    local_node.run_pending_jobs()
    assert [result.PatientID for result in pacs.stored] == ["RIGHT", "RIGHT"]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("correction", "is_sent"),
    [
        ({"IssuerOfPatientID": "OTHER"}, False),
        ({"IssuerOfPatientID": ""}, False),
        ({"PatientName": "Other^Olga", "PatientBirthDate": "19700101"}, False),
        ({"AccessionNumber": "A2"}, False),
        ({"PatientName": "Married^Mia"}, False),
        ({"StudyDescription": "Corrected"}, True),
    ],
)
def test_delivery_waits_for_reconciliation_of_another_patient_or_order(database, tmp_path, pacs, correction, is_sent):
    local_node = InProcessNode(database, tmp_path, destinations=[pacs.address | {"name": "pacs"}])
    image = make_small_mammogram(AccessionNumber="A1", PatientBirthDate="19600102")
    local_node.send(image)
    local_node.receive(*copy_with_attributes([image], **correction))
    pacs.start()
    retry = deliver(database, local_node.settings, Job(Task.DELIVER, 1, "pacs"))
    assert (retry is None, bool(pacs.stored)) == (is_sent, is_sent)


def test_dicom_object_is_not_sent_after_destination_changes_to_hl7(database, tmp_path, pacs):
    local_node = InProcessNode(database, tmp_path, destinations=[pacs.address | {"name": "pacs"}])
    local_node.send(make_small_mammogram())
    with Listener() as listener:
        local_node.restart(destinations=[listener.address | {"name": "pacs"}])
        local_node.run_pending_jobs()
    assert listener.received == []
    assert "another protocol" in local_node.get_health().failures[0].reason


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("protocol", ["dicom", "hl7"])
def test_a_file_with_another_uid_than_its_delivery_is_not_sent_until_it_is_rebuilt(database, tmp_path, pacs, protocol):
    with Listener() as listener:
        peer, received = (listener, listener.received) if protocol == "hl7" else (pacs.start(), pacs.stored)
        local_node = InProcessNode(database, tmp_path, destinations=[peer.address | {"name": "peer"}])
        local_node.receive(make_small_mammogram(), make_small_mammogram(study="1.9", PatientID="OTHER"))
        for study_id in local_node.read():
            local_node.reports.run(Job(Task.REPORT, study_id))
        directory = local_node.data_directory.get_results_directory(STUDY, 1)
        shutil.copytree(local_node.data_directory.get_results_directory("1.9", 1), directory, dirs_exist_ok=True)
        assert deliver(database, local_node.settings, Job(Task.DELIVER, 1, "peer")).counts
        assert received == []
        [failure] = local_node.get_health().failures
        assert "another UID" in failure.reason

        shutil.rmtree(directory)
        local_node.run_admin_action(admin_actions.reprocess)
        assert len(received) == (2 if protocol == "hl7" else 4)
        assert local_node.get_health().failures == []
