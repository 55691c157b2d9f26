"""Refits the scorers of suspicion on a site's outcomes, which label breasts and not lesions."""

import numpy as np

from cadnode.calibration.candidates import CandidateTable
from cadnode.calibration.site import SiteData
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from cadnode.training.scorers.regression import fit_bags

_REGULARIZATION_STRENGTH = 30  # the current scorers' effective sample size, in breasts
_MAX_NORMAL_EXAM_COUNT = 10_000  # more would only add time, since the cancer count limits the fit


def fit_weight_deltas(candidates: CandidateTable, site: SiteData, exam_mask: np.ndarray) -> np.ndarray:
    """Returns the change to the weight of each column of `candidates`, fitted on the exams in `exam_mask`.

    Every candidate of a breast without cancer is false. Those of a cancer's side hold at least one true one.
    """
    members = np.flatnonzero(_subsample_exams(site, exam_mask)[candidates.exams])
    bags, has_cancer = assign_bags(site, candidates.exams[members], candidates.sides[members])
    logits = candidates.logits[members]
    rows = candidates.rows[members].astype(float)

    # The site's prevalence is fitted as a separate bias and discarded, so that suspicion keeps its scale.
    prevalence = fit_bags(
        rows[:, :0], bags, has_cancer, LinearModel(weights={}), regularization_strength=1, offsets=logits
    ).bias
    zero_model = LinearModel(weights={str(column): 0 for column in range(rows.shape[1])})
    fitted = fit_bags(rows, bags, has_cancer, zero_model, _REGULARIZATION_STRENGTH, offsets=logits + prevalence)
    weight_deltas = np.array(list(fitted.weights.values()), float)
    for block in candidates.blocks:
        weight_deltas[block.columns.stop - 1] += fitted.bias
    return weight_deltas


def apply_weight_deltas(
    scorers: Scorers, acquisition: Acquisition, candidates: CandidateTable, weight_deltas: np.ndarray
) -> Scorers:
    """Returns `scorers` with `weight_deltas` added for `acquisition`. `trained_suspicion` retains the originals."""
    suspicion = {kind: dict(by_acquisition) for kind, by_acquisition in scorers.suspicion.items()}
    trained = {kind: tables | scorers.trained_suspicion.get(kind, {}) for kind, tables in scorers.suspicion.items()}
    for block in candidates.blocks:
        before = np.array([*block.scorer.weights.values(), block.scorer.bias])
        *weights, bias = (before + weight_deltas[block.columns]).round(6).tolist()
        for kind in block.kinds:
            weights_by_name = dict(zip(block.scorer.weights, weights, strict=True))
            suspicion[kind][acquisition] = LinearModel(weights=weights_by_name, bias=bias)
    return scorers.model_copy(update={"suspicion": suspicion, "trained_suspicion": trained})


def _subsample_exams(site: SiteData, exam_mask: np.ndarray) -> np.ndarray:
    normal = np.flatnonzero(exam_mask & site.has_outcome & ~site.cancer)
    is_selected = exam_mask & site.cancer
    is_selected[np.random.default_rng(0).permutation(normal)[:_MAX_NORMAL_EXAM_COUNT]] = True
    return is_selected


def assign_bags(site: SiteData, exams: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each candidate's bag, and whether each bag has cancer.

    Each exam has three bags: what is false on the left, what is false on the right, and what may be its cancer.
    """
    may_be_cancer = site.cancer[exams]
    for side in "LR":
        is_contralateral = np.array(
            [bool(outcome and outcome.sides and side not in outcome.sides) for outcome in site.outcomes]
        )
        may_be_cancer &= ~(is_contralateral[exams] & (sides == side))
    bag_in_exam = np.select([may_be_cancer, sides == "R"], [2, 1], default=0)
    return 3 * exams + bag_in_exam, np.tile([False, False, True], len(site.exams))
