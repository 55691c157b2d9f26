"""An exam that lacks an expected view is never complete, in any output."""

import json

import pytest
from pydicom import Dataset

from cadnode.findings.readings import ImageReading, Status
from cadnode.intake.header import Header
from cadnode.node.sender.hl7_message import build_result_message
from cadnode.options import STANDARD_VIEWS, ResultKind
from cadnode.pipeline.missing_views import find_missing_views
from cadnode.pipeline.study import read_files
from cadnode.results.findings_json import build_findings_content, format_findings_json
from cadnode.results.scores import EXAM_SCORE
from cadnode.results.tables.exam import describe_exam
from cadnode.results.tables.rows import build_exam_rows
from cadnode.settings import Destination
from dicom_sr_templates import codes, read_report
from tests.support.corrections import make_rejection_note
from tests.support.images import make_four_views, make_mammogram, make_small_mammogram, save
from tests.support.revisions import encode_and_parse_objects

LEFT_VIEWS = ("L CC", "L MLO")


def make_code(value, meaning=""):
    code = Dataset()
    code.CodeValue = value
    code.CodeMeaning = meaning
    return [code]


def find_missing(*datasets, expected_views=STANDARD_VIEWS):
    headers = [Header(None, dataset) for dataset in datasets]
    images = [(header, ImageReading("", Status.FAILED, "", None, header.laterality, header.view)) for header in headers]
    return find_missing_views(images, expected_views)


@pytest.mark.parametrize("is_rejected", [False, True], ids=["absent", "rejected"])
def test_right_views_alone_are_incomplete_in_every_output(reader, tmp_path, is_rejected):
    datasets = [make_mammogram("R", "CC"), make_mammogram("R", "MLO")]
    if is_rejected:
        left = [make_small_mammogram("L", "CC"), make_small_mammogram("L", "MLO")]
        datasets += [*left, make_rejection_note(left)]
    revision = read_files(reader, save(tmp_path, *datasets))

    content = json.loads(format_findings_json(revision))
    assert (content["complete"], content["score"], content["triage"]) == (False, None, None)
    assert content["missing_views"] == list(LEFT_VIEWS)
    assert content["birads"]["L"] is None
    assert content["birads"]["R"] in (1, 2)

    report = read_report(*encode_and_parse_objects(revision, [ResultKind.CAD_SR]))
    assert report.summary == codes.NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS
    assert "INCOMPLETE: missing L CC, L MLO" in report.impression.description
    assert EXAM_SCORE not in [value.name for value in report.impression.calculated_values]

    message = build_result_message(revision, Destination(name="ris", protocol="hl7", host="ris", port=2575)).decode()
    segments = [segment.split("|") for segment in message.split("\r") if segment.startswith("OBX")]
    observations = {fields[3].split("^")[0]: fields[5] for fields in segments}
    assert observations["STATUS"] == "incomplete"
    assert observations["MISSING_VIEWS"] == "L CC, L MLO"
    assert {observations[code] for code in ("EXAM_SCORE", "BREAST_SCORE_L", "BIRADS_L", "TRIAGE")} == {"not read"}

    exam, breasts, _ = build_exam_rows(describe_exam(revision.patient_header, {}), build_findings_content(revision))
    assert (exam["status"], exam["score"], exam["birads"]) == ("incomplete", None, None)
    assert exam["missing_views"] == "L CC; L MLO"
    assert [(row["side"], row["status"]) for row in breasts] == [("R", "complete"), ("L", "not_read")]


def test_a_marked_exam_with_a_missing_view_is_high_and_has_no_exam_score(reader, tmp_path):
    content = build_findings_content(read_files(reader, save(tmp_path, make_mammogram("L", "CC", mass=True))))
    assert (content["triage"], content["score"]) == ("high", None)
    assert content["scores"]["L"] == content["max_image_score"] > 0


def test_four_normal_views_are_complete(reader, tmp_path):
    content = build_findings_content(read_files(reader, save(tmp_path, *make_four_views(mass=False))))
    assert (content["complete"], content["missing_views"], content["gaps"]) == (True, [], [])
    assert content["score"] == content["max_image_score"]
    assert content["triage"] in ("low", "intermediate")


def test_a_partly_searched_image_has_no_low_category_and_its_exam_no_score(read):
    coarse = make_mammogram(ImagerPixelSpacing=[0.3, 0.3], PixelSpacing=None)
    content = build_findings_content(read(coarse))
    assert content["images"][0]["not_searched"]
    assert (content["images"][0]["birads"], content["score"], content["scores"]["L"]) == (None, None, None)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, LEFT_VIEWS),
        ({"StudyDescription": "MAMMO DIAGNOSTIC RIGHT"}, ()),
        ({"StudyDescription": "Mammographie rechts"}, ()),
        ({"StudyDescription": "MG unilateral"}, ()),
        ({"StudyDescription": "Unilateral mammogram, s/p left mastectomy"}, ()),
        ({"RequestedProcedureDescription": "Mammogram_R"}, ()),
        ({"ProcedureCodeSequence": make_code("26177-6")}, ()),
        ({"ProcedureCodeSequence": make_code("77065")}, ()),
        ({"ProcedureCodeSequence": make_code("X1", "MG Breast - right Screening")}, ()),
        ({"StudyDescription": "MAMMO LEFT"}, LEFT_VIEWS),
        ({"StudyDescription": "Mammo right and left"}, LEFT_VIEWS),
        ({"StudyDescription": "Screening, history of right lumpectomy"}, LEFT_VIEWS),
        ({"StudyDescription": "Mammo R/O mass"}, LEFT_VIEWS),
        ({"StudyDescription": "Mammo right", "ProcedureCodeSequence": make_code("77067")}, LEFT_VIEWS),
    ],
)
def test_the_procedure_decides_whether_the_other_breast_is_expected(attributes, expected):
    assert (
        find_missing(make_small_mammogram("R", "CC", **attributes), make_small_mammogram("R", "MLO", **attributes))
        == expected
    )


def test_a_rolled_view_or_a_single_tile_does_not_count_as_the_view():
    three_views = [make_small_mammogram("R", "CC"), make_small_mammogram("R", "MLO"), make_small_mammogram("L", "MLO")]
    rolled = make_small_mammogram("L", "CC")
    rolled.ViewCodeSequence[0].ViewModifierCodeSequence = make_code("399197002")
    rolled.ViewCodeSequence[0].ViewModifierCodeSequence[0].CodingSchemeDesignator = "SCT"
    tile = make_small_mammogram("L", "CC", PartialView="YES")
    assert find_missing(*three_views, rolled) == find_missing(*three_views, tile) == ("L CC",)
    assert find_missing(*three_views, tile, tile) == ()


def test_the_setting_changes_the_expected_views():
    assert (
        find_missing(make_small_mammogram("R", "MLO"), make_small_mammogram("L", "MLO"), expected_views=["MLO"]) == ()
    )
    assert find_missing(make_small_mammogram("R", "MLO"), expected_views=["MLO"]) == ("L MLO",)
