"""The exams of a site that a bundle can be calibrated on."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cadnode.errors import CadnodeError
from cadnode.evaluation.classification import Sample
from cadnode.evaluation.validation.cohort import Cohort
from cadnode.evaluation.validation.outcomes import ExamOutcome
from cadnode.evaluation.validation.result_tables import ExamRow
from cadnode.findings.mammogram import Acquisition


@dataclass(frozen=True, eq=False)
class SiteData:
    """Exams of one acquisition that one bundle read, with their outcomes as far as those are known."""

    exams: list[ExamRow]
    outcomes: list[ExamOutcome | None]
    acquisition: Acquisition
    sample: Sample  # with the node's own scores; an exam is predicted positive if its band is high
    has_outcome: np.ndarray
    manufacturers: np.ndarray

    @property
    def cancer(self) -> np.ndarray:
        """The mask of the exams that are known to have cancer."""
        return self.sample.labels

    @property
    def cancer_free(self) -> np.ndarray:
        """The mask of the exams that are known to have no cancer. Without any outcomes, it has every exam."""
        return self.has_outcome & ~self.cancer if self.has_outcome.any() else ~self.has_outcome

    def assign_folds(self, fold_count: int) -> np.ndarray:
        """Returns each exam's fold, grouped by patient and stratified by cancer."""
        patients = self.sample.patients
        has_cancer = np.bincount(patients, self.cancer) > 0
        shuffled = np.random.default_rng(0).permutation(len(has_cancer))
        order = shuffled[np.argsort(has_cancer[shuffled], kind="stable")]
        folds = np.empty(len(order), int)
        folds[order] = np.arange(len(order)) % fold_count
        return folds[patients]

    def count_minority_patients(self) -> int:
        """Counts the patients with cancer, or those without if they are fewer."""
        cancer = self.cancer
        return min(len(np.unique(self.sample.patients[members])) for members in (cancer, self.has_outcome & ~cancer))


def select_site(exams: list[ExamRow], cohort: Cohort | None, checksum: str, min_exam_count: int) -> SiteData:
    """Selects the exams that the bundle `checksum` read, of their most common acquisition."""
    read_exams = [exam for exam in exams if exam.score is not None and exam.model == checksum]
    if not read_exams:
        models = ", ".join(sorted({exam.model[:12] or "unknown" for exam in exams if exam.score is not None}))
        raise CadnodeError(f"These exams were read by model {models}, not {checksum[:12]}. Name its --bundle.")
    counts = Counter(exam.acquisition for exam in read_exams)
    acquisition = max(Acquisition, key=lambda candidate: counts[candidate])
    selected = [exam for exam in read_exams if exam.acquisition == acquisition]
    if len(selected) < min_exam_count:
        raise CadnodeError(
            f"Calibration needs {min_exam_count} read exams, all film or all digital. There are {len(selected)}."
        )

    outcomes_by_key = {case.exam.key: case.outcome for case in cohort.cases} if cohort else {}
    outcomes = [outcomes_by_key.get(exam.key) for exam in selected]
    sample = Sample.from_lists(
        scores=[exam.score or 0 for exam in selected],
        predicted_positive=[exam.is_high for exam in selected],
        labels=[outcome is not None and outcome.cancer for outcome in outcomes],
        patients=[exam.patient for exam in selected],
    )
    has_outcome = np.array([outcome is not None for outcome in outcomes])
    return SiteData(selected, outcomes, acquisition, sample, has_outcome, np.array([exam.make for exam in selected]))
