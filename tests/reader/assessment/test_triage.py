"""Marks, BI-RADS and triage are separate, and no choice makes a lesion of the default point look benign."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, Status, StudyReading
from cadnode.findings.triage import Triage
from cadnode.findings.triage_reference import TriageReference
from cadnode.node.sender.hl7_message import build_result_message
from cadnode.options import PointName
from cadnode.pipeline.study import read_files
from cadnode.reader.assessment.decision import decide_study
from cadnode.reader.assessment.marks import is_same_lesion
from cadnode.reader.model.interface import ImageScores, StudyScores
from cadnode.reader.model.linear_scorers import LinearModel
from cadnode.reader.reader import Reader, _build_identity
from cadnode.results.findings_json import build_findings_content
from cadnode.results.report_text import format_impression, format_study_status
from cadnode.settings import Destination, ReaderSettings
from dicom_sr_templates import codes, read_report
from tests.support.findings import MODEL, POINTS, make_finding
from tests.support.hl7 import parse_observations
from tests.support.images import make_mammogram, save
from tests.support.revisions import encode_and_parse_objects

DIGITAL = Acquisition.DIGITAL
REFERENCE = TriageReference(DIGITAL, 0.15, 0.7, (0, 0, 0.03, 0.04, 0.05, 0.1, 0.15, 0.3, 0.7))
RANKING_MODEL = replace(MODEL, triage_references=(REFERENCE,))
SCORE_MODEL = replace(MODEL, operating_points={}, image_operating_points=dict.fromkeys(Acquisition, POINTS))


def decide(scores, model, acquisition=DIGITAL, manufacturer=""):
    assessment = Assessment((), 0, 0, acquisition, tuple(LesionKind), make=manufacturer, model=model.fingerprint)
    images = [ImageReading("1", Status.READ, None, assessment, "L", "CC")]
    return StudyReading("1.2", tuple(decide_study(images, lambda study: StudyScores([scores]), model)), model)


def decide_lesion(suspicion, model, **options):
    return decide(ImageScores([make_finding(0.9, suspicion=suspicion)]), model, **options)


@pytest.mark.parametrize("point", PointName)
@pytest.mark.parametrize(
    ("score", "band", "rank"),
    [(0, "low", 1), (0.12, "low", 7), (0.16, "intermediate", 8), (0.6, "intermediate", 9), (0.71, "high", 10)],
)
def test_band_and_rank_follow_the_reference_at_every_operating_point(score, band, rank, point):
    assert decide_lesion(score, replace(RANKING_MODEL, shown_point=point)).exam_triage == Triage(band, rank)
    model = replace(SCORE_MODEL, shown_point=point, triage_references=(REFERENCE,))
    assert decide(ImageScores(score=score), model).exam_triage == Triage(band, rank)


@pytest.mark.parametrize(("score", "band"), [(0.1, "low"), (0.3, "intermediate"), (0.6, "high")])
def test_without_a_reference_there_is_a_band_and_no_rank(score, band):
    assert decide_lesion(score, replace(MODEL, shown_point=PointName.SPECIFIC)).exam_triage == Triage(band, None)
    assert decide_lesion(score, RANKING_MODEL, acquisition=Acquisition.FILM).exam_triage == Triage(band, None)
    assert decide(ImageScores(score=score), SCORE_MODEL).exam_triage == Triage(band, None)


def test_manufacturer_reference_overrides_common_reference():
    model = replace(MODEL, triage_references=(REFERENCE, replace(REFERENCE, high_from=0.5, make="B")))
    assert [decide_lesion(0.6, model, manufacturer=manufacturer).exam_triage.band for manufacturer in "AB"] == [
        "intermediate",
        "high",
    ]


@pytest.mark.parametrize(("score", "band"), [(0, "intermediate"), (0.55, "high")])
def test_an_image_of_an_earlier_model_is_not_ranked_and_not_low(score, band):
    reading = decide_lesion(0, RANKING_MODEL)
    earlier = replace(decide_lesion(score, MODEL).images[0], earlier_model="1" * 64)
    assert replace(reading, images=(*reading.images, earlier)).exam_triage == Triage(band, None)


@pytest.mark.parametrize("changes", [{"low_below": 0.8}, {"deciles": (0.1,)}, {"deciles": REFERENCE.deciles[::-1]}])
def test_an_inconsistent_reference_is_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        replace(REFERENCE, **changes)


any_score = st.integers(0, 100).map(lambda percent: percent / 100)
any_finding = st.builds(
    make_finding,
    any_score,
    st.integers(0, 30),
    st.sampled_from(LesionKind),
    suspicion=any_score,
    trained_suspicion=st.none() | any_score,
    outranks_mass=st.booleans(),
)


@given(st.lists(any_finding, max_size=5), st.sampled_from(PointName), st.sampled_from([0.5, 0.8]))
def test_a_lesion_of_the_trained_default_point_is_never_benign(findings, point, default_threshold):
    points = (POINTS[0], replace(POINTS[1], threshold=default_threshold), POINTS[2])
    model = replace(
        MODEL,
        shown_point=point,
        operating_points={kind: {DIGITAL: points} for kind in LesionKind},
        trained_thresholds={kind: {DIGITAL: 0.5} for kind in LesionKind},
        triage_references=(TriageReference(DIGITAL, 1, 1),),
    )
    reading = decide(ImageScores(findings), model)
    reported = [result for result in reading.images[0].findings if result.suspicious and result.birads >= 4]
    for lesion in findings:
        if max(lesion.suspicion, lesion.trained_suspicion or 0) >= 0.5:
            assert any(is_same_lesion(lesion, result) for result in reported)
            assert reading.get_birads("L") >= 4 and reading.exam_triage.band != "low"
            assert "without findings" not in format_study_status(reading)


@pytest.mark.parametrize("acquisition", Acquisition)
def test_the_shipped_specific_point_shows_category_4_and_all_of_category_5(reader, acquisition):
    model = _build_identity(reader.bundle, ReaderSettings(operating_point="specific"))
    lesions = [
        decide_lesion(percent / 100, model, acquisition=acquisition).images[0].findings[0] for percent in range(100)
    ]
    assert {lesion.birads for lesion in lesions if lesion.shown} == {4, 5}
    assert {lesion.birads for lesion in lesions if not lesion.shown} == {None, 3, 4}


def read_mass(reader, directory, settings, **changes):
    description = reader.bundle.description.model_copy(update=changes)
    changed_reader = Reader(replace(reader.bundle, description=description), ReaderSettings(device="cpu", **settings))
    return read_files(changed_reader, save(directory, make_mammogram(mass=True)))


def test_a_mark_that_specific_hides_is_positive_in_every_output(reader, tmp_path):
    tables = dict.fromkeys(Acquisition, (replace(POINTS[0], threshold=1), *POINTS[1:]))
    description = reader.bundle.description.map_operating_points(lambda _: tables)
    changes = dict(description) | {"highly_suggestive_from": None}
    revision = read_mass(reader, tmp_path, {"operating_point": "specific"}, **changes)
    content = build_findings_content(revision)
    assert (revision.shown, content["birads"]["L"], content["triage"]) == ([], 4, "high")
    text = format_impression(revision)
    assert "mark is not shown" in text and "without findings" not in text and "nothing marked" not in text
    report = read_report(encode_and_parse_objects(revision)[0])
    assert report.summary == codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS and report.marks
    values = parse_observations(
        build_result_message(revision, Destination(name="ris", protocol="hl7", host="ris", port=2575))
    )
    assert (values["LESIONS"], values["BIRADS_L"]) == ("not localized", 4)


def test_a_site_scorer_lowers_the_score_and_leaves_the_mark(reader, tmp_path):
    scorers = reader.bundle.description.scorers
    refitted = {kind: dict.fromkeys(Acquisition, LinearModel(weights={}, bias=-9)) for kind in LesionKind}
    scorers = scorers.model_copy(update={"suspicion": refitted, "trained_suspicion": scorers.suspicion})
    reading = read_mass(reader, tmp_path, {}, scorers=scorers).reading
    assert reading.conclusion.max_image_score < 0.001
    assert len(reading.images[0].shown) == 1 and reading.get_birads("L") >= 4
