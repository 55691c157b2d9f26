from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.options import PointName
from cadnode.reader.assessment.marks import apply_thresholds, is_same_lesion
from tests.support.findings import MODEL, make_finding

any_finding = st.builds(
    make_finding,
    st.floats(0, 1),
    st.integers(0, 30),
    st.sampled_from(LesionKind),
    suspicion=st.floats(0, 1),
    outranks_mass=st.booleans(),
)


@given(st.lists(any_finding, max_size=8))
def test_one_lesion_gets_one_mark_and_none_above_the_threshold_goes_unmarked(findings):
    marked = apply_thresholds(findings, MODEL, Acquisition.DIGITAL)
    shown = [result for result in marked if result.shown]
    assert sorted(result.score for result in marked) == sorted(result.score for result in findings)
    assert not any(is_same_lesion(*pair) for pair in combinations(shown, 2))
    assert all(
        any(is_same_lesion(result, shown_finding) for shown_finding in shown)
        for result in marked
        if result.suspicion >= 0.5
    )
    assert all(result.suspicion >= 0.5 for result in shown)


@pytest.mark.parametrize(
    ("mass", "distortion", "outranks", "expected"),
    [
        (0.6, 0.9, False, "mass"),
        (0.9, 0.6, True, "distortion"),
        (0.9, 0.3, True, "mass"),
        (0.3, 0.6, False, "distortion"),
    ],
)
def test_mass_takes_mark_unless_distortion_outranks_it(mass, distortion, outranks, expected):
    findings = [
        make_finding(0.5, suspicion=mass),
        make_finding(0.5, kind=LesionKind.DISTORTION, suspicion=distortion, outranks_mass=outranks),
        make_finding(0.5, kind=LesionKind.CALCIFICATION_CLUSTER, suspicion=0.9),
    ]
    marked = apply_thresholds(findings, MODEL, Acquisition.FILM)
    assert [result.kind for result in marked if result.operating_point is not None] == [
        expected,
        "calcification_cluster",
    ]


@pytest.mark.parametrize(
    ("shown", "points"), [("specific", [0, 1, 2, None]), ("default", [0, 0, 1, None]), ("sensitive", [0, 0, 0, None])]
)
def test_the_chosen_operating_point_is_the_one_that_is_shown(shown, points):
    findings = [make_finding(value, 20 * i, suspicion=value) for i, value in enumerate((0.9, 0.6, 0.3, 0.1))]
    marked = apply_thresholds(findings, replace(MODEL, shown_point=PointName(shown)), Acquisition.FILM)
    assert [result.operating_point for result in marked] == points
    assert [result.marked_from for result in marked] == [*PointName, None]
