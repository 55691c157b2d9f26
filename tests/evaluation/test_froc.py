from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.corpus.dataset import Label
from cadnode.evaluation.froc import Froc
from cadnode.findings.lesions import LesionKind
from tests.support.findings import make_finding


def make_labelled_image(*kinds, complete=True):
    labels = [Label(image_id="a", kind=kind, x0=20 * i, y0=0, x1=20 * i + 10, y1=10) for i, kind in enumerate(kinds)]
    return SimpleNamespace(labels=labels, findings_complete=complete)


@pytest.mark.parametrize(
    ("kind", "expected_lesion_scores", "expected_false_scores"),
    [
        (LesionKind.MASS, [0.9, -1], [0.6, 0.5]),
        (LesionKind.DISTORTION, [-1], [0.6, 0.5]),
        (LesionKind.CALCIFICATION_CLUSTER, [0.6], [0.9, 0.8, 0.7, 0.5]),
    ],
)
def test_froc_separates_hits_false_positives_and_ignored_findings(kind, expected_lesion_scores, expected_false_scores):
    first = make_labelled_image("mass", "asymmetry", "calcification_cluster", "mass+distortion")
    marks = [make_finding(score, x, kind) for x, score in ((5, 0.9), (6, 0.8), (25, 0.7), (45, 0.6), (15, 0.5))]
    marks += [make_finding(1, x, other_kind) for other_kind in set(LesionKind) - {kind} for x in (65, 99)]
    curve = Froc.from_predictions(
        [
            (first, marks),
            (make_labelled_image(), []),
            (make_labelled_image("mass", complete=False), [make_finding(1, 99, kind)]),
        ],
        kind,
    )
    assert (curve.lesion_scores.tolist(), curve.false_scores.tolist()) == (
        expected_lesion_scores,
        expected_false_scores,
    )
    assert np.sum(curve.false_scores >= curve.compute_threshold(0.5)) == 1  # in two included images
    assert curve.compute_sensitivity_at_rate(100) == np.mean(np.array(expected_lesion_scores) > 0)


@given(st.lists(st.sampled_from([0.1, 0.5, 0.9]) | st.floats(0, 1), max_size=20), st.floats(0, 5))
def test_threshold_does_not_exceed_false_positive_rate(scores, rate):
    curve = Froc.from_predictions(
        [(make_labelled_image(), [make_finding(score) for score in scores])] + [(make_labelled_image(), [])] * 3,
        LesionKind.MASS,
    )
    assert np.sum(curve.false_scores >= curve.compute_threshold(rate)) / 4 <= rate


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(1, 3)), min_size=1, max_size=8), st.floats(0, 1)
)
def test_image_weight_is_equivalent_to_repetition(rows, rate):
    results = [(make_labelled_image("mass"), [make_finding(hit), make_finding(false, 99)]) for hit, false, _ in rows]
    weights = np.array([count for *_, count in rows])
    repeated = [result for result, count in zip(results, weights, strict=True) for _ in range(count)]
    weighted = Froc.from_predictions(results, LesionKind.MASS).compute_sensitivity_at_rate(rate, weights)
    assert weighted == Froc.from_predictions(repeated, LesionKind.MASS).compute_sensitivity_at_rate(rate)
