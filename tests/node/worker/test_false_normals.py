"""With the shipped model: an exam whose mass was not read is never reported as normal."""

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing

from cadnode.store import admin_actions
from tests.support.corrections import (
    copy_with_attributes,
    copy_with_shutter,
    get_instance_uids,
    get_latest_cad_sr,
    get_marked_uids,
    is_complete,
    make_rejection_note,
)
from tests.support.hl7 import parse_observations
from tests.support.images import STUDY, make_four_views, make_mammogram


def make_views_without_left_cc():
    return [make_mammogram("R", "CC"), make_mammogram("R", "MLO"), make_mammogram("L", "MLO")]


def assert_is_incomplete(pacs, ris):
    assert not is_complete(get_latest_cad_sr(pacs, STUDY))
    values = parse_observations(ris.received[-1])
    assert (values["STATUS"], values["EXAM_SCORE"], values["BIRADS_L"]) == ("incomplete", "not read", "not read")


@pytest.mark.parametrize("is_fifth_view", [False, True])
def test_refused_view_leaves_study_incomplete_until_it_is_resent(real_model_node, pacs, ris, is_fifth_view):
    views = make_four_views(mass=False) if is_fifth_view else make_views_without_left_cc()
    with_mass = make_mammogram(mass=True)
    real_model_node.record_refused_object(with_mass)
    real_model_node.send(*views)
    assert_is_incomplete(pacs, ris)
    real_model_node.record_refused_object(with_mass)
    real_model_node.run_admin_action(admin_actions.retry)
    [failure] = real_model_node.get_health().failures
    assert (failure.stage, failure.study_instance_uid, failure.patient_id) == ("transfer", STUDY, "PHANTOM")
    assert failure.view == "L CC"

    real_model_node.send(with_mass)
    assert is_complete(get_latest_cad_sr(pacs, STUDY))
    assert get_marked_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids([with_mass])
    assert real_model_node.list_failure_stages() == []


def test_view_interrupted_before_its_study_uid_revises_the_study_of_its_association(real_model_node, pacs, ris):
    real_model_node.send(*make_four_views(mass=False))
    other_study = make_mammogram(study="1.9")
    real_model_node.record_refused_object(other_study, byte_count=40, previous_study_uid=STUDY)
    real_model_node.run_pending_jobs()
    assert_is_incomplete(pacs, ris)
    assert [(failure.stage, failure.patient_id) for failure in real_model_node.get_health().failures] == [
        ("transfer", None)
    ]

    real_model_node.send(other_study)
    assert is_complete(get_latest_cad_sr(pacs, STUDY))
    assert real_model_node.list_failure_stages() == []


def test_refused_duplicate_companion_or_rejected_view_leaves_study_complete(real_model_node, pacs):
    views = make_four_views(mass=False)
    real_model_node.send(*views)
    real_model_node.record_refused_object(views[0])
    real_model_node.run_pending_jobs()
    assert real_model_node.list_failure_stages() == []
    real_model_node.record_refused_object(make_mammogram(SOPClassUID=DigitalMammographyXRayImageStorageForProcessing))
    real_model_node.record_refused_object(blurred := make_mammogram("R"))
    real_model_node.send(make_rejection_note([blurred]))
    assert len(pacs.list_reports(STUDY)) == 1
    assert [(failure.stage, failure.view) for failure in real_model_node.get_health().failures] == [
        ("transfer", "L CC")
    ]


def test_study_of_refused_objects_only_is_listed_and_gets_no_report(real_model_node, pacs, ris):
    real_model_node.record_refused_object(make_mammogram())
    real_model_node.run_pending_jobs()
    real_model_node.run_admin_action(admin_actions.reprocess)
    assert (pacs.stored, ris.received, real_model_node.list_failure_stages()) == ([], [], ["transfer"])


def test_patient_correction_of_two_views_is_incomplete(real_model_node, pacs, ris):
    views = make_four_views()
    real_model_node.send(*views)
    real_model_node.send(
        *copy_with_attributes([view for view in views if view.ImageLaterality == "R"], PatientID="RIGHT")
    )
    assert get_latest_cad_sr(pacs, STUDY).PatientID == "RIGHT"
    assert_is_incomplete(pacs, ris)
    assert parse_observations(ris.received[-1])["MISSING_VIEWS"] == "L CC, L MLO"


@pytest.mark.parametrize("new_uids", [False, True])
def test_image_resent_without_its_shutter_makes_a_revision(real_model_node, pacs, ris, new_uids):
    views = make_views_without_left_cc()
    with_mass = make_mammogram(mass=True)
    real_model_node.send(*views, copy_with_shutter(with_mass))
    assert get_marked_uids(get_latest_cad_sr(pacs, STUDY)) == set()
    assert_is_incomplete(pacs, ris)

    resent = copy_with_attributes([with_mass], new_uids)
    real_model_node.send(*resent)
    assert get_marked_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids(resent)
    assert is_complete(get_latest_cad_sr(pacs, STUDY))
