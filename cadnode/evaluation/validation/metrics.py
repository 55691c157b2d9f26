"""Computes the metrics that a validation reports."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from cadnode.evaluation.classification import (
    Accuracy,
    Sample,
    find_recall_rate_threshold,
    find_sensitivity_threshold,
)
from cadnode.evaluation.intervals import Estimate, estimate_proportion
from cadnode.evaluation.validation.cohort import Cohort, ExamWithOutcome
from cadnode.evaluation.validation.result_tables import BreastRow, ExamKey
from cadnode.evaluation.validation.rule_out import RuleOut
from cadnode.findings.assessment import DENSITIES

_RECALL_RATES = (0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
_SENSITIVITIES = (0.8, 0.9, 0.95)
_DEFAULT_RECALL_RATE = 0.1  # for tables without BI-RADS
_AGE_LIMITS = {"Under 50": 50, "50 to 59": 60, "60 to 69": 70, "70 and over": np.inf}  # exclusive upper limits
_MAX_STATION_COUNT = 30
_UNKNOWN = "Unknown"


@dataclass(frozen=True)
class GroupMetrics:
    """The metrics of all exams, of all breasts, or of the exams of one station, density or age group."""

    sample: Sample
    auc: Estimate | None
    accuracy: Accuracy
    by_threshold: dict[float, Accuracy]

    @classmethod
    def from_sample(cls, sample: Sample, thresholds: list[float]) -> "GroupMetrics":
        """Evaluates `sample` with its `predicted_positive`, and at each of `thresholds`."""
        by_threshold = {threshold: sample.apply_threshold(threshold).estimate_accuracy() for threshold in thresholds}
        return cls(sample, sample.estimate_auc(), sample.estimate_accuracy(), by_threshold)


@dataclass(frozen=True)
class ReaderComparison:
    """The radiologists and the node, on the exams whose recall is known."""

    exams: int
    cancers: int
    radiologists: Accuracy
    node: Accuracy
    node_at_their_recall_rate: Accuracy
    either: Accuracy
    both: Accuracy


@dataclass(frozen=True)
class MissedCancer:
    """A cancer whose exam was predicted negative, or positive only in the other breast. Field names are JSON keys."""

    accession_number: str
    study_date: str
    unit: str
    side: str
    score: float
    other_breast_called: bool
    incomplete: bool
    recalled: bool | None


class Validation:
    """A cohort's metrics. An exam is predicted positive from `threshold` or, if that is None, from BI-RADS 4."""

    def __init__(self, cohort: Cohort, breasts: dict[ExamKey, list[BreastRow]], threshold: float | None = None) -> None:
        cases = cohort.cases
        exams = _build_exam_sample(cases)
        if threshold is None and all(case.exam.birads is None for case in cases):
            threshold = find_recall_rate_threshold(exams.scores, _DEFAULT_RECALL_RATE)
        self.cohort = cohort
        self.threshold = threshold
        self._breast_rows = breasts
        exams = self._apply_threshold(exams)
        thresholds = _select_thresholds(exams)
        self.exams = GroupMetrics.from_sample(exams, thresholds)
        self.sensitivity = _estimate_sensitivity(cohort, exams.predicted_positive)  # of all cancers, read or not

        sides = self._apply_threshold(self._build_breast_sample())
        self.breasts = GroupMetrics.from_sample(sides, thresholds) if sides.labels.any() else None
        self.subgroups = {
            "unit": _evaluate_subgroups(exams, _list_station_names(cases), thresholds),
            "density": _evaluate_subgroups(exams, [_get_density_group(case) for case in cases], thresholds),
            "age": _evaluate_subgroups(exams, [_get_age_group(case) for case in cases], thresholds),
        }
        self.two_readers = _compare_readers(exams, [case.outcome.recalled for case in cases])
        self.missed = self._list_missed_cancers()
        self.rule_out = RuleOut(cohort)

    def count_cancers_without_breast(self) -> int:
        """Counts the cancers that the metrics by breast lack: their side is unknown, or has no score."""
        return sum(case.outcome.cancer and not self._list_cancer_breasts(case) for case in self.cohort.cases)

    def _apply_threshold(self, sample: Sample) -> Sample:
        return sample if self.threshold is None else sample.apply_threshold(self.threshold)

    def _is_predicted_positive(self, breast: BreastRow) -> bool:
        return breast.is_predicted_positive if self.threshold is None else (breast.score or 0) >= self.threshold

    def _list_cancer_breasts(self, case: ExamWithOutcome) -> list[BreastRow]:
        return [breast for breast in self._breast_rows.get(case.exam.key, []) if breast.side in case.outcome.sides]

    def _build_breast_sample(self) -> Sample:
        """Returns the sample by breast. The contralateral breast of a cancer counts as cancer-free."""
        known = [case for case in self.cohort.cases if case.outcome.sides or not case.outcome.cancer]
        pairs = [(case, breast) for case in known for breast in self._breast_rows.get(case.exam.key, [])]
        return Sample.from_lists(
            scores=[breast.score or 0 for _, breast in pairs],
            predicted_positive=[breast.is_predicted_positive for _, breast in pairs],
            labels=[breast.side in case.outcome.sides for case, breast in pairs],
            patients=[case.exam.patient for case, _ in pairs],
        )

    def _list_missed_cancers(self) -> list[MissedCancer]:
        missed = []
        for case, is_positive in zip(self.cohort.cases, self.exams.sample.predicted_positive.tolist(), strict=True):
            if not case.outcome.cancer:
                continue
            is_side_known = case.outcome.sides and case.exam.key in self._breast_rows
            if is_positive and (
                not is_side_known or any(map(self._is_predicted_positive, self._list_cancer_breasts(case)))
            ):
                continue
            missed.append(
                MissedCancer(
                    accession_number=case.exam.accession_number,
                    study_date=case.exam.study_date,
                    unit=case.exam.unit,
                    side=" and ".join(sorted(case.outcome.sides)),
                    score=case.score,
                    other_breast_called=is_positive,
                    incomplete=case.exam.is_incomplete,
                    recalled=case.outcome.recalled,
                )
            )
        return sorted(missed, key=lambda cancer: cancer.score)


def _build_exam_sample(cases: list[ExamWithOutcome]) -> Sample:
    """Returns `cases` as a sample, predicted positive from BI-RADS 4."""
    return Sample.from_lists(
        scores=[case.score for case in cases],
        predicted_positive=[case.exam.is_predicted_positive for case in cases],
        labels=[case.outcome.cancer for case in cases],
        patients=[case.exam.patient for case in cases],
    )


def _estimate_sensitivity(cohort: Cohort, predicted_positive: np.ndarray) -> Estimate | None:
    """Counts a cancer without a score as missed. `predicted_positive` has a value for each of the cohort's cases."""
    cancers = [
        (case.exam, is_positive)
        for case, is_positive in zip(cohort.cases, predicted_positive, strict=True)
        if case.outcome.cancer
    ]
    cancers += [(exam, False) for exam in cohort.unread_cancers]
    return estimate_proportion([is_positive for _, is_positive in cancers], [exam.patient for exam, _ in cancers])


def _select_thresholds(exams: Sample) -> list[float]:
    thresholds = {find_recall_rate_threshold(exams.scores, rate) for rate in _RECALL_RATES}
    thresholds |= {find_sensitivity_threshold(exams.scores[exams.labels], target) for target in _SENSITIVITIES}
    return sorted((threshold for threshold in thresholds if threshold <= exams.scores.max()), reverse=True)


def _evaluate_subgroups(exams: Sample, names: list[str], thresholds: list[float]) -> dict[str, GroupMetrics]:
    if set(names) == {_UNKNOWN}:
        return {}
    order = sorted(set(names), key=lambda name: (name == _UNKNOWN, not name.startswith("Under "), name))
    labels = np.array(names)
    return {name: GroupMetrics.from_sample(exams.select_subset(labels == name), thresholds) for name in order}


def _list_station_names(cases: list[ExamWithOutcome]) -> list[str]:
    names = [case.exam.unit or _UNKNOWN for case in cases]
    largest = {name for name, _ in Counter(names).most_common(_MAX_STATION_COUNT)}
    return [name if name in largest else "Other units" for name in names]


def _get_density_group(case: ExamWithOutcome) -> str:
    return DENSITIES[case.exam.density - 1] if case.exam.density else _UNKNOWN


def _get_age_group(case: ExamWithOutcome) -> str:
    age = case.exam.age
    return _UNKNOWN if age is None else next(name for name, limit in _AGE_LIMITS.items() if age < limit)


def _compare_readers(exams: Sample, recalls: list[bool | None]) -> ReaderComparison | None:
    """Returns None if `recalls` has no False, since an empty cell may then mean either no or unknown."""
    if False not in recalls:
        return None
    node = exams.select_subset(np.array([recall is not None for recall in recalls]))
    recalled = np.array([recall for recall in recalls if recall is not None])
    matched = node.apply_threshold(find_recall_rate_threshold(node.scores, float(recalled.mean())))
    return ReaderComparison(
        exams=len(node),
        cancers=int(node.labels.sum()),
        radiologists=replace(node, predicted_positive=recalled).estimate_accuracy(),
        node=node.estimate_accuracy(),
        node_at_their_recall_rate=matched.estimate_accuracy(),
        either=replace(node, predicted_positive=node.predicted_positive | recalled).estimate_accuracy(),
        both=replace(node, predicted_positive=node.predicted_positive & recalled).estimate_accuracy(),
    )
