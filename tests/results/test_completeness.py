"""Tissue that was not searched never looks normal, in any object."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cadnode.findings.lesions import LesionKind
from cadnode.options import ResultKind
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.results.findings_json import format_findings_json
from cadnode.results.lesion_codes import KINDS
from cadnode.results.scores import BREAST_SCORE, EXAM_SCORE, PARTIAL_BREAST_SCORE, PARTIAL_EXAM_SCORE
from dicom_sr_templates import RenderingIntent, codes, read_report
from tests.support.images import make_small_mammogram
from tests.support.revisions import (
    COARSE,
    COMPANION,
    DEVICE,
    FAILED,
    HIDDEN,
    HIDDEN_AND_MARKED,
    MARKED,
    NORMAL,
    OTHER_PATIENT,
    REJECTED,
    TOO_COARSE,
    add_unusable_file,
    encode_and_parse_objects,
    make_revision,
)

ALL_SUCCEEDED = (codes.ALL_SUCCEEDED_WITH_FINDINGS, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)
GAPS = [COARSE, HIDDEN, HIDDEN_AND_MARKED, FAILED, OTHER_PATIENT]


def read_cad_report(revision):
    return read_report(*encode_and_parse_objects(revision, [ResultKind.CAD_SR]))


def join_text_values(document):
    return " ".join(element.value for element in document.iterall() if element.keyword.endswith("TextValue"))


def get_failed_detections(report):
    return {
        (detection.type, uid)
        for detection in report.detections
        if not detection.succeeded
        for uid in detection.image_uids
    }


@settings(max_examples=25)
@given(st.lists(st.sampled_from([NORMAL, MARKED, COMPANION, REJECTED, *GAPS]), max_size=2), st.booleans())
def test_all_succeeded_exactly_when_nothing_was_missed(tmp_path_factory, outcomes, has_unusable_file):
    other_pairs = [(make_small_mammogram(), outcome) for outcome in outcomes]
    revision = make_revision(tmp_path_factory.mktemp("study"), (make_small_mammogram("R"), NORMAL), *other_pairs)
    if has_unusable_file:
        revision = add_unusable_file(revision)
    is_complete = not has_unusable_file and not any(outcome in GAPS for outcome in outcomes)
    cad, measurements = encode_and_parse_objects(revision, [ResultKind.CAD_SR, ResultKind.MEASUREMENT_REPORT])
    assert (read_report(cad).summary in ALL_SUCCEEDED) == is_complete
    assert json.loads(format_findings_json(revision))["complete"] == is_complete
    assert (
        ("INCOMPLETE" in join_text_values(cad)) == ("INCOMPLETE" in join_text_values(measurements)) == (not is_complete)
    )


def test_a_search_that_did_not_run_is_a_failed_detection_with_its_reason(revision_factory):
    coarse = make_small_mammogram()
    revision = revision_factory((coarse, COARSE), (make_small_mammogram("R"), NORMAL))
    report = read_cad_report(revision)
    assert get_failed_detections(report) == {(codes.CALCIFICATION_CLUSTER, coarse.SOPInstanceUID)}
    assert [assessment.laterality for assessment in report.impression.assessments] == [codes.RIGHT_BREAST]
    statement = f"L CC: Read, nothing marked. NOT SEARCHED for calcification clusters. {TOO_COARSE} R CC:"
    assert statement in report.impression.description
    assert json.loads(format_findings_json(revision))["images"][0]["not_searched"] == {
        "calcification_cluster": TOO_COARSE
    }
    assert "NOT SEARCHED" in join_text_values(encode_and_parse_objects(revision, [ResultKind.PRESENTATION_STATE])[0])


def test_hidden_tissue_fails_every_detection_and_keeps_the_marks(revision_factory):
    hidden = make_small_mammogram()
    report = read_cad_report(revision_factory((hidden, HIDDEN_AND_MARKED)))
    assert report.summary == codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS
    assert get_failed_detections(report) == {(KINDS[kind].cad_code, hidden.SOPInstanceUID) for kind in LesionKind}
    assert [detection.type for detection in report.detections if detection.succeeded] == [codes.DENSITY]
    assert DEVICE in report.impression.description


def test_companions_and_rejected_images_are_named_but_not_referred_to(revision_factory):
    slices = [(make_small_mammogram(), COMPANION) for _ in range(3)]
    revision = revision_factory((make_small_mammogram(), NORMAL), (make_small_mammogram("R"), REJECTED), *slices)
    cad, measurements = encode_and_parse_objects(revision)
    assert len(read_report(cad).images) == 1
    for document in (cad, measurements):
        assert "L CC (3 images): Not analysed. It is a slice" in join_text_values(document)
        assert "R CC: Not analysed. It was rejected." in join_text_values(document)
    listed = json.loads(format_findings_json(revision))["images"]
    assert [image["not_analysed"] for image in listed] == [False, True, True, True, True]


def test_a_study_whose_images_were_all_rejected_is_withdrawn(revision_factory):
    revision = revision_factory((make_small_mammogram(), REJECTED))
    content = json.loads(format_findings_json(revision))
    assert (content["summary"], content["complete"]) == ("WITHDRAWN: every image was rejected.", False)
    assert encode_and_parse_objects(revision, list(ResultKind)) == []


def test_another_patients_image_is_in_no_object(revision_factory):
    other_patient_image = make_small_mammogram("R", PatientID="STRANGER")
    revision = revision_factory((other_patient_image, OTHER_PATIENT), (make_small_mammogram(), MARKED))
    for result in encode_result_objects(revision, list(ResultKind)):
        assert b"STRANGER" not in result.content
        assert other_patient_image.SOPInstanceUID.encode() not in result.content
    content = json.loads(format_findings_json(revision))
    assert not content["complete"]
    assert "another patient" in content["summary"]


def test_an_earlier_models_marks_are_shown_even_if_this_model_lacks_their_kind(revision_factory):
    revision = revision_factory((make_small_mammogram(), MARKED | {"earlier_model": "f" * 64}))
    points = {LesionKind.DISTORTION: revision.reading.model.operating_points[LesionKind.DISTORTION]}
    model = replace(revision.reading.model, operating_points=points)
    report = read_cad_report(replace(revision, reading=replace(revision.reading, model=model)))
    [finding] = report.findings
    assert finding.rendering_intent is RenderingIntent.REQUIRED
    assert finding.algorithm.version == "earlier model ffffffffffff"
    assert "Read by the earlier model" in report.impression.description


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ((NORMAL, MARKED, NORMAL), [(EXAM_SCORE, 0.8), (BREAST_SCORE, 0.1), (BREAST_SCORE, 0.8)]),
        ((NORMAL, NORMAL, FAILED), [(PARTIAL_EXAM_SCORE, 0.1), (BREAST_SCORE, 0.1), (PARTIAL_BREAST_SCORE, 0.1)]),
        ((FAILED, MARKED, FAILED), [(PARTIAL_EXAM_SCORE, 0.8), (BREAST_SCORE, 0.8)]),
        ((FAILED, FAILED, FAILED), []),
    ],
    ids=["complete", "low but incomplete", "high but incomplete", "not read"],
)
def test_both_reports_use_partial_score_codes_for_incomplete_readings(revision_factory, outcomes, expected):
    views = [make_small_mammogram("R"), make_small_mammogram("L"), make_small_mammogram("L", "MLO")]
    cad, measurements, *_ = encode_and_parse_objects(revision_factory(*zip(views, outcomes, strict=True)))
    values = read_report(cad).impression.calculated_values
    assert [(value.name, value.value) for value in values] == expected
    if len(values) == 3:
        assert [value.laterality for value in values[1:]] == [codes.RIGHT_BREAST, codes.LEFT_BREAST]

    containers = [
        item for item in measurements.ContentSequence if item.ConceptNameCodeSequence[0].CodeValue == "SCORES"
    ]
    measured = [item for container in containers for item in container.ContentSequence]
    actual = [
        (item.ConceptNameCodeSequence[0].CodeValue, item.MeasuredValueSequence[0].NumericValue) for item in measured
    ]
    assert actual == [(name.value, value) for name, value in expected]
    if len(measured) == 3:
        sides = [item.ContentSequence[0].ContentSequence[0].ConceptCodeSequence[0].CodeMeaning for item in measured[1:]]
        assert sides == ["Right", "Left"]
