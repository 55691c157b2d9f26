"""Warnings about data that limits or biases a validation's metrics."""

from cadnode.evaluation.validation.cohort import RowIssue
from cadnode.evaluation.validation.metrics import Validation

_MIN_CANCER_COUNT = 50
MAX_SCREENING_PREVALENCE = 0.02
_MAX_EXCLUDED_FRACTION = 0.05


def collect_warnings(validation: Validation) -> list[str]:
    """Returns a message for each limitation of the data. No message identifies an exam."""
    return (
        _collect_sample_warnings(validation)
        + _collect_missing_data_warnings(validation)
        + _collect_reading_warnings(validation)
    )


def _collect_sample_warnings(validation: Validation) -> list[str]:
    cancer = validation.exams.sample.labels
    assumed_count = validation.cohort.assumed_normal_count
    warnings = []
    if cancer.sum() < _MIN_CANCER_COUNT:
        warnings.append(f"Cancers are few ({cancer.sum()}), so go by the intervals rather than by the figures.")
    if cancer.mean() > MAX_SCREENING_PREVALENCE:
        warnings.append(
            f"Of these exams, {cancer.mean():.1%} had cancer, which is more than in screening. Recall rates, "
            "cancers per 1,000 and predictive values will be lower there."
        )
    if assumed_count:
        warnings.append(
            f"Exams that the outcomes do not list ({assumed_count:,}) are taken to be free of cancer. "
            "That holds only if the register is complete and their follow-up has ended."
        )
    return warnings


def _collect_missing_data_warnings(validation: Validation) -> list[str]:
    cohort = validation.cohort
    warnings = []
    read_sensitivity = validation.exams.accuracy.sensitivity
    if cohort.unread_cancers and read_sensitivity:
        warnings.append(
            f"Cancers whose exam the program did not read ({len(cohort.unread_cancers):,}) count as missed in the "
            "headline sensitivity. All other figures cover only the exams that were read, where sensitivity is "
            f"{read_sensitivity.value:.1%}."
        )
    causes = (RowIssue.UNMATCHED, RowIssue.AMBIGUOUS, RowIssue.CONTRADICTORY)
    unused = {note.accession_number for cause in causes for note in cohort.row_issues.get(cause, []) if note.cancer}
    if unused:
        warnings.append(
            f"Cancers whose row fits no single exam, or is contradicted by another ({len(unused):,}), "
            "are not in the figures."
        )
    unreadable_count = len(cohort.row_issues.get(RowIssue.UNREADABLE, []))
    if unreadable_count:
        warnings.append(
            f"Rows of the outcomes that cannot be understood ({unreadable_count:,}) are not in the figures. "
            "They may list cancers."
        )
    excluded_fraction = 1 - len(cohort.cases) / cohort.exam_count
    if excluded_fraction > _MAX_EXCLUDED_FRACTION:
        warnings.append(
            f"Of all exams, {excluded_fraction:.0%} were left out. If they differ from the rest, the figures mislead."
        )
    if validation.two_readers is None and any(case.outcome.recalled for case in cohort.cases):
        warnings.append("The radiologists' recalls are not used, because no row says no. Fill in the empty cells.")
    return warnings


def _collect_reading_warnings(validation: Validation) -> list[str]:
    exams = [case.exam for case in validation.cohort.cases]
    warnings = []
    incomplete_count = sum(exam.is_incomplete for exam in exams)
    if incomplete_count:
        warnings.append(
            f"Exams that were read only in part ({incomplete_count:,}) count with the score of what was read."
        )
    if len({(exam.model, exam.operating_point) for exam in exams}) > 1:
        warnings.append("These exams were not all read with the same model and operating point. The figures mix them.")
    return warnings
