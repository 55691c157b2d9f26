"""Writes audit records as CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from io import StringIO
from zoneinfo import ZoneInfo

from cadnode.admin.audit.patients import AuditedExam
from cadnode.admin.audit.query import Row
from cadnode.admin.audit.records import AuditRecord
from cadnode.spreadsheets.cells import escape_formula
from cadnode.store.audit import COLUMNS

PATIENT_COLUMNS = ("patient_id", "patient_name", "accession_number", "study_date", "other_patient_ids")
_CHUNK_CHARACTERS = 1 << 16


class ExportFormat(StrEnum):
    """The file formats of an export."""

    CSV = "csv"
    JSONL = "jsonl"


def build_export_row(record: AuditRecord, zone: ZoneInfo, include_patients: bool = True) -> Row:
    """Returns the stored columns of `record`, its local time and description, and optionally its patients."""
    local_time = datetime.fromisoformat(record.row["time"]).astimezone(zone)
    row = record.row | {"local_time": local_time.isoformat(" ", "seconds"), "description": record.description}
    if include_patients:
        row |= _get_patient_fields(record.exams)
    return row


def generate_export(
    records: Iterator[AuditRecord], export_format: ExportFormat, zone: ZoneInfo, include_patients: bool = True
) -> Iterator[str]:
    """Yields `records` as text in `export_format`, in chunks."""
    columns = [*COLUMNS, "local_time", "description"]
    if include_patients:
        columns += PATIENT_COLUMNS
    buffer = StringIO()
    writer = csv.writer(buffer)
    if export_format is ExportFormat.CSV:
        writer.writerow(columns)
    for record in records:
        row = build_export_row(record, zone, include_patients)
        if export_format is ExportFormat.CSV:
            row["detail"] = json.dumps(row["detail"])
            writer.writerow([row[name] and escape_formula(row[name]) for name in columns])
        else:
            buffer.write(json.dumps(row) + "\n")
        if buffer.tell() > _CHUNK_CHARACTERS:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _get_patient_fields(exams: list[AuditedExam]) -> dict[str, str | None]:
    if not exams:
        return dict.fromkeys(PATIENT_COLUMNS)
    return {
        "patient_id": _join_unique([exam.patient_id for exam in exams]),
        "patient_name": _join_unique([exam.patient_name for exam in exams]),
        "accession_number": _join_unique([exam.accession_number for exam in exams]),
        "study_date": _join_unique([exam.study_date for exam in exams]),
        "other_patient_ids": _join_unique([patient_id for exam in exams for patient_id in exam.other_patient_ids]),
    }


def _join_unique(texts: list[str]) -> str | None:
    """Joins the distinct non-empty `texts`, since one listing event may cover several exams."""
    return "; ".join(dict.fromkeys(filter(None, texts))) or None
