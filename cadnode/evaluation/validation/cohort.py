"""Joins exams with their outcomes, and accounts for every exam and row that cannot be used."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from cadnode.errors import CadnodeError
from cadnode.evaluation.validation.outcomes import ExamOutcome, OutcomeRow, merge_rows
from cadnode.evaluation.validation.result_tables import ExamRow
from cadnode.spreadsheets.accession_numbers import normalize_accession_number, restore_accession_number
from cadnode.spreadsheets.table import ParsedRow, parse_rows


class ExclusionReason(StrEnum):
    """Why an exam is excluded from the metrics. Member names are JSON keys, and values are report text."""

    NOT_READ = "The program did not read the exam"
    NO_ACCESSION_NUMBER = "The exam has no accession number"
    SHARED_ACCESSION_NUMBER = "Its accession number cannot be told from another exam's"
    NO_OUTCOME = "The outcomes do not list the exam"
    UNREADABLE_OUTCOME = "Its outcome cannot be understood"
    CONTRADICTORY_OUTCOME = "Its outcomes contradict each other"


class RowIssue(StrEnum):
    """What is wrong with a row of the outcomes. Member names are JSON keys, and values are report text."""

    UNREADABLE = "The row cannot be understood"
    UNMATCHED = "No exam has its accession number"
    AMBIGUOUS = "Its accession number fits several exams"
    CONTRADICTORY = "It contradicts another row"
    REPEATED = "It repeats another row, and counts once"
    PARTLY_USED = "Its side or recall cannot be understood, and counts as empty"


class IssueRecord(NamedTuple):
    """An excluded exam, or a row with a RowIssue. The field names are JSON keys."""

    accession_number: str
    detail: str
    cancer: bool = False


class ExamWithOutcome(NamedTuple):
    """An exam that has a score and an outcome."""

    exam: ExamRow
    score: float
    outcome: ExamOutcome


@dataclass
class Cohort:
    """The exams that can be evaluated, and the excluded exams and invalid rows."""

    exam_count: int
    row_count: int
    assumed_normal_count: int = 0  # cases that the outcomes do not list
    cases: list[ExamWithOutcome] = field(default_factory=list)
    unread_cancers: list[ExamRow] = field(default_factory=list)  # also in `exclusions`
    unread_cancer_free: list[ExamRow] = field(default_factory=list)  # likewise
    exclusions: defaultdict[ExclusionReason, list[IssueRecord]] = field(default_factory=lambda: defaultdict(list))
    row_issues: defaultdict[RowIssue, list[IssueRecord]] = field(default_factory=lambda: defaultdict(list))

    def describe_issues(self, with_identifiers: bool = True) -> list[str]:
        """Returns a sentence for each cause. With `with_identifiers`, it names the first few exams or rows."""
        subjects = (("Exams left out", self.exclusions.items()), ("Outcome rows to check", self.row_issues.items()))
        return [
            _summarize_issue(subject, cause, records, with_identifiers)
            for subject, causes in subjects
            for cause, records in causes
        ]

    def require_both_outcomes(self) -> None:
        """Raises CadnodeError unless there are exams with cancer and without."""
        if not self.cases:
            raise CadnodeError("No exam that was read has an outcome. Compare the accession numbers in both files.")
        if not any(case.outcome.cancer for case in self.cases):
            raise CadnodeError("No exam that was read had cancer, so accuracy cannot be measured.")
        if all(case.outcome.cancer for case in self.cases):
            raise CadnodeError("Every matched exam had cancer. If only cancers are listed, add --unlisted-are-normal.")


def join_outcomes(exams: list[ExamRow], outcomes: Path, unlisted_are_normal: bool = False) -> Cohort:
    """Matches an outcomes file's rows with exams by accession number."""
    parsed_rows = list(parse_rows(outcomes, OutcomeRow))
    cohort = Cohort(exam_count=len(exams), row_count=len(parsed_rows))
    accession_index = _AccessionIndex(exams, [_get_accession_number(parsed_row) for parsed_row in parsed_rows])
    matched: defaultdict[int, list[ParsedRow[OutcomeRow]]] = defaultdict(list)
    ambiguous: set[int] = set()
    for parsed_row in parsed_rows:
        indices = accession_index.find(_get_accession_number(parsed_row))
        if len(indices) == 1:
            matched[indices[0]].append(parsed_row)
        else:
            ambiguous.update(indices)
        _record_row_issue(cohort, parsed_row, len(indices))
    if unlisted_are_normal:
        _require_all_numbers(outcomes, parsed_rows)

    for index, exam in enumerate(exams):
        if not exam.accession_number:
            outcome: ExamOutcome | ExclusionReason = ExclusionReason.NO_ACCESSION_NUMBER
        elif index in ambiguous:
            outcome = ExclusionReason.SHARED_ACCESSION_NUMBER
        elif index in matched:
            outcome = _resolve_outcome(cohort, matched[index])
        elif unlisted_are_normal:
            outcome = ExamOutcome(cancer=False)
        else:
            outcome = ExclusionReason.NO_OUTCOME
        _add_exam(cohort, exam, outcome, matched.get(index, []))
    return cohort


class _AccessionIndex:
    """Finds exams by a number that may have lost its leading zeros or its letter case."""

    def __init__(self, exams: list[ExamRow], outcome_accession_numbers: list[str]) -> None:
        self._numbers = [_try_restore_accession_number(exam.accession_number) for exam in exams]
        self._has_leading_zeros = any(
            number.startswith("0") and number.isdigit() for number in outcome_accession_numbers
        )
        self._indices = defaultdict(list)
        for index, number in enumerate(self._numbers):
            if number:
                self._indices[normalize_accession_number(number)].append(index)

    def find(self, number: str) -> list[int]:
        """Returns the indices of the matching exams. "123" and "0123" differ only if the outcomes have leading
        zeros.
        """
        candidates = self._indices.get(normalize_accession_number(number), []) if number else []
        if number.isdigit() and not self._has_leading_zeros:
            return candidates
        return [index for index in candidates if self._numbers[index] == number] or candidates


def _try_restore_accession_number(number: str) -> str:
    with suppress(ValueError):
        return restore_accession_number(number)
    return number


def _get_accession_number(parsed_row: ParsedRow[OutcomeRow]) -> str:
    return (
        parsed_row.row.accession_number
        if parsed_row.row
        else _try_restore_accession_number(parsed_row.cells.get("accession_number", ""))
    )


def _require_all_numbers(path: Path, parsed_rows: list[ParsedRow[OutcomeRow]]) -> None:
    """Raises CadnodeError for a rounded accession number, whose exam would be counted as cancer-free."""
    for parsed_row in parsed_rows:
        try:
            restore_accession_number(parsed_row.cells.get("accession_number", ""))
        except ValueError as error:
            raise CadnodeError(f"{path}, {parsed_row.location}: {parsed_row.error_message}") from error


def _record_row_issue(cohort: Cohort, parsed_row: ParsedRow[OutcomeRow], match_count: int) -> None:
    if parsed_row.row is None:
        cohort.row_issues[RowIssue.UNREADABLE].append(
            IssueRecord(_get_accession_number(parsed_row), f"{parsed_row.location}: {parsed_row.error_message}")
        )
    elif match_count != 1:
        issue = RowIssue.AMBIGUOUS if match_count else RowIssue.UNMATCHED
        cohort.row_issues[issue].append(
            IssueRecord(_get_accession_number(parsed_row), parsed_row.location, parsed_row.row.cancer)
        )
    elif parsed_row.row.list_warnings():
        detail = f"{parsed_row.location}: {' '.join(parsed_row.row.list_warnings())}"
        cohort.row_issues[RowIssue.PARTLY_USED].append(
            IssueRecord(_get_accession_number(parsed_row), detail, parsed_row.row.cancer)
        )


def _resolve_outcome(cohort: Cohort, parsed_rows: list[ParsedRow[OutcomeRow]]) -> ExamOutcome | ExclusionReason:
    rows = [parsed_row.row for parsed_row in parsed_rows if parsed_row.row]
    if len(rows) < len(parsed_rows):
        return ExclusionReason.UNREADABLE_OUTCOME
    outcome = merge_rows(rows)
    for index, (parsed_row, row) in enumerate(zip(parsed_rows, rows, strict=True)):
        if outcome is None:
            cohort.row_issues[RowIssue.CONTRADICTORY].append(
                IssueRecord(row.accession_number, parsed_row.location, row.cancer)
            )
        elif row in rows[:index]:
            cohort.row_issues[RowIssue.REPEATED].append(
                IssueRecord(row.accession_number, parsed_row.location, row.cancer)
            )
    return outcome or ExclusionReason.CONTRADICTORY_OUTCOME


def _add_exam(
    cohort: Cohort, exam: ExamRow, outcome: ExamOutcome | ExclusionReason, parsed_rows: list[ParsedRow[OutcomeRow]]
) -> None:
    if isinstance(outcome, ExamOutcome) and exam.score is not None:
        cohort.cases.append(ExamWithOutcome(exam, exam.score, outcome))
        if not parsed_rows:
            cohort.assumed_normal_count += 1
        return
    if isinstance(outcome, ExamOutcome):
        (cohort.unread_cancers if outcome.cancer else cohort.unread_cancer_free).append(exam)
    cancer = any(parsed_row.row and parsed_row.row.cancer for parsed_row in parsed_rows)
    if isinstance(outcome, ExamOutcome) or exam.score is None:
        cause = ExclusionReason.NOT_READ
        detail = exam.reason
    else:
        cause = outcome
        detail = "; ".join(parsed_row.location for parsed_row in parsed_rows)
    if not exam.accession_number:
        detail = f"study {exam.study_instance_uid} {detail}".strip()
    cohort.exclusions[cause].append(IssueRecord(exam.accession_number, detail, cancer))


def _summarize_issue(
    subject: str, cause: str, records: list[IssueRecord], with_identifiers: bool, max_name_count: int = 3
) -> str:
    if not with_identifiers:
        return f"{subject}: {len(records):,}. {cause}."
    names = [
        f"{record.accession_number} ({record.detail})" if record.detail else record.accession_number
        for record in records
    ]
    more = f", and {len(records) - max_name_count:,} more" if len(records) > max_name_count else ""
    return f"{subject}: {len(records):,}. {cause}: {', '.join(names[:max_name_count]).strip()}{more}."
