"""The exported tables of a node, for the current release's data and for that of earlier releases."""

import json
import shutil
import tarfile
import zipfile
from datetime import date
from io import BytesIO

import pytest
from sqlalchemy import select

from cadnode.export.results import export_tables, stream_results_archive
from cadnode.results.tables.columns import Table
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.audit import AuditEvent
from tests.support.images import make_small_mammogram, make_small_views, set_pixels, truncate_pixel_data
from tests.support.in_process_node import InProcessNode
from tests.support.peers import ROOT
from tests.support.revisions import read_table


def open_stored_node(directory, release):
    with tarfile.open(ROOT / "tests" / "stored" / f"data-{release}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    database = Database(directory / "var")
    database.migrate()
    return database, DataDirectory(directory / "var")


def test_export_of_release_0_1_0_data_reports_a_search_for_masses_only(tmp_path):
    counts = export_tables(*open_stored_node(tmp_path, "0.1.0"), tmp_path, "ada", None, None)
    assert counts == {"incomplete": 1, "not_reported": 1}
    reported, waiting = read_table(tmp_path, Table.EXAMS)
    assert (reported["patient_id"], reported["max_image_score"], reported["birads"]) == ("PHANTOM", "0.5825", "4")
    assert "not fully searched for distortions or calcification clusters" in reported["reason"]
    assert (tmp_path / "var" / reported["source_file"]).exists()
    assert (waiting["score"], waiting["reason"]) == ("", "It has images that wait to be read or reported.")
    assert read_table(tmp_path, Table.LESIONS)[0]["score"] == "0.885771"


def test_the_archive_holds_the_same_tables_and_each_export_is_audited(tmp_path):
    database, data_directory = open_stored_node(tmp_path, "0.1.0")
    export_tables(database, data_directory, tmp_path, "ada", None, None)
    with zipfile.ZipFile(BytesIO(b"".join(stream_results_archive(database, data_directory, "bo")))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            name: (tmp_path / name).read_bytes() for name in Table
        }
    next(stream_results_archive(database, data_directory, "cut off", since=date(2026, 1, 1)))
    with database.read() as session:
        events = session.scalars(select(AuditEvent).filter_by(event="exported").order_by(AuditEvent.id)).all()
    assert [event.user_name for event in events] == ["ada", "bo", "cut off"]
    assert json.loads(events[-1].detail) == {"what": "results", "since": "2026-01-01"}


def test_export_of_release_0_2_0_data_has_the_reported_scores(tmp_path):
    database, data_directory = open_stored_node(tmp_path, "0.2.0")
    export_tables(database, data_directory, tmp_path, "ada", None, None)
    exams = {row["study_instance_uid"]: row for row in read_table(tmp_path, Table.EXAMS)}
    lesions = read_table(tmp_path, Table.LESIONS)
    for uid in ("2.1", "2.2", "2.6"):
        stored = json.loads((data_directory.get_results_directory(uid, 1) / "findings.json").read_text())
        assert float(exams.pop(uid)["max_image_score"]) == stored["score"]
        scores = [finding["score"] for image in stored["images"] for finding in image["findings"]]
        assert [float(row["score"]) for row in lesions if row["study_instance_uid"] == uid] == scores
    assert {(row["status"], row["score"]) for row in exams.values()} == {("not_reported", "")}


def test_report_of_release_0_3_0_is_exported_from_its_file_and_says_if_that_is_lost(tmp_path):
    database, data_directory = open_stored_node(tmp_path, "0.3.0")
    shutil.rmtree(data_directory.get_results_directory("3.4", 1))
    export_tables(database, data_directory, tmp_path, "ada", None, None)
    exams = {row["study_instance_uid"]: row for row in read_table(tmp_path, Table.EXAMS)}
    assert (exams["3.2"]["patient_id"], exams["3.2"]["score"]) == ("RIGHT", "0.472638")
    assert (exams["3.4"]["status"], "lost" in exams["3.4"]["reason"]) == ("not_reported", True)


@pytest.fixture
def node(database, tmp_path):
    return InProcessNode(database, tmp_path)


def export_exam_cells(node, *columns, since=None, until=None):
    output_directory = node.data_directory.root / "tables"
    export_tables(node.database, node.data_directory, output_directory, "ada", since, until)
    return [tuple(row[column] for column in columns) for row in read_table(output_directory, Table.EXAMS)]


def test_every_study_has_a_row_in_any_state(node):
    node.restart(receiver={"max_study_age_days": 30})
    node.send(*make_small_views("1.1"))
    node.send(make_small_mammogram(study="1.2"), truncate_pixel_data(make_small_mammogram("R", study="1.2")))
    node.send(truncate_pixel_data(make_small_mammogram(study="1.3")))
    node.send(make_small_mammogram(study="1.4", StudyDate="20010101"))
    node.send(make_small_mammogram(study="1.5"))
    shutil.rmtree(node.data_directory.get_results_directory("1.5", 1))  # the database has the result
    node.send(make_small_mammogram(study="1.6"))
    node.receive(make_small_mammogram("R", study="1.6"), make_small_mammogram(study="1.7"))
    statuses = ["complete", "incomplete", "not_read", "not_reported", "complete", "incomplete", "not_reported"]
    causes = ["", "cut short", "cut short", "max_study_age_days", "", "wait", "wait"]
    for row, status, cause in zip(
        export_exam_cells(node, "status", "reason", "score", "unit"), statuses, causes, strict=True
    ):
        assert row[0] == status
        assert cause in row[1]
        assert bool(row[2]) == (status == "complete")
        assert row[3] == "UNIT"
    assert export_exam_cells(node, "study_instance_uid", since=date(2001, 1, 1), until=date(2001, 1, 1)) == [("1.4",)]


def test_rows_name_the_patient_of_the_latest_report(node):
    columns = ("patient_id", "accession_number", "status", "revision")
    views = make_small_views(PatientID="WRONG", AccessionNumber="1")
    node.send(*views)
    for view in views:
        view.update({"PatientID": "RIGHT", "AccessionNumber": "2"})
    node.receive(*views)
    assert export_exam_cells(node, *columns) == [("WRONG", "1", "incomplete", "1")]
    node.run_pending_jobs()
    assert export_exam_cells(node, *columns) == [("RIGHT", "2", "complete", "2")]

    other_patient_image = make_small_mammogram(PatientID="STRANGER", AccessionNumber="3")
    node.send(set_pixels(other_patient_image, other_patient_image.pixel_array // 2))
    assert export_exam_cells(node, *columns) == [
        ("RIGHT", "2", "incomplete", "3"),
        ("STRANGER", "3", "not_reported", ""),
    ]


def test_exam_columns_come_from_the_image_header(node):
    attributes = {"StudyDate": "20260101", "StationName": "Saal Ü", "Manufacturer": "ACME", "DetectorType": "FILM"}
    attributes |= {"ManufacturerModelName": "M1", "SpecificCharacterSet": "ISO_IR 192"}
    node.receive(make_small_mammogram(study="1.1", PatientAge="051Y", AccessionNumber="A1", **attributes))
    node.receive(make_small_mammogram(study="1.2", PatientAge=None, PatientBirthDate="19600102", **attributes))
    assert export_exam_cells(node, "age") == [("51",), ("65",)]
    first, _ = export_exam_cells(node, "accession_number", "study_date", "unit", "make", "unit_model", "acquisition")
    assert first == ("A1", "2026-01-01", "Saal Ü", "ACME", "M1", "film")
