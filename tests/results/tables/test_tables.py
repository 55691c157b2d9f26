"""The three tables, as `analyze` writes them."""

import json
import tracemalloc
from dataclasses import replace

import pandas
import pytest

from cadnode.options import Viewer
from cadnode.results.analyze_output import write_directory_tables, write_study_directory
from cadnode.results.tables.columns import COLUMNS, Table
from cadnode.results.tables.rows import ExamRows
from cadnode.results.tables.writing import write_tables
from tests.support.images import make_small_mammogram
from tests.support.revisions import (
    COARSE,
    COMPANION,
    FAILED,
    MARKED,
    NORMAL,
    OTHER_PATIENT,
    REJECTED,
    TOO_COARSE,
    add_unusable_file,
    read_table,
)

pytestmark = pytest.mark.filterwarnings("ignore")

EXAM = {
    "AccessionNumber": "000123",
    "StudyDate": "20260301",
    "PatientBirthDate": "19660302",
    "StationName": "ROOM 1",
    "Manufacturer": "Maker, Inc.",
}
OUTCOME = ("status", "score", "birads", "marks", "images_read", "images_not_read")


@pytest.fixture
def table_factory(tmp_path):
    """Writes revisions and their tables, and returns the rows of exams, breasts and lesions."""

    def write(*revisions):
        for revision in revisions:
            write_study_directory(revision, tmp_path / "out", {}, [], Viewer.STANDARD)
        write_directory_tables(tmp_path / "out")
        return [read_table(tmp_path / "out", name) for name in Table]

    return write


def get_cells(row, *columns):
    return tuple(row[column] for column in columns)


def test_an_exam_its_breasts_and_every_candidate_have_rows(revision_factory, table_factory):
    left = make_small_mammogram(**EXAM)
    revision = revision_factory(
        (left, MARKED),
        (make_small_mammogram("R", **EXAM), NORMAL),
        (make_small_mammogram(**EXAM), COMPANION),
        (make_small_mammogram(**EXAM), REJECTED),
    )
    [exam], breasts, lesions = table_factory(revision)
    assert get_cells(exam, "accession_number", "patient_id", "study_date", "age") == (
        "000123",
        "PHANTOM",
        "2026-03-01",
        "59",
    )
    assert get_cells(exam, "unit", "make", "acquisition", "reason") == ("ROOM 1", "Maker, Inc.", "digital", "")
    assert get_cells(exam, *OUTCOME) == ("complete", "0.8", "4", "1", "2", "0")
    assert [get_cells(row, "side", *OUTCOME[:4]) for row in breasts] == [
        ("R", "complete", "0.1", "1", "0"),
        ("L", "complete", "0.8", "4", "1"),
    ]
    assert [get_cells(row, "side", "score", "shown") for row in lesions] == [
        ("L", "0.9", "true"),
        ("L", "0.3", "false"),
        ("L", "0.01", "false"),
        ("R", "0.01", "false"),
    ]
    assert get_cells(lesions[0], "name", "box_left", "box_bottom") == ("Mass 1 (L CC)", "15", "10")
    assert lesions[0]["source_file"] == breasts[1]["source_file"] == str(revision.headers[left.SOPInstanceUID].path)
    assert [get_cells(row, "feature_contrast", "feature_size", "feature_spread") for row in lesions[:3]] == [
        ("0.123456789", "-2.0", ""),
        ("", "", ""),
        ("", "1.0", "3.0"),
    ]


@pytest.mark.parametrize(
    ("left", "expected_exam", "expected_left", "reason"),
    [
        (FAILED, ("incomplete", "", "", "0", "1", "1"), ("not_read", "", "", "", "0", "1"), FAILED["reason"]),
        (COARSE, ("incomplete", "", "", "0", "2", "0"), ("incomplete", "", "", "0", "1", "0"), TOO_COARSE),
    ],
    ids=["an image", "a search"],
)
def test_gap_in_one_breast_leaves_the_other_complete(
    revision_factory, table_factory, left, expected_exam, expected_left, reason
):
    [exam], [right_row, left_row], _ = table_factory(
        revision_factory((make_small_mammogram("R"), NORMAL), (make_small_mammogram(), left))
    )
    assert get_cells(exam, *OUTCOME) == expected_exam
    assert get_cells(left_row, *OUTCOME) == expected_left
    assert exam["max_image_score"] == "0.1"
    assert get_cells(right_row, "status", "birads", "reason") == ("complete", "1", "")
    assert exam["reason"] == left_row["reason"]
    assert exam["reason"].endswith(reason)


def test_gap_of_unknown_side_leaves_both_breasts_incomplete(revision_factory, table_factory):
    unusable = add_unusable_file(revision_factory((make_small_mammogram("R", study="1.1"), NORMAL)))
    sideless = revision_factory(
        (make_small_mammogram("R", study="1.2"), NORMAL),
        (make_small_mammogram(study="1.2", ImageLaterality=None), FAILED),
    )
    _, breasts, _ = table_factory(unusable, sideless)
    assert [get_cells(row, "side", "status", "birads") for row in breasts] == [
        ("R", "incomplete", ""),
        ("R", "incomplete", ""),
        ("", "not_read", ""),
    ]


@pytest.mark.parametrize(("outcome", "reason"), [(FAILED, "cut short"), (REJECTED, "WITHDRAWN")])
def test_an_exam_that_was_not_read_has_no_score(revision_factory, table_factory, outcome, reason):
    [exam], _, lesions = table_factory(revision_factory((make_small_mammogram(), outcome)))
    assert get_cells(exam, *OUTCOME[:4]) == ("not_read", "", "", "")
    assert reason in exam["reason"]
    assert lesions == []


def test_other_patient_has_a_separate_row_without_results(revision_factory, table_factory):
    other_patient_image = make_small_mammogram("R", PatientID="STRANGER", AccessionNumber="B")
    exams, breasts, lesions = table_factory(
        revision_factory((other_patient_image, OTHER_PATIENT), (make_small_mammogram(AccessionNumber="A"), MARKED))
    )
    assert [get_cells(row, "accession_number", "patient_id", "status", "score") for row in exams] == [
        ("A", "PHANTOM", "incomplete", ""),
        ("B", "STRANGER", "not_reported", ""),
    ]
    assert {row["patient_id"] for row in breasts + lesions} == {"PHANTOM"}


@pytest.mark.parametrize(
    ("attributes", "age"),
    [
        ({"PatientAge": "061Y"}, "61"),
        ({"PatientAge": "000Y", "PatientBirthDate": "19660301"}, "60"),
        ({"PatientAge": "018M", "PatientBirthDate": None}, ""),
        ({"PatientBirthDate": "19000101"}, ""),
    ],
)
def test_age_comes_from_patient_age_or_birth_date_or_is_empty(revision_factory, table_factory, attributes, age):
    [exam], _, _ = table_factory(revision_factory((make_small_mammogram(**EXAM | attributes), NORMAL)))
    assert exam["age"] == age


def test_pandas_reads_the_tables_and_formulas_are_escaped(revision_factory, table_factory, tmp_path):
    source = make_small_mammogram(
        SpecificCharacterSet="ISO_IR 192", PatientID="=1+1", StationName='Süd, "2"\nB', AccessionNumber="A\0B"
    )
    revision = revision_factory((source, MARKED))
    header = revision.headers[source.SOPInstanceUID]
    table_factory(replace(revision, headers={source.SOPInstanceUID: replace(header, path=tmp_path / "\udcff.dcm")}))
    for name in Table:
        frame = pandas.read_csv(tmp_path / "out" / name)
        assert tuple(frame.columns[: len(COLUMNS[name])]) == COLUMNS[name]
        assert get_cells(frame.iloc[0], "patient_id", "unit", "accession_number") == ("'=1+1", 'Süd, "2"\nB', "AB")
        assert frame["score"].dtype == float
    assert frame["shown"].dtype == bool


def test_tables_include_earlier_runs_and_mark_corrupt_results_not_reported(revision_factory, table_factory, tmp_path):
    table_factory(
        revision_factory((make_small_mammogram(study="1.1"), MARKED)),
        revision_factory((make_small_mammogram(study="1.2"), MARKED)),
    )
    (tmp_path / "out" / "1.2" / "findings.json").write_text(json.dumps({"images": []})[:5])
    exams, _, _ = table_factory(
        revision_factory((make_small_mammogram(study="1.3"), NORMAL)),
        revision_factory((make_small_mammogram(study="1.1"), NORMAL)),
    )
    assert [get_cells(row, "study_instance_uid", "status", "score") for row in exams] == [
        ("1.1", "complete", "0.1"),
        ("1.2", "not_reported", ""),
        ("1.3", "complete", "0.1"),
    ]


def test_an_export_that_fails_leaves_the_earlier_tables(tmp_path):
    def iter_failing_rows():
        yield ExamRows({"status": "complete"}, [], [])
        raise OSError

    write_tables([], tmp_path)
    with pytest.raises(OSError):
        write_tables(iter_failing_rows(), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(Table)
    assert read_table(tmp_path, Table.EXAMS) == []


def test_memory_does_not_grow_with_the_number_of_exams(tmp_path):
    row = {"status": "complete", "source_file": "x" * 20_000}
    tracemalloc.start()
    write_tables((ExamRows(row, [row], [row]) for _ in range(300)), tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / Table.LESIONS).stat().st_size / 3
