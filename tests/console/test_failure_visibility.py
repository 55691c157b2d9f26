"""Whatever leaves an image unread or a study unreported shows in the status, the metrics, the log and the console."""

import pytest
from typer.testing import CliRunner

from cadnode.admin.advice import ADVICE
from cadnode.cli import app
from cadnode.node.worker import report_study
from cadnode.store.jobs import Job, Task
from cadnode.store.tables.failures import LEFT_OUT, FailureStage
from tests.support.console import make_client
from tests.support.corrections import copy_with_attributes, make_unique_mammogram
from tests.support.images import make_small_mammogram, truncate_pixel_data
from tests.support.in_process_node import InProcessNode

RAW = {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.1.2.1", "PresentationIntentType": "FOR PROCESSING"}
HER = {"PatientName": "Dahl^Eva", "PatientID": "D1"}


def send_without_study_uid(local_node, pacs):
    local_node.send(make_small_mammogram(StudyInstanceUID=None, **HER))


def refuse_an_image(local_node, pacs):
    local_node.record_refused_object(make_small_mammogram(**HER))


def send_truncated_pixels(local_node, pacs):
    local_node.send(truncate_pixel_data(make_small_mammogram(**HER)))


def send_two_patients(local_node, pacs):
    local_node.send(
        make_unique_mammogram(PatientID="other"),
        make_unique_mammogram("R", PatientID="other"),
        make_unique_mammogram(view="MLO", **HER),
    )


def send_only_raw_images(local_node, pacs):
    local_node.send(make_small_mammogram(**RAW, **HER))


def fail_to_write_the_report(local_node, pacs):
    local_node.receive(make_small_mammogram(**HER))
    [study_id] = local_node.read()
    with local_node.database.write() as session:
        report_study.record_failure(session, Job(Task.REPORT, study_id), "The disk is full.", is_abandoned=True)


def send_from_unrouted_modality(local_node, pacs):
    local_node.restart(destinations=[{"name": "pacs", **pacs.address, "calling_ae_titles": ["OTHER"]}])
    local_node.send(make_small_mammogram(**HER))


def send_to_refusing_pacs(local_node, pacs):
    pacs.respond = lambda event: 0xC000
    local_node.send(make_small_mammogram(**HER))


def correct_the_patient_id(local_node, pacs):
    images = [make_small_mammogram(**HER)]
    local_node.send(*images)
    local_node.send(*copy_with_attributes(images, PatientName="Right^Ruth", PatientID="R1"))


def send_an_old_study(local_node, pacs):
    local_node.restart(receiver={"max_study_age_days": 30})
    local_node.send(make_small_mammogram(StudyDate="20100101", **HER))


def send_for_processing_view(local_node, pacs):
    local_node.send(make_small_mammogram(**HER), make_small_mammogram("R", **RAW, **HER))


CAUSES = {
    FailureStage.RECEIPT: send_without_study_uid,
    FailureStage.TRANSFER: refuse_an_image,
    FailureStage.READING: send_truncated_pixels,
    FailureStage.IDENTITY: send_two_patients,
    FailureStage.UNREAD: send_only_raw_images,
    FailureStage.REPORT: fail_to_write_the_report,
    FailureStage.ROUTING: send_from_unrouted_modality,
    FailureStage.DELIVERY: send_to_refusing_pacs,
    FailureStage.MISFILED: correct_the_patient_id,
    FailureStage.TOO_OLD: send_an_old_study,
    FailureStage.SKIPPED: send_for_processing_view,
}


@pytest.mark.parametrize("stage", FailureStage)
def test_each_failure_stage_appears_in_all_four_outputs(stage, store, tmp_path, pacs):
    local_node = InProcessNode(store, tmp_path, destinations=[{"name": "pacs", **pacs.start().address}])
    CAUSES[stage](local_node, pacs)
    admin = make_client(store, tmp_path, "admin")

    status = admin.get("/api/status").json()
    [failure] = status["left_out" if stage in LEFT_OUT else "failures"]
    assert (failure["stage"], failure["patient_id"]) == (stage, "D1")
    assert failure["unit"].startswith("UNIT")

    config = tmp_path / "cadnode.toml"
    config.write_text(f'data_dir = "{tmp_path}"')
    printed = CliRunner().invoke(app, ["status", "--config", str(config)]).output
    assert failure["reason"] in printed
    assert ADVICE[stage].action in printed

    gauge = "left_out" if stage in LEFT_OUT else "stage_failures"
    assert f'cadnode_{gauge}{{stage="{stage}"}} 1.0' in admin.get("/metrics").text

    outcomes = {"skipped"} if stage in LEFT_OUT else {"skipped", "failure"}
    events = [event for event in admin.get("/api/audit").json() if event["outcome"] in outcomes]
    assert any(failure["reason"] in event["description"] for event in events)
    assert ("failure" in {event["outcome"] for event in events}) == (stage not in LEFT_OUT)

    page = admin.get("/system").text
    assert ADVICE[stage].title in page
    assert "Dahl, Eva" in page
