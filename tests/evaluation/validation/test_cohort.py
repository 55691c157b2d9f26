import pytest

from cadnode.errors import CadnodeError
from cadnode.evaluation.validation.cohort import ExclusionReason, RowIssue, join_outcomes
from cadnode.evaluation.validation.outcomes import ExamOutcome
from cadnode.evaluation.validation.result_tables import ExamRow


@pytest.fixture
def join(tmp_path):
    def join(numbers, rows, unread=(), **options):
        exams = [
            ExamRow(accession_number=number, study_instance_uid=f"1.{i}", score=None if number in unread else 0.5)
            for i, number in enumerate(numbers)
        ]
        (tmp_path / "outcomes.csv").write_text("\n".join(["accession,cancer,side,recalled", *rows]))
        return join_outcomes(exams, tmp_path / "outcomes.csv", **options)

    return join


def get_outcomes(cohort):
    return {case.exam.accession_number: case.outcome for case in cohort.cases}


def get_accession_numbers(causes):
    return {cause: [record.accession_number for record in records] for cause, records in causes.items()}


def test_every_exam_and_row_is_used_or_reported(join):
    cohort = join(
        ["ok", "unread", "", "duplicate", "duplicate", "unlisted", "garbled", "conflicting", "twice", "vague"],
        [
            "ok,yes,left,no",
            "unread,yes",
            "duplicate,no",
            "garbled,pending",
            "conflicting,yes,L",
            "conflicting,no",
            "twice,no",
            "twice,0",
            "vague,yes,upper,perhaps",
            "unknown,yes",
            "Total",
        ],
        unread=["unread"],
    )
    assert get_outcomes(cohort) == {
        "ok": ExamOutcome(True, frozenset("L"), False),
        "twice": ExamOutcome(False),
        "vague": ExamOutcome(True),
    }
    assert get_accession_numbers(cohort.exclusions) == {
        ExclusionReason.NOT_READ: ["unread"],
        ExclusionReason.NO_ACCESSION_NUMBER: [""],
        ExclusionReason.SHARED_ACCESSION_NUMBER: ["duplicate", "duplicate"],
        ExclusionReason.NO_OUTCOME: ["unlisted"],
        ExclusionReason.UNREADABLE_OUTCOME: ["garbled"],
        ExclusionReason.CONTRADICTORY_OUTCOME: ["conflicting"],
    }
    assert get_accession_numbers(cohort.row_issues) == {
        RowIssue.AMBIGUOUS: ["duplicate"],
        RowIssue.UNREADABLE: ["garbled", "Total"],
        RowIssue.CONTRADICTORY: ["conflicting", "conflicting"],
        RowIssue.REPEATED: ["twice"],
        RowIssue.PARTLY_USED: ["vague"],
        RowIssue.UNMATCHED: ["unknown"],
    }
    assert "No exam has its accession number: unknown (line 11)" in " ".join(cohort.describe_issues())


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        (["a,yes,L,yes", "a,no,R,no"], ExamOutcome(True, frozenset("L"), True)),
        (["a,yes,L", "a,yes,right"], ExamOutcome(True, frozenset("LR"))),
        (["a,Malignant,Bilateral"], ExamOutcome(True, frozenset("LR"))),
        (["a,benign,L"], ExamOutcome(False)),
        (["a,yes,both", "a,no,R"], None),
        (["a,no,,yes", "a,no,,no"], None),
    ],
)
def test_rows_merge_across_sides_and_must_agree_within_a_side(join, rows, outcome):
    assert get_outcomes(join(["a"], rows)).get("a") == outcome


def test_numbers_match_despite_lost_zeros_and_letter_case(join):
    cohort = join(["00123", "AB7", "45", "017000"], ["123.0,yes", "ab7,no", "0045,no", "17.000,no"])
    assert list(get_outcomes(cohort)) == ["00123", "AB7", "45", "017000"]


def test_numbers_that_differ_only_in_zeros_match_only_if_the_file_kept_its_zeros(join):
    with_zeros = join(["0123", "123"], ["0123,yes", "123,no"])
    assert get_outcomes(with_zeros) == {"0123": ExamOutcome(True), "123": ExamOutcome(False)}
    without_zeros = join(["0123", "123"], ["123,yes"], unlisted_are_normal=True)
    assert get_accession_numbers(without_zeros.exclusions) == {ExclusionReason.SHARED_ACCESSION_NUMBER: ["0123", "123"]}


def test_cancer_only_outcomes_require_unlisted_are_normal(join):
    numbers = ["a", "b", "c"]
    rows = ["a,yes", "b,?"]
    with pytest.raises(CadnodeError, match="--unlisted-are-normal"):
        join(numbers, rows).require_both_outcomes()
    cohort = join(numbers, rows, unlisted_are_normal=True)
    assert get_outcomes(cohort) == {"a": ExamOutcome(True), "c": ExamOutcome(False)}
    assert cohort.assumed_normal_count == 1


def test_unlisted_are_normal_rejects_rounded_accession_number(join):
    with pytest.raises(CadnodeError, match=r"line 2: .* rounded"):
        join(["123456789012"], ["1.23457E+11,yes"], unlisted_are_normal=True)
