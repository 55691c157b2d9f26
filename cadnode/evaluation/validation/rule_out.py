"""Estimates the workload saved and the cancers missed if no radiologist reads low-scoring exams."""

from dataclasses import dataclass

import numpy as np

from cadnode.evaluation.intervals import Estimate, estimate_proportion
from cadnode.evaluation.validation.cohort import Cohort
from cadnode.findings.triage import TriageBand

_RULED_OUT_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # of the complete exams


@dataclass(frozen=True)
class ExamSelection:
    """A subset of the exams with an outcome, read or not, and its fractions of those exams and of their cancers."""

    exams: int
    cancers: int
    fraction_of_exams: Estimate | None
    fraction_of_cancers: Estimate | None


@dataclass(frozen=True)
class RuleOutRow:
    """The effect of ruling out the complete exams below a score, or those of the band `low`."""

    score_below: float | None  # None for the band
    exams_ruled_out: int
    cancers_ruled_out: int
    reading_saved: Estimate | None
    cancers_lost: Estimate | None

    @property
    def rule(self) -> str:
        """The row's heading."""
        return "Triage low" if self.score_below is None else f"Score below {self.score_below:g}"


class RuleOut:
    """A cohort's rule-out table and triage bands. An unread or incomplete exam counts, and is never ruled out."""

    def __init__(self, cohort: Cohort) -> None:
        exams = [case.exam for case in cohort.cases] + cohort.unread_cancers + cohort.unread_cancer_free
        cancer = [case.outcome.cancer for case in cohort.cases]
        cancer += [True] * len(cohort.unread_cancers) + [False] * len(cohort.unread_cancer_free)
        self._cancer = np.array(cancer, bool)
        self._patients = np.unique([exam.patient for exam in exams], return_inverse=True)[1]
        is_complete = np.array([exam.is_complete for exam in exams], bool)
        scores = np.array([exam.score or 0 for exam in exams])
        bands = np.array([exam.triage for exam in exams])
        members = {band: bands == band for band in TriageBand}
        members[TriageBand.LOW] &= is_complete

        self.exam_count = len(exams)
        self.ineligible_count = int((~is_complete).sum())
        self.by_band: dict[str, ExamSelection] = {}  # empty if the tables have no band
        self.rows: list[RuleOutRow] = []
        if any(mask.any() for mask in members.values()):
            self.by_band = {band: self._measure(mask) for band, mask in members.items()}
            self.by_band["none"] = self._measure(~np.any(list(members.values()), axis=0))
            self.rows.append(self._build_row(None, members[TriageBand.LOW]))
        for limit in _select_limits(scores[is_complete]):
            self.rows.append(self._build_row(limit, is_complete & (scores < limit)))

    def _measure(self, members: np.ndarray) -> ExamSelection:
        cancers = members[self._cancer]
        fraction_of_cancers = estimate_proportion(cancers, self._patients[self._cancer])
        return ExamSelection(
            int(members.sum()), int(cancers.sum()), estimate_proportion(members, self._patients), fraction_of_cancers
        )

    def _build_row(self, score_below: float | None, members: np.ndarray) -> RuleOutRow:
        selection = self._measure(members)
        return RuleOutRow(
            score_below, selection.exams, selection.cancers, selection.fraction_of_exams, selection.fraction_of_cancers
        )


def _select_limits(scores: np.ndarray) -> list[float]:
    """Returns the distinct deciles of `scores` that have some score below them."""
    if not scores.size:
        return []
    limits = np.unique(np.quantile(scores, _RULED_OUT_FRACTIONS, method="higher"))
    return [float(limit) for limit in limits if limit > scores.min()]
