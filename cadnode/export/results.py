"""Exports the latest results of a node's studies as tables, to a directory or as a zip archive. Both are audited."""

import zipfile
from collections import Counter
from collections.abc import Iterator
from datetime import date
from io import RawIOBase
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Text, cast, select

from cadnode.export.exams import iter_stored_exams
from cadnode.results.findings_json import build_findings_content
from cadnode.results.revision import Revision
from cadnode.results.stored_result import parse_result
from cadnode.results.tables.columns import ExamStatus
from cadnode.results.tables.exam import ExamMetadata
from cadnode.results.tables.rows import ExamRows, build_exam_rows, load_exam_rows
from cadnode.results.tables.writing import stream_tables, write_tables
from cadnode.store import audit
from cadnode.store.audit import Event
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.studies import Report, Study

_BATCH_SIZE = 50  # a result takes about 80 kB


def export_tables(
    database: Database,
    data_directory: DataDirectory,
    output_directory: Path,
    user: str,
    since: date | None,
    until: date | None,
) -> Counter[ExamStatus]:
    """Write the tables to `output_directory`, and return the number of exams of each status."""
    output_directory.mkdir(parents=True, exist_ok=True)
    return write_tables(_audit_and_iter_rows(database, data_directory, user, since, until), output_directory)


def stream_results_archive(
    database: Database, data_directory: DataDirectory, user: str, since: date | None = None, until: date | None = None
) -> Iterator[bytes]:
    """Yield a zip archive of the tables in chunks, as it is generated."""
    rows = _audit_and_iter_rows(database, data_directory, user, since, until)
    buffer = _StreamBuffer()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for table, chunks in stream_tables(rows, data_directory.root):
            with archive.open(table.value, "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield buffer.drain()
    yield buffer.drain()


def _audit_and_iter_rows(
    database: Database, data_directory: DataDirectory, user: str, since: date | None, until: date | None
) -> Iterator[ExamRows]:
    """Record the audit event before the first row, so that an interrupted export is logged too."""
    with database.write() as session:
        days: dict[str, Any] = {"since": since and since.isoformat(), "until": until and until.isoformat()}
        audit.record(session, Event.EXPORTED, user=user, what="results", **days)
    return _iter_rows(database, data_directory, iter_stored_exams(database, data_directory, since, until))


def _iter_rows(database: Database, data_directory: DataDirectory, exams: Iterator[ExamMetadata]) -> Iterator[ExamRows]:
    """Take each exam's stored result, or the findings.json of a report that a release up to 0.3.0 made."""
    while batch := list(islice(exams, _BATCH_SIZE)):
        results = _select_results(database, batch)
        for exam in batch:
            key = exam.study_instance_uid, exam.revision or 0
            if result := results.get(key):
                yield build_exam_rows(exam, build_findings_content(Revision(parse_result(result), headers={})))
            else:
                yield load_exam_rows(exam, data_directory.get_results_directory(*key))


def _select_results(database: Database, exams: list[ExamMetadata]) -> dict[tuple[str, int], str | None]:
    """Return the results of `exams` as JSON text, by Study Instance UID and revision."""
    query = select(Study.uid, Report.revision, cast(Report.result, Text)).join_from(Study, Report)
    query = query.where(
        Study.uid.in_({exam.study_instance_uid for exam in exams}),
        Report.revision.in_({exam.revision for exam in exams if exam.revision}),
    )
    with database.read() as session:
        return {(uid, revision): result for uid, revision, result in session.execute(query)}


class _StreamBuffer(RawIOBase):
    """Buffers writes until `drain`. It is not seekable, so zipfile writes sequentially."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def write(self, data: Any) -> int:
        self._buffer += data
        return len(data)

    def drain(self) -> bytes:
        content = bytes(self._buffer)
        self._buffer.clear()
        return content
