"""The thresholds, applied to the scores of an arbitrary model."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, Status, StudyReading
from cadnode.options import PointName
from cadnode.reader.assessment.decision import decide_study
from cadnode.reader.model.interface import ImageScores, StudyScores
from cadnode.reader.model.validation import ModelOutputError
from cadnode.results.report_text import format_image_status, format_study_status
from tests.support.findings import MODEL, POINTS, make_finding

LOCALIZING_MODEL = replace(MODEL, image_operating_points=dict.fromkeys(Acquisition, POINTS))
SCORE_MODEL = replace(LOCALIZING_MODEL, operating_points={})
VIEWS = (("L", "CC"), ("L", "MLO"), ("R", "CC"))
NAN = float("nan")


def decide(scores, model=LOCALIZING_MODEL, view_count=None):
    assessment = Assessment((), 0, 0, Acquisition.DIGITAL, tuple(LesionKind), model=model.fingerprint)
    views = VIEWS[: view_count or len(scores.images)]
    images = [ImageReading(side + view, Status.READ, None, assessment, side, view) for side, view in views]
    return StudyReading("1.2", tuple(decide_study(images, lambda study: scores, model)), model)


def get_malignancies(reading):
    return [image.assessment.malignancy for image in reading.images]


@pytest.mark.parametrize(
    ("score", "point", "category"),
    [(0.49, "default", 1), (0.5, "default", 4), (0.9, "default", 5), (0.3, "sensitive", 4), (0.7, "specific", 4)],
)
def test_an_image_score_sets_malignancy_and_category(score, point, category):
    reading = decide(StudyScores([ImageScores(score=score)]), replace(SCORE_MODEL, shown_point=PointName(point)))
    assert (reading.score, reading.get_birads("L"), reading.has_unlocalized_finding) == (score, category, category >= 4)


def test_breast_and_exam_scores_override_the_image_scores():
    images = [ImageScores(score=score) for score in (0.6, 0.2, 0.3)]
    assert get_malignancies(decide(StudyScores(images, breast_scores={"L": 0.1}))) == [0.1, 0.1, 0.3]
    assert get_malignancies(decide(StudyScores(images, breast_scores={"L": 0.8}))) == [0.8, 0.2, 0.3]
    assert get_malignancies(decide(StudyScores(images, {"R": 0.7}, exam_score=0.95))) == [0.6, 0.2, 0.95]


def test_a_positive_score_without_a_mark_is_reported_by_a_model_that_localizes():
    reading = decide(StudyScores([ImageScores([make_finding(0.1, suspicion=0.1)], score=0.7)]))
    assert format_study_status(reading).endswith(
        "with a POSITIVE score (L CC). The model does not localize this result."
    )
    assert "nothing marked" not in format_image_status(reading.images[0])


any_score = st.integers(0, 100).map(lambda percent: percent / 100)
any_findings = st.lists(st.builds(make_finding, any_score, st.integers(0, 30), suspicion=any_score), max_size=3)


@given(
    st.lists(st.builds(ImageScores, any_findings, st.none() | any_score), min_size=3, max_size=3),
    st.dictionaries(st.sampled_from("LR"), any_score),
    st.none() | any_score,
)
def test_scores_marks_categories_and_summary_agree(images, breast_scores, exam_score):
    reading = decide(StudyScores(images, breast_scores, exam_score))
    assert exam_score in (None, reading.score)
    assert ("without findings" in format_study_status(reading)) == (reading.score < 0.5)
    for side in "LR":
        views = [image for image in reading.images if image.laterality == side]
        score = max(image.assessment.malignancy for image in views)
        is_reported = any(image.shown or image.has_unlocalized_finding for image in views)
        assert (reading.get_birads(side) >= 4) == (score >= 0.5) == is_reported
        if exam_score is None:
            assert score == breast_scores.get(side, score)


@pytest.mark.parametrize(
    ("scores", "model", "message"),
    [
        (StudyScores([ImageScores(score=NAN)]), SCORE_MODEL, "is nan"),
        (StudyScores([ImageScores(score=0.1)], {"L": 1.5}), SCORE_MODEL, "is 1.5"),
        (StudyScores([ImageScores(score=0.1)], exam_score=NAN), SCORE_MODEL, "is nan"),
        (StudyScores([ImageScores()]), SCORE_MODEL, "gives no score"),
        (StudyScores([]), SCORE_MODEL, "0 items for 1 images"),
        (
            StudyScores([ImageScores([make_finding(0.9, suspicion=0.9)], 0.9)]),
            SCORE_MODEL,
            "no table for a finding of mass",
        ),
        (StudyScores([ImageScores([make_finding(0.9)])]), MODEL, "suspicion is None"),
        (StudyScores([ImageScores(score=0.9)]), MODEL, "no image_operating_points"),
    ],
)
def test_invalid_scores_raise_instead_of_reading_as_normal(scores, model, message):
    with pytest.raises(ModelOutputError, match=message):
        decide(scores, model, view_count=1)
