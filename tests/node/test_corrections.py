"""What departments send after a study was reported, over real associations."""

import copy
import json
import re
from datetime import date, timedelta

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing, generate_uid
from sqlalchemy import select

from cadnode.demo.phantom import VIEWS
from cadnode.store.database import Database
from cadnode.store.tables.studies import Study
from dicom_sr_templates import codes, read_report
from tests.support.console import make_client
from tests.support.corrections import (
    KEY_IMAGES,
    QUALITY,
    SAFETY,
    WORKLIST,
    add_mass,
    copy_with_attributes,
    get_covered_uids,
    get_instance_uids,
    get_latest_cad_sr,
    get_marked_uids,
    is_complete,
    list_visible_results,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.node import FIXED_DELAY, Pacs, RunningNode

pytestmark = pytest.mark.slow
OPTIONS = {"command": FIXED_DELAY, "quiet_seconds": 2, "roles": ["receiver", "worker", "sender"]}


@pytest.fixture(scope="module")
def archives():
    archives = {"pacs": Pacs().start(), "second": Pacs().start()}
    yield archives
    for archive in archives.values():
        archive.stop()


@pytest.fixture(scope="module")
def node(tmp_path_factory, archives):
    destinations = {
        "pacs": archives["pacs"].address | {"calling_ae_titles": ["UNIT"]},
        "second": archives["second"].address | {"calling_ae_titles": ["ROOM2"]},
    }
    with RunningNode(tmp_path_factory.mktemp("node"), destinations, **OPTIONS) as node:
        yield node


@pytest.fixture
def study():
    return generate_uid()


def make_exam(study, **attributes):
    """Four views, the last of them with a mass."""
    *normal, last = (make_unique_mammogram(side, view, study=study, **attributes) for side, view in VIEWS)
    return [*normal, add_mass(last)]


@pytest.fixture
def views(node, study):
    """They have been reported."""
    views = make_exam(study)
    send(node, *views)
    return views


def send(node, *datasets, **route):
    node.send(*datasets, **route)
    node.wait_until_idle()


def list_failures(node, study):
    return [failure for failure in node.get_health().failures if failure.study_instance_uid == study]


def get_failure_metric(node, stage):
    """The number of a stage's failures, as the metrics have it."""
    metrics = make_client(Database(node.data), node.data).get("/metrics").text
    return float(re.search(rf'cadnode_stage_failures{{stage="{stage}"}} (.+)', metrics)[1])


@pytest.mark.parametrize("new_uids", [False, True])
def test_a_corrected_patient_gets_the_report_and_the_former_one_nothing_more(node, archives, study, views, new_uids):
    pacs = archives["pacs"]
    sent_before = len(pacs.list_objects(study))
    right = copy_with_attributes(views, new_uids, PatientID="RIGHT", PatientName="Right^Rita")
    send(node, *right[:2], calling="ARCHIVE")
    send(node, *right[2:], calling="ARCHIVE")

    assert {result.PatientID for result in pacs.list_objects(study)[sent_before:] if result.Modality != "KO"} == {
        "RIGHT"
    }
    assert {result.PatientID for result in list_visible_results(pacs, study)} == {"RIGHT"}
    report = get_latest_cad_sr(pacs, study)
    assert get_covered_uids(report) == get_instance_uids(right)
    assert get_marked_uids(report) == get_instance_uids(right[3:])
    [failure] = list_failures(node, study)
    assert (failure.stage, failure.patient_id) == ("misfiled", "PHANTOM")
    assert "went to pacs" in failure.reason


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("PatientName", "Wed^Nora"), ("PatientBirthDate", "19600102"), ("AccessionNumber", "A77")],
)
def test_corrected_details_make_a_revision_that_has_them(node, archives, study, views, keyword, value):
    send(node, *copy_with_attributes(views, **{keyword: value}))
    report = get_latest_cad_sr(archives["pacs"], study)
    assert report.get(keyword) == value
    assert "revision 2" in report.SeriesDescription
    with node.open_session() as session:  # what the worklist shows
        listed = session.scalar(select(Study).filter_by(uid=study))
    assert (listed.patient_name, listed.accession_number) == (report.PatientName, report.AccessionNumber)
    assert get_marked_uids(report) == get_instance_uids(views[3:])
    assert list_failures(node, study) == []


@pytest.mark.parametrize("new_uids", [False, True])
def test_marks_follow_a_corrected_side(node, archives, study, views, new_uids):
    [moved] = copy_with_attributes(views[3:], new_uids, ImageLaterality="R")
    send(node, moved)
    report = get_latest_cad_sr(archives["pacs"], study)
    assert get_covered_uids(report) == get_instance_uids([*views[:3], moved])
    assert get_marked_uids(report) == get_instance_uids([moved])
    findings = json.loads(max(node.data.glob(f"results/{study}/*/findings.json")).read_text())
    assert findings["birads"] == {"R": 4, "L": 1}


def test_marks_follow_a_corrected_view(node, archives, study, views):
    [moved] = copy_with_attributes(views[3:], ViewCodeSequence=views[1].ViewCodeSequence, ViewPosition="CC")
    send(node, moved)
    report = get_latest_cad_sr(archives["pacs"], study)
    assert get_marked_uids(report) == get_instance_uids([moved])
    [image] = [image for image in read_report(report).images if image.sop_instance_uid == moved.SOPInstanceUID]
    assert image.view.value == moved.ViewCodeSequence[0].CodeValue


def test_a_corrected_window_is_read_again(node, archives, study, views):
    send(node, *copy_with_attributes(views[3:], WindowCenter=500, WindowWidth=1200))  # in which the mass is lost
    report = get_latest_cad_sr(archives["pacs"], study)
    assert read_report(report).summary == codes.ALL_SUCCEEDED_WITHOUT_FINDINGS


@pytest.mark.parametrize("title", [QUALITY, SAFETY, WORKLIST])
def test_a_rejected_image_leaves_the_report_with_its_marks_and_its_segmentation(node, archives, study, views, title):
    pacs = archives["pacs"]
    assert "SEG" in {result.Modality for result in list_visible_results(pacs, study)}
    send(node, make_rejection_note(views[3:], title))
    report = get_latest_cad_sr(pacs, study)
    assert get_covered_uids(report) == get_instance_uids(views[:3])
    assert read_report(report).summary == codes.ALL_SUCCEEDED_WITHOUT_FINDINGS
    assert [result.Modality for result in list_visible_results(pacs, study)] == ["SR", "SR"]


def test_rejection_note_may_precede_its_image_and_a_repeat_replaces_it(node, archives, study):
    views = make_exam(study)
    repeat = make_unique_mammogram("L", "MLO", study=study)
    send(node, make_rejection_note(views[3:]))
    send(node, *views, repeat)
    report = get_latest_cad_sr(archives["pacs"], study)
    assert get_covered_uids(report) == get_instance_uids([*views[:3], repeat])
    assert get_marked_uids(report) == set()


def test_with_no_image_left_the_results_are_withdrawn(node, archives, study, views):
    send(node, make_rejection_note(views, SAFETY))
    assert archives["pacs"].list_objects(study)[-1].PatientID == "PHANTOM"
    assert list_visible_results(archives["pacs"], study) == []
    assert list_failures(node, study) == []


def test_the_same_files_from_a_second_caller_go_to_its_destination(node, archives, study, views):
    send(node, *views, calling="ROOM2")
    assert archives["second"].list_objects(study) == archives["pacs"].list_objects(study)
    assert len(archives["pacs"].list_reports(study)) == 1


def test_a_second_patient_shares_no_report_and_is_a_failure_until_corrected(node, archives, study, views):
    stray = add_mass(make_unique_mammogram("R", "CC", study=study, PatientID="OTHER", StationName="Room 1"))
    send(node, stray)
    assert get_covered_uids(get_latest_cad_sr(archives["pacs"], study)) == get_instance_uids(views)
    assert not is_complete(get_latest_cad_sr(archives["pacs"], study))
    [failure] = list_failures(node, study)
    assert (failure.stage, failure.patient_id, failure.view, failure.station_name) == (
        "identity",
        "OTHER",
        "R CC",
        "UNIT Room 1",
    )
    assert node.list_events(study, event="reconciled", outcome="failure")
    assert f"{study} (identity)" in node.run_command("status")
    assert get_failure_metric(node, "identity") == node.get_health().failure_counts["identity"]

    send(node, *copy_with_attributes([stray], PatientID="PHANTOM"))
    assert get_covered_uids(get_latest_cad_sr(archives["pacs"], study)) == get_instance_uids([*views, stray])
    assert list_failures(node, study) == []


def test_different_pixels_under_one_uid_are_a_failure(node, archives, study, views):
    send(node, make_unique_mammogram("R", "CC", study=study, SOPInstanceUID=views[0].SOPInstanceUID))
    assert "Different pictures" in read_report(get_latest_cad_sr(archives["pacs"], study)).impression.description
    assert {failure.stage for failure in list_failures(node, study)} == {"identity"}


def test_study_of_only_for_processing_images_is_a_failure_until_presentation_images_arrive(node, study):
    send(node, make_unique_mammogram(study=study, SOPClassUID=DigitalMammographyXRayImageStorageForProcessing))
    [failure] = list_failures(node, study)
    assert failure.stage == "unread"
    assert "FOR PROCESSING" in failure.reason
    assert node.list_events(study, event="reported", outcome="failure")
    assert get_failure_metric(node, "unread") == 1
    send(node, make_unique_mammogram(study=study))
    assert list_failures(node, study) == []


def test_reading_survives_retention_and_a_model_change(tmp_path, pacs, study, monkeypatch):
    views = make_exam(study)
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, top="retention_days = 0.000001", **OPTIONS) as node:
        send(node, *views)
        node.wait_for_events(4, event="deleted")
    monkeypatch.setenv("MODEL_NAME", "1")
    with node:
        send(node, make_rejection_note(views, KEY_IMAGES))
        assert len(pacs.list_reports(study)) == 1
        send(node, late := make_unique_mammogram("R", "CC", study=study))
    report = get_latest_cad_sr(pacs, study)
    assert get_covered_uids(report) == get_instance_uids([*views, late])
    assert get_marked_uids(report) == get_instance_uids(views[3:])
    assert read_report(report).summary == codes.ALL_SUCCEEDED_WITH_FINDINGS


def test_prefetched_prior_gets_no_new_report_and_too_old_study_waits_for_retry(tmp_path, pacs, monkeypatch):
    long_ago = f"{date.today() - timedelta(800):%Y%m%d}"
    read = make_exam("1.1", StudyDate=long_ago)
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, **OPTIONS) as node:
        send(node, *read)

    monkeypatch.setenv("MODEL_NAME", "1")
    prefetched = copy_with_attributes(copy.deepcopy(read), InstitutionName="Stamped by the PACS")
    with RunningNode(tmp_path, {"pacs": pacs.port}, extra="max_study_age_days = 30", **OPTIONS) as node:
        send(node, *prefetched, *make_exam("1.2", StudyDate=long_ago))
        assert "again: 0" in node.run_command("retry")
        assert [(failure.stage, failure.study_instance_uid) for failure in node.get_health().left_out] == [
            ("too_old", "1.2")
        ]
        assert "1.2 (too_old)" in node.run_command("status")

    with RunningNode(tmp_path, {"pacs": pacs.port}, **OPTIONS) as node:
        node.run_command("retry")
        send(node, *prefetched)
        assert node.get_health().left_out == []
    assert [len(pacs.list_reports(study)) for study in ("1.1", "1.2")] == [1, 1]
