"""Reports and the administrator's actions, step by step."""

import json
import shutil
from datetime import date

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing
from sqlalchemy import select

from cadnode.errors import CadnodeError
from cadnode.node.worker.write_revision import RevisionDraft
from cadnode.store import admin_actions
from cadnode.store.jobs import Job, Task
from cadnode.store.studies.index import load_findings
from cadnode.store.tables.studies import Instance, Study
from tests.support.corrections import (
    KEY_IMAGES,
    WORKLIST,
    add_mass,
    copy_with_attributes,
    get_covered_uids,
    get_instance_uids,
    get_latest_cad_sr,
    get_marked_uids,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.database import create_sqlite_database
from tests.support.images import STUDY, make_small_mammogram, make_small_views, truncate_pixel_data
from tests.support.in_process_node import InProcessNode


@pytest.fixture
def destinations(pacs):
    return [pacs.start().address | {"name": "pacs"}]


@pytest.fixture
def local_node(database, tmp_path, destinations):
    return InProcessNode(database, tmp_path, destinations=destinations)


def test_two_workers_that_report_at_once_make_one_revision(database, tmp_path, monkeypatch):
    local_node = InProcessNode(database, tmp_path)
    report = local_node.data_directory.get_results_directory(STUDY, 1) / "cad_sr.dcm"
    made = []

    def write_after_second_worker(draft, *arguments):
        monkeypatch.undo()
        local_node.reports.run(Job(Task.REPORT, 1))
        made.append(report.stat().st_ino)
        draft.write_all(*arguments)

    monkeypatch.setattr(RevisionDraft, "write_all", write_after_second_worker)
    local_node.send(make_small_mammogram())
    with database.read() as session:
        assert len(session.get_one(Study, 1).reports) == 1
    assert made == [report.stat().st_ino]
    assert list((tmp_path / "incoming").iterdir()) == []


@pytest.mark.filterwarnings("ignore")
def test_any_text_can_be_stored(database, tmp_path):
    InProcessNode(database, tmp_path).receive(
        make_small_mammogram(PatientName="A\0B^" + "x" * 9000, PatientID="\0" + "y" * 9000)
    )
    with database.read() as session:
        assert session.get_one(Study, 1).patient_name.startswith("A\N{REPLACEMENT CHARACTER}B^xx")


def test_too_old_study_is_read_entirely_once_one_image_is_accepted(local_node, pacs, destinations):
    views = make_small_views(StudyDate="20010101")
    local_node.restart(destinations=destinations, receiver={"max_study_age_days": 30})
    local_node.send(*views)
    assert not pacs.stored
    local_node.restart(destinations=destinations)
    local_node.send(views[0])
    assert get_covered_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids(views)


def test_too_old_study_stays_listed_until_its_images_are_accepted(local_node, pacs, destinations):
    views = make_small_views(StudyDate="20010101")
    local_node.restart(destinations=destinations, receiver={"max_study_age_days": 30})
    local_node.send(*views)
    local_node.restart(destinations=destinations)
    local_node.send(make_rejection_note(views, KEY_IMAGES))
    assert [failure.stage for failure in local_node.get_health().left_out] == ["too_old"]
    local_node.run_admin_action(admin_actions.retry)
    assert get_covered_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids(views)
    assert local_node.get_health().left_out == []


def test_a_rejection_in_an_old_study_takes_effect_and_hides_no_image_that_was_left_out(local_node, pacs, destinations):
    views = make_small_views(StudyDate="20010101")
    local_node.send(*views)
    local_node.restart(destinations=destinations, receiver={"max_study_age_days": 30})
    local_node.send(make_unique_mammogram(StudyDate="20010101"), make_rejection_note(views[:1]))
    assert get_covered_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids(views[1:])
    assert [failure.stage for failure in local_node.get_health().left_out] == ["too_old"]


def test_late_for_processing_image_makes_no_revision(local_node, pacs):
    local_node.send(make_small_mammogram())
    local_node.send(make_unique_mammogram(SOPClassUID=DigitalMammographyXRayImageStorageForProcessing))
    assert len(pacs.list_reports(STUDY)) == 1


@pytest.mark.parametrize("is_reported_first", [True, False])
def test_images_that_move_to_another_patients_study_leave_a_failure_until_they_are_rejected(
    local_node, pacs, is_reported_first
):
    views = make_small_views()
    local_node.receive(*views)
    if is_reported_first:
        local_node.run_pending_jobs()
    local_node.send(*copy_with_attributes(views, StudyInstanceUID="1.9", PatientID="RIGHT"))
    assert get_latest_cad_sr(pacs, "1.9").PatientID == "RIGHT"
    local_node.send(make_rejection_note(views, KEY_IMAGES))
    [failure] = local_node.get_health().failures
    assert (failure.stage, failure.study_instance_uid, failure.patient_id) == ("misfiled", STUDY, "PHANTOM")

    local_node.send(make_rejection_note(views, WORKLIST))
    assert get_latest_cad_sr(pacs, STUDY) is None
    assert local_node.list_failure_stages() == []


def test_only_the_current_copy_has_marks_and_score(local_node):
    image = add_mass(make_unique_mammogram())
    local_node.send(image)
    local_node.send(*copy_with_attributes([image], InstitutionName="Stamped"))
    with local_node.database.read() as session:
        rows = session.execute(
            select(Instance.reconciliation_status, Instance.marks, Instance.score).order_by(Instance.id)
        ).all()
    assert rows == [("superseded", None, None), ("current", 1, 0.9)]


@pytest.mark.parametrize(
    ("attributes", "revision_count"),
    [({"InstitutionName": "Stamped", "StudyDescription": "Screening"}, 1), ({"PatientOrientation": ["A", "L"]}, 2)],
)
def test_copy_read_by_another_model_is_a_change_only_if_the_input_differs(
    local_node, pacs, destinations, attributes, revision_count
):
    views = make_small_views()
    local_node.send(*views)
    local_node.expire()
    local_node.restart(model="1", destinations=destinations, reader={"expected_views": ["CC", "MLO", "ML"]})
    local_node.send(*copy_with_attributes(views, **attributes))
    assert len(pacs.list_reports(STUDY)) == revision_count


def test_stored_result_equals_findings_json_and_does_not_depend_on_it(local_node):
    local_node.send(add_mass(make_unique_mammogram()), truncate_pixel_data(make_unique_mammogram("R")))
    file = local_node.data_directory.get_results_directory(STUDY, 1) / "findings.json"
    expected = json.loads(file.read_text())
    file.write_text("{}")
    with local_node.database.read() as session:
        [report] = session.get_one(Study, 1).reports
        assert report.result["format_version"] == 1
        assert json.loads(json.dumps(load_findings(local_node.data_directory, report))) == expected


def test_a_damaged_copy_never_replaces_a_good_reading(local_node, pacs):
    image = add_mass(make_unique_mammogram())
    local_node.send(image)
    local_node.send(truncate_pixel_data(copy_with_attributes([image])[0]))
    assert len(pacs.list_reports(STUDY)) == 1
    assert local_node.list_failure_stages() == []
    local_node.send(truncate_pixel_data(copy_with_attributes([image], ImageLaterality="R")[0]))
    assert get_marked_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids([image])
    assert local_node.list_failure_stages() == ["reading"]


def test_a_silent_study_is_reported_but_sent_only_where_a_user_names(local_node, pacs):
    local_node.send(*make_small_views(), is_silent=True)
    local_node.send(make_rejection_note([make_unique_mammogram()]))
    local_node.run_admin_action(admin_actions.retry)
    local_node.run_admin_action(admin_actions.reprocess)
    with pytest.raises(CadnodeError, match="silent"):
        local_node.run_admin_action(admin_actions.resend)
    assert (local_node.data_directory.get_results_directory(STUDY, 1) / "findings.json").exists()
    assert not pacs.offered
    assert local_node.list_failure_stages() == []

    local_node.run_admin_action(admin_actions.resend, "pacs")
    assert len(pacs.list_reports(STUDY)) == 1
    local_node.send(make_unique_mammogram(), is_silent=True)
    assert len(pacs.list_reports(STUDY)) == 2  # or the PACS would keep a report that lacks the new image


def test_a_silent_copy_leaves_a_live_study_live_and_sends_nothing(local_node, pacs):
    views = make_small_views()
    local_node.send(*views)
    local_node.send(*copy_with_attributes(views, InstitutionName="Stamped"), is_silent=True, is_retrieved=True)
    assert len(pacs.offered) == 2
    local_node.run_admin_action(admin_actions.resend)
    assert len(pacs.offered) == 4


def test_reprocess_rebuilds_deleted_results_even_after_retention(local_node, pacs):
    local_node.send(add_mass(make_unique_mammogram()))
    local_node.expire()
    directory = local_node.data_directory.get_results_directory(STUDY, 1)
    names = sorted(file.name for file in directory.iterdir())
    shutil.rmtree(directory)
    local_node.run_admin_action(admin_actions.resend)
    assert "Reprocess the study" in local_node.get_health().failures[0].reason

    local_node.run_admin_action(admin_actions.reprocess)
    assert sorted(file.name for file in directory.iterdir()) == names
    assert len(pacs.stored) == 6
    assert len(get_instance_uids(pacs.stored)) == 3
    assert local_node.list_failure_stages() == []


def test_date_range_is_inclusive_and_excludes_too_old_priors(local_node):
    local_node.restart(receiver={"max_study_age_days": 1})
    local_node.receive(make_small_mammogram(study="1.9", StudyDate="20200102"))
    local_node.restart()
    for day in (1, 2, 3, 4):
        local_node.receive(make_small_mammogram(study=f"1.{day}", StudyDate=f"2020010{day}"))
    with local_node.database.read() as session:
        assert admin_actions.list_study_uids(session, date(2020, 1, 2), date(2020, 1, 3)) == ["1.2", "1.3"]


def test_failure_names_its_patient_and_stays_listed_during_a_retry(database, tmp_path):
    local_node = InProcessNode(database, tmp_path)
    local_node.send(
        truncate_pixel_data(make_small_mammogram("R", "MLO", StationName="Room 1")),
        make_small_mammogram(StudyInstanceUID=None, PatientID="ORPHAN"),
    )
    orphan, damaged = local_node.get_health().failures
    assert (orphan.stage, orphan.patient_id, orphan.view) == ("receipt", "ORPHAN", "L CC")
    assert (damaged.station_name, damaged.patient_name, damaged.view) == ("UNIT Room 1", "Phantom^Drawn", "R MLO")

    with database.write() as session:
        admin_actions.retry(session, local_node.settings, "admin")
        admin_actions.dismiss(session, "admin", orphan.key)
    assert [failure.state for failure in local_node.get_health().failures] == ["trying_again"]
    local_node.run_pending_jobs()
    assert [failure.state for failure in local_node.get_health().failures] == ["waiting"]
    assert [failure.key for failure in local_node.get_health().dismissed] == [orphan.key]

    with database.write() as session:
        admin_actions.restore(session, "admin", orphan.key)
    assert local_node.get_health().failure_count == 2


@pytest.mark.parametrize("key", ["", "image-", "image-99", "user-1", f"image-{10**30}", "image-\u00b2"])
def test_a_key_that_names_no_failure_is_refused(tmp_path, key):
    database = create_sqlite_database(tmp_path)
    with pytest.raises(CadnodeError, match="no such failure"), database.write() as session:
        admin_actions.dismiss(session, "admin", key)
