"""With the shipped model: no result stays under the wrong patient, order or side."""

import hl7
import pytest
from pydicom.uid import KeyObjectSelectionDocumentStorage

from cadnode.store import admin_actions
from tests.support.corrections import (
    QUALITY,
    WORKLIST,
    copy_with_attributes,
    get_covered_uids,
    get_instance_uids,
    get_latest_cad_sr,
    is_complete,
    list_note_titles,
    list_visible_results,
    make_rejection_note,
)
from tests.support.hl7 import make_acknowledgement, parse_observations
from tests.support.images import STUDY, make_four_views, make_mammogram


@pytest.fixture
def views(real_model_node):
    """They have been reported."""
    views = copy_with_attributes(make_four_views(), AccessionNumber="A1", PatientBirthDate="19600101")
    real_model_node.send(*views)
    return views


def list_messages(ris):
    """The Patient ID, accession number, OBR-25 and OBX-11 of each message."""
    fields = ("PID.F3.R1.C1", "OBR.F18", "OBR.F25", "OBX.F11")
    messages = (hl7.parse(content.decode()) for content in ris.received)
    return [tuple(message[field] for field in fields) for message in messages]


def list_failures(local_node):
    return sorted((failure.stage, failure.patient_id) for failure in local_node.get_health().failures)


def test_patient_correction_withdraws_results_from_pacs_and_ris(real_model_node, pacs, ris, views):
    real_model_node.send(*copy_with_attributes(views, PatientID="RIGHT"))
    assert [result.PatientID for result in list_visible_results(pacs, STUDY)] == ["RIGHT"]
    assert list_note_titles(pacs) == [("PHANTOM", WORKLIST)]
    assert list_messages(ris) == [("PHANTOM", "A1", "P", "P"), ("PHANTOM", "A1", "C", "W"), ("RIGHT", "A1", "C", "C")]
    withdrawal = parse_observations(ris.received[1])
    assert withdrawal["STATUS"] == "withdrawn"
    assert not any(isinstance(value, float) for value in withdrawal.values())
    assert list_failures(real_model_node) == [("misfiled", "PHANTOM")]


@pytest.mark.parametrize(("new_uids", "attributes"), [(False, {}), (True, {"InstitutionName": "Router"})])
def test_one_stale_image_does_not_undo_a_correction_but_all_four_do(
    real_model_node, pacs, ris, views, new_uids, attributes
):
    right = copy_with_attributes(views, new_uids, PatientID="RIGHT")
    real_model_node.send(*right)
    sent_counts = len(pacs.stored), len(ris.received)
    real_model_node.send(*copy_with_attributes(views[:1], **attributes))
    assert (len(pacs.stored), len(ris.received)) == sent_counts
    assert list_failures(real_model_node) == [("identity", "PHANTOM"), ("misfiled", "PHANTOM")]

    real_model_node.send(*views)
    [report] = list_visible_results(pacs, STUDY)
    assert (report.PatientID, get_covered_uids(report)) == ("PHANTOM", get_instance_uids(views))
    assert list_failures(real_model_node) == [("misfiled", "RIGHT")]

    real_model_node.send(right[0])
    assert list_visible_results(pacs, STUDY) == [report]
    real_model_node.send(views[0])
    assert list_failures(real_model_node) == [("misfiled", "RIGHT")]


@pytest.mark.parametrize(
    ("patient_id", "other_identity"),
    [
        ("PHANTOM", {"IssuerOfPatientID": "ELSEWHERE"}),
        ("PHANTOM", {"PatientName": "Other^Olga", "PatientBirthDate": "19710203"}),
        ("", {"PatientName": "Other^Olga"}),
    ],
)
def test_two_women_with_one_patient_id_share_no_report(real_model_node, pacs, patient_id, other_identity):
    identity = {"PatientID": patient_id, "PatientBirthDate": "19600101"}
    views = copy_with_attributes(make_four_views(mass=False), **identity)
    real_model_node.send(*views, make_mammogram(mass=True, **identity | other_identity))
    [report] = list_visible_results(pacs, STUDY)
    assert (report.PatientName, report.IssuerOfPatientID) == ("Phantom^Drawn", "CADNODE-DEMO")
    assert get_covered_uids(report) == get_instance_uids(views)
    assert not is_complete(report)
    assert real_model_node.list_failure_stages() == ["identity"]


def test_corrected_issuer_makes_a_revision(real_model_node, pacs, views):
    real_model_node.send(*copy_with_attributes(views, IssuerOfPatientID="RIGHT"))
    [report] = list_visible_results(pacs, STUDY)
    assert report.IssuerOfPatientID == "RIGHT"
    assert "PredecessorDocumentsSequence" not in report
    assert pacs.stored[-1].IssuerOfPatientID == "CADNODE-DEMO"


def test_correction_by_silent_caller_reaches_destinations_that_have_the_report(real_model_node, pacs, ris, views):
    swapped = [
        copy_with_attributes([view], ImageLaterality="R" if view.ImageLaterality == "L" else "L")[0] for view in views
    ]
    real_model_node.send(*swapped, caller="ARCHIVE", is_silent=True)
    [report] = list_visible_results(pacs, STUDY)
    assert "revision 2" in report.SeriesDescription
    assert list_note_titles(pacs) == [("PHANTOM", QUALITY)]
    before, after = map(parse_observations, ris.received)
    assert min(before["BIRADS_L"], after["BIRADS_R"]) >= 4 > after["BIRADS_L"]


def test_second_accession_number_moves_nothing_and_a_changed_one_withdraws_the_score(real_model_node, pacs, ris, views):
    extra = make_mammogram(AccessionNumber="EXTRA", PatientBirthDate="19600101")
    real_model_node.send(extra)
    [report] = list_visible_results(pacs, STUDY)
    assert (report.AccessionNumber, get_covered_uids(report)) == ("A1", get_instance_uids([*views, extra]))

    real_model_node.send(*copy_with_attributes(views, AccessionNumber="A2"))
    assert [result.AccessionNumber for result in list_visible_results(pacs, STUDY)] == ["A2"]
    assert [(message[1], message[3]) for message in list_messages(ris)] == [
        ("A1", "P"),
        ("A1", "C"),
        ("A1", "W"),
        ("A2", "C"),
    ]
    assert real_model_node.list_failure_stages() == []


@pytest.mark.parametrize("is_moved", [False, True])
def test_exam_of_the_wrong_worklist_entry_is_withdrawn_as_wrong(real_model_node, pacs, ris, views, is_moved):
    moved = copy_with_attributes(views, StudyInstanceUID="1.9", PatientID="RIGHT")
    real_model_node.send(*(moved if is_moved else [make_rejection_note(views, WORKLIST)]))
    assert list_visible_results(pacs, STUDY) == []
    assert list_note_titles(pacs) == [("PHANTOM", WORKLIST)]
    assert ("PHANTOM", "A1", "C", "W") in list_messages(ris)


@pytest.mark.parametrize("refuses_sop_class", [False, True])
def test_destination_that_refuses_withdrawals_gets_every_revision(real_model_node, pacs, ris, views, refuses_sop_class):
    if refuses_sop_class:
        pacs.stop()
        pacs.start(refuse=KeyObjectSelectionDocumentStorage)
    pacs.respond = lambda event: 0xC000 if event.dataset.Modality == "KO" else 0
    ris.respond = lambda message: make_acknowledgement(message, "AE" if message["OBX.F11"] == "W" else "AA")
    real_model_node.send(*copy_with_attributes(views, PatientName="Wed^Nora"))
    assert real_model_node.list_failure_stages() == []

    real_model_node.send(*copy_with_attributes(views, PatientName="Wed^Nora", AccessionNumber="A2"))
    assert get_latest_cad_sr(pacs, STUDY).AccessionNumber == list_messages(ris)[-1][1] == "A2"
    health = real_model_node.get_health()
    assert sorted((failure.stage, failure.destination, failure.state) for failure in health.failures) == [
        ("misfiled", name, "waiting") for name in ("pacs", "ris")
    ]
    assert [(destination.state, destination.is_failing) for destination in health.destinations] == [
        ("up_to_date", False)
    ] * 2


def test_new_score_waits_for_a_withdrawal_that_met_an_outage(real_model_node, ris, views):
    ris.respond = lambda message: None
    real_model_node.send(*copy_with_attributes(views, PatientID="RIGHT"))
    ris.respond = make_acknowledgement
    real_model_node.run_pending_jobs()
    assert [message[3] for message in list_messages(ris)] == ["P", "W", "W", "C"]


def test_receiver_off_loopback_reports_no_prior_and_lists_its_correction(real_model_node, pacs):
    destinations = real_model_node.settings.destinations
    old = copy_with_attributes(make_four_views(), StudyDate="20100101")
    real_model_node.send(*old)
    receiver = {"host": "192.0.2.10", "callers": [{"ae_title": "UNIT", "address": "192.0.2.21"}]}  # nothing listens
    real_model_node.restart(destinations=destinations, receiver=receiver)
    real_model_node.send(
        *copy_with_attributes(old, InstitutionName="Stamped"), make_mammogram(study="1.9", StudyDate="20100101")
    )
    assert (len(pacs.stored), real_model_node.list_failure_stages()) == (1, [])

    real_model_node.send(*copy_with_attributes(old[:1], ImageLaterality="L"))
    assert (len(pacs.stored), real_model_node.list_failure_stages()) == (1, ["identity"])
    real_model_node.run_admin_action(admin_actions.reprocess)
    assert (len(pacs.list_reports(STUDY)), real_model_node.list_failure_stages()) == (2, [])
