"""From readers' verdicts, through the API, to the exported corpus."""

import json
import re
import shutil

import pytest
from sqlalchemy import select

from cadnode.errors import CadnodeError
from cadnode.findings.lesions import LesionKind
from cadnode.store.tables.audit import AuditEvent
from tests.feedback.archive import Archive, ArchivedImage, make_mark, make_screening_views
from tests.feedback.feedback_client import BOX_OUTSIDE_MASS, FeedbackClient
from tests.support.images import make_mammogram

MASS_BOX = [215, 415, 305, 505]


@pytest.fixture
def archive(database, tmp_path):
    return Archive(database, tmp_path)


@pytest.fixture
def views(archive):
    views = {"L CC": make_screening_views()["L CC"]}
    archive.report(views)
    return views


@pytest.fixture
def rita(archive, views):
    return FeedbackClient(archive, "rita")


@pytest.fixture
def ravi(archive, views):
    return FeedbackClient(archive, "ravi")


def get_exported(archive):
    """The boxes of the only exported image, and whether they are complete."""
    [entry] = archive.export()
    return sorted(label.box.tolist() for label in entry.labels), entry.findings_complete


def test_verdicts_are_per_reader_and_disputed_lesion_is_not_a_label(archive, rita, ravi):
    rita.post_verdict("accepted")
    ravi.post_verdict("accepted")
    ravi.post_verdict("withdrawn")
    rita.confirm()
    assert get_exported(archive) == ([MASS_BOX], True)

    ravi.post_verdict("rejected")
    assert rita.get_review()["lesions"][0]["verdicts"] == {"rita": "accepted", "ravi": "rejected"}
    assert get_exported(archive) == ([], False)
    assert "disagree" in ravi.confirm(409)


def test_confirmation_with_stale_or_missing_stamp_is_rejected(archive, views, rita, ravi):
    assert "each mark" in rita.confirm(409)
    rita.post_verdict("rejected")
    seen = rita.get_review()["stamp"]
    ravi.post_feedback("added", kind="mass", box=BOX_OUTSIDE_MASS)
    assert "have changed" in rita.post_feedback("complete", 409, seen=seen)
    assert "Another reader" in rita.post_feedback("complete", 409)

    seen = rita.get_review()["stamp"]
    views["L CC"].findings.append(make_mark((80, 120), is_weak=True))
    archive.report(views)
    rita.post_feedback("complete", 409, seen=seen)
    assert get_exported(archive) == ([BOX_OUTSIDE_MASS], False)


def test_new_mark_or_label_invalidates_confirmation_but_repeated_verdict_does_not(archive, views, rita, ravi):
    rita.post_verdict("accepted")
    rita.post_feedback("complete")
    rita.post_verdict("accepted")
    ravi.post_verdict("accepted")
    archive.report(views)
    assert rita.get_review()["confirmed_by"] == ["rita"]

    ravi.post_feedback("added", kind="distortion", box=BOX_OUTSIDE_MASS)
    assert rita.get_review()["lapsed_for"] == ["rita"]
    rita.confirm()
    assert get_exported(archive) == ([BOX_OUTSIDE_MASS, MASS_BOX], True)

    views["L CC"].findings.append(make_mark((80, 120)))
    archive.report(views)
    assert get_exported(archive) == ([BOX_OUTSIDE_MASS, MASS_BOX], False)
    rita.post_verdict("rejected", 1)
    assert rita.get_review()["confirmed_by"] == []


@pytest.mark.parametrize(
    "successor",
    [make_mark((53, 91)), make_mark(radius_mm=20), make_mark(kind=LesionKind.DISTORTION)],
    ids=["same", "larger", "kind"],
)
def test_a_lesion_is_exported_once_after_a_change_of_model(archive, views, rita, successor):
    rita.post_verdict("accepted")
    views["L CC"].findings = [successor]
    archive.report(views, model="1" * 64)
    assert get_exported(archive) == ([MASS_BOX], False)
    rita.post_verdict("accepted")
    shown = [entry["region"]["box"] for entry in rita.get_review()["lesions"] if entry["consensus"] == "label"]
    assert len(shown) == 1
    assert get_exported(archive) == (shown, False)


def test_two_lesions_drawn_within_a_rejected_mark_are_both_exported(archive, rita):
    rita.post_verdict("rejected")
    halves = [[215, 415, 260, 505], [260, 415, 305, 505]]
    for box in halves:
        rita.post_feedback("added", kind="mass", box=box)
    assert get_exported(archive) == (halves, False)


def test_feedback_transfers_to_resent_image(archive, views, rita):
    rita.post_verdict("accepted")
    rita.confirm()
    first = rita.get_image()["id"]
    views["L CC"].dataset.PatientName = "Corrected^Name"
    archive.report(views)
    assert rita.get_image()["id"] != first
    assert rita.get_review()["confirmed_by"] == ["rita"]
    assert get_exported(archive) == ([MASS_BOX], True)
    rita.post_verdict("rejected")
    assert get_exported(archive) == ([], False)


def test_undo_reverts_only_the_readers_actions(archive, rita, ravi):
    rita.post_verdict("accepted")
    rita.post_feedback("added", kind="mass", box=BOX_OUTSIDE_MASS)
    rita.confirm()
    rita.post_verdict("withdrawn", 1)
    ravi.post_verdict("accepted")
    assert rita.get_study()["undoable"] == "removing Drawn mass"
    rita.undo()
    assert get_exported(archive) == ([BOX_OUTSIDE_MASS, MASS_BOX], True)

    assert [rita.undo().status_code for _ in range(4)] == [200, 200, 200, 409]
    assert [entry["user_name"] for entry in rita.get_image()["feedback"]] == ["ravi"]
    with archive.database.read() as session:
        details = session.scalars(select(AuditEvent.detail).filter_by(event="feedback", user_name="rita")).all()
    assert sum(json.loads(detail)["verdict"] == "undone" for detail in details) == 4


def test_invalid_feedback_is_rejected_atomically(rita):
    assert "1 mm" in rita.post_feedback("added", 409, kind="mass", box=[200, 400, 202, 402])
    assert "1 mm" in rita.post_feedback("added", 409, kind="mass", box=[5000, 400, 5100, 500])
    assert "outside the breast" in rita.post_feedback("added", 409, kind="mass", box=[800, 20, 880, 100])
    assert "a kind" in rita.post_feedback("added", 409, box=BOX_OUTSIDE_MASS)
    shown = rita.get_image()
    marks = (shown["marks"][0]["tracking_uid"], "1.2.3")
    requests = [{"image_id": shown["id"], "verdict": "accepted", "mark": uid} for uid in marks]
    assert rita.api.post("/api/studies/1/feedback", json=requests).status_code == 409
    assert rita.get_image()["feedback"] == []


@pytest.mark.parametrize(("stated", "expected"), [(["A", "FR"], ("A", "FR")), (["A", "P"], ()), (None, ())])
def test_the_export_keeps_a_valid_patient_orientation(archive, stated, expected):
    archive.report({"L CC": ArchivedImage(make_mammogram("L", "CC", PatientOrientation=stated))})
    FeedbackClient(archive, "rita").post_feedback("complete")
    [entry] = archive.export()
    assert entry.load_mammogram().orientation == expected


def test_export_warns_only_of_excluded_images(archive, views, rita):
    study = views["L CC"].dataset.StudyInstanceUID
    views["L MLO"] = ArchivedImage(make_mammogram("L", "MLO", study=study, BurnedInAnnotation="YES"))
    views["R CC"] = ArchivedImage(make_mammogram("R", "CC", study=study))
    views["R CC"].dataset.PixelData = b"\xff\x0f" * 50 + views["R CC"].dataset.PixelData[100:]  # text in a corner
    archive.report(views)
    with pytest.raises(CadnodeError, match="no feedback yet"):
        archive.export()
    rita.post_verdict("accepted")
    rita.post_feedback("complete", label="L MLO")
    rita.post_feedback("complete", label="R CC")
    views["L CC"].reason = "It was taken for a spot view."
    archive.report(views)

    [retained] = archive.export()
    assert (retained.laterality, retained.view) == ("R", "CC")
    assert [entry["label"] for entry in rita.get_study()["images"] if entry["is_exported"]] == ["R CC"]
    assert retained.load_mammogram().pixels[0].max() == 0 < retained.load_mammogram().pixels.max()
    unread, burned_in = archive.warnings
    assert views["L CC"].dataset.SOPInstanceUID in unread
    assert views["L MLO"].dataset.SOPInstanceUID in burned_in and "burned in" in burned_in
    assert not re.search(r"PHANTOM|1\.2\.8|rita", (retained.file.parents[1] / "images.csv").read_text())


def test_the_page_names_an_earlier_model_and_a_breast_without_an_estimate(archive, views, rita):
    views["L CC"].earlier_model = "7" * 64
    archive.report(views)
    page = rita.api.get("/studies/1").text
    assert "L CC was read by the earlier model 777777777777." in page
    assert "R not estimated" in page


def test_study_with_missing_result_files_is_shown_as_not_read(archive, rita):
    shutil.rmtree(archive.data_directory.root / "results")
    assert rita.get_study()["summary"].startswith("NOT READ")
    assert "files are missing" in rita.get_image()["reason"]
