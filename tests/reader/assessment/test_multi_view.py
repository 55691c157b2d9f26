from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind, Margins, Shape
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, Status
from cadnode.options import DistortionMethod
from cadnode.reader.anatomy.location import compute_quadrant
from cadnode.reader.assessment.decision import decide_image, decide_study
from cadnode.reader.assessment.multi_view import score_study
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from tests.support.findings import MODEL, make_finding, make_location

IDENTITY_SCORER = LinearModel(weights={"own_suspicion": 1})
SCORERS = Scorers(
    mass=LinearModel(weights={}),
    suspicion=dict.fromkeys(LesionKind, dict.fromkeys(Acquisition, IDENTITY_SCORER)),
    match=LinearModel(weights={"distance_gap": -5, "depth_gap": -5, "size_gap": -2}, bias=2),
    second_view={LesionKind.MASS: LinearModel(weights={"own": 1, "support": 2}, bias=-0.5)},
)


def combine(images, scorers, model):
    return decide_study(images, partial(score_study, scorers=scorers, method=DistortionMethod.LEARNED), model)


def make_lesion(suspicion, depth=50, score=0.9, x=5, **fields):
    location = None if depth is None else make_location(depth)
    return make_finding(score, x, location=location, features={"own_suspicion": logit(suspicion)}, **fields)


def make_view(name, *findings, side="L", manufacturer=""):
    unread = Assessment(
        findings, 0, 0, Acquisition.DIGITAL, tuple(LesionKind), make=manufacturer, model=MODEL.fingerprint
    )
    score = partial(score_study, scorers=SCORERS, method=DistortionMethod.LEARNED)
    return ImageReading(side + name, Status.READ, None, decide_image(unread, side, name, score, MODEL), side, name)


any_lesion = st.builds(
    make_lesion,
    st.floats(0.01, 0.99),
    st.none() | st.integers(20, 60),
    st.floats(0, 1),
    st.integers(0, 30),
    kind=st.sampled_from(LesionKind),
    outranks_mass=st.booleans(),
)
any_lesions = st.lists(any_lesion, max_size=5)


@given(any_lesions, any_lesions, any_lesions)
def test_marks_scores_and_categories_cannot_disagree(in_cc, in_mlo, on_the_right):
    images = combine(
        [make_view("CC", *in_cc), make_view("MLO", *in_mlo), make_view("CC", *on_the_right, side="R")], SCORERS, MODEL
    )
    for breast in (images[:2], images[2:]):
        [category] = {image.assessment.birads for image in breast}
        score = max(image.assessment.malignancy for image in breast)
        assert (category >= 4) == any(image.shown for image in breast) == (score >= 0.5)
        for result in (result for image in breast for result in image.findings):
            assert result.shown == result.suspicious == (result.birads in (4, 5))


def test_both_views_of_a_lesion_share_one_description_and_keep_their_own_suspicion():
    clear = make_lesion(0.95, shape=Shape.IRREGULAR, margins=Margins.SPICULATED)
    clear = replace(clear, location=replace(clear.location, depth="posterior"))
    faint = make_lesion(0.3, depth=53, shape=Shape.ROUND, margins=Margins.CIRCUMSCRIBED)
    findings = [
        image.findings[0] for image in combine([make_view("CC", faint), make_view("MLO", clear)], SCORERS, MODEL)
    ]
    for result in findings:
        assert (result.pair, result.shape, result.margins, result.location.depth) == (
            1,
            "irregular",
            "spiculated",
            "posterior",
        )
    assert [result.suspicion for result in findings] == pytest.approx([0.3, 0.95], abs=1e-3)
    assert [result.birads for result in findings] == [3, 5]


def test_a_lesion_that_is_a_mass_in_one_view_is_a_mass_in_both():
    mlo = make_view("MLO", make_lesion(0.7), make_lesion(0.7, kind=LesionKind.DISTORTION, outranks_mass=True))
    assert [result.kind for result in mlo.shown] == ["distortion"]
    images = combine([make_view("CC", make_lesion(0.8)), mlo], SCORERS, MODEL)
    assert [(result.kind, result.pair) for image in images for result in image.shown] == [("mass", 1), ("mass", 1)]


def test_a_mass_that_takes_a_distortions_mark_keeps_its_own_higher_suspicion():
    mlo = make_view("MLO", make_lesion(0.76), make_lesion(0.72, kind=LesionKind.DISTORTION, outranks_mass=True))
    assert [result.kind for result in mlo.shown] == ["distortion"]
    images = combine([make_view("CC", make_lesion(0.6)), mlo], SCORERS, MODEL)
    assert max(image.assessment.malignancy for image in images) == pytest.approx(0.76, abs=1e-3)


def test_a_mass_and_a_distortion_at_a_like_depth_each_pair_with_their_own_kind():
    distortion = {"kind": LesionKind.DISTORTION, "outranks_mass": True}
    cc = make_view("CC", make_lesion(0.9, depth=50), make_lesion(0.9, depth=53, x=100, **distortion))
    mlo = make_view("MLO", make_lesion(0.9, depth=53), make_lesion(0.9, depth=50, x=100, **distortion))
    in_cc, in_mlo = (
        {result.kind: result.pair for result in image.shown} for image in combine([cc, mlo], SCORERS, MODEL)
    )
    assert in_cc == in_mlo
    assert set(in_cc.values()) == {1, 2}


def test_finding_pairs_once_with_compatible_kind_at_same_depth():
    cc = make_view("CC", make_lesion(0.8, 30), make_lesion(0.8, 80, x=25), make_lesion(0.8, 84, x=45))
    mlo = make_view("MLO", make_lesion(0.8, 80), make_lesion(0.8, 30, x=25, kind=LesionKind.CALCIFICATION_CLUSTER))
    paired = [result for image in combine([cc, mlo], SCORERS, MODEL) for result in image.findings if result.pair]
    assert [result.location.behind_nipple_mm for result in paired] == [80, 80]


def test_the_other_view_raises_a_score_only_at_the_same_depth():
    def score_with_second_view(depth):
        cc, _ = combine(
            [make_view("CC", make_lesion(0.1, score=0.3)), make_view("MLO", make_lesion(0.1, depth))], SCORERS, MODEL
        )
        return cc.findings[0].score

    assert score_with_second_view(52) > 0.3 > score_with_second_view(120)


@pytest.mark.parametrize(
    ("suspicion", "score", "category"), [(0.1, 0.1, 1), (0.1, 0.9, 2), (0.3, 0.9, 3), (0.6, 0.1, 4)]
)
def test_a_breasts_category_follows_from_its_lesion(suspicion, score, category):
    assert make_view("CC", make_lesion(suspicion, score=score)).assessment.birads == category


def test_manufacturer_offset_affects_only_that_manufacturer():
    scorers = SCORERS.model_copy(update={"make_offsets": {"Acme": -1}})
    images = combine(
        [make_view("CC", make_lesion(0.6), manufacturer="Acme"), make_view("CC", make_lesion(0.6), side="R")],
        scorers,
        MODEL,
    )
    assert images[0].assessment.malignancy < 0.5 <= images[1].assessment.malignancy
    assert [len(image.shown) for image in images] == [1, 1]  # an offset removes no mark


def test_another_models_reading_keeps_its_marks():
    image = make_view("CC", make_lesion(0.6))
    earlier = replace(image, assessment=replace(image.assessment, model="another"))
    assert combine([earlier], SCORERS.model_copy(update={"make_offsets": {"": -9}}), MODEL) == [earlier]


@pytest.mark.parametrize(
    ("in_cc", "in_mlo", "expected"),
    [
        (20, 40, "upper outer quadrant"),
        (40, 5, "lower outer quadrant"),  # on the MLO view's axis, an outer lesion lies low
        (-40, -5, "upper inner quadrant"),
        (-10, -40, "lower inner quadrant"),
        (3, 4, "central"),
    ],
)
def test_compute_quadrant_combines_both_views(in_cc, in_mlo, expected):
    assert compute_quadrant(make_location(50, in_cc), make_location(50, in_mlo)) == expected
