"""Writes the three tables as CSV, one exam at a time, so that any number of exams needs little memory."""

import codecs
import csv
import marshal
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from io import BufferedRandom
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from cadnode.results.tables.columns import COLUMNS, FEATURE_PREFIX, ExamStatus, Table
from cadnode.results.tables.rows import ExamRows, Row
from cadnode.spreadsheets.cells import escape_formula

_CHUNK_BYTES = 2**16
_LINE_ENDING = csv.excel.lineterminator

TableContent = tuple[Table, Iterator[bytes]]


def write_tables(exams: Iterable[ExamRows], output_directory: Path) -> Counter[ExamStatus]:
    """Write the tables to `output_directory`, and return the number of exams of each status.

    Earlier tables are replaced only after all three are complete.
    """
    counts = Counter[ExamStatus]()

    def count_statuses() -> Iterator[ExamRows]:
        for rows in exams:
            counts[rows.exam["status"]] += 1
            yield rows

    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".tables-") as staging_directory:
        for table, chunks in stream_tables(count_statuses(), output_directory):
            with Path(staging_directory, table).open("wb") as file:
                file.writelines(chunks)
        for table in Table:
            Path(staging_directory, table).replace(output_directory / table)
    return counts


def stream_tables(exams: Iterable[ExamRows], temporary_directory: Path) -> Iterator[TableContent]:
    """Yield each table with an iterator of its bytes, which must be exhausted before the next table is requested.

    exams.csv is streamed. The other two are buffered in anonymous files in `temporary_directory`, since the columns of
    lesions.csv depend on the features of every finding.
    """
    encoder = _CsvEncoder()
    with (
        tempfile.TemporaryFile(dir=temporary_directory) as breasts,
        tempfile.TemporaryFile(dir=temporary_directory) as lesions,
    ):
        features: dict[str, float] = {}  # its keys, in the order in which they are first seen

        def iter_exam_lines() -> Iterator[str]:
            for rows in exams:
                for row in rows.breasts:
                    encoder.buffer_row(_format_cells(row, Table.BREASTS), breasts)
                for row in rows.lesions:
                    values = row.get("features") or {}
                    features.update(values)
                    encoder.buffer_row([*_format_cells(row, Table.LESIONS), *map(values.get, features)], lesions)
                yield encoder.format_row(_format_cells(rows.exam, Table.EXAMS))

        yield Table.EXAMS, encoder.encode_table(COLUMNS[Table.EXAMS], iter_exam_lines())
        yield Table.BREASTS, encoder.encode_buffered_table(COLUMNS[Table.BREASTS], breasts)
        columns = [*COLUMNS[Table.LESIONS], *(FEATURE_PREFIX + name for name in features)]
        yield Table.LESIONS, encoder.encode_buffered_table(columns, lesions)


class _CsvEncoder:
    """Formats each row once, with one csv writer, since creating a writer costs more than writing a row."""

    def __init__(self) -> None:
        self._writer = csv.writer(SimpleNamespace(write=str))  # writerow returns what `write` returns

    def format_row(self, cells: Sequence[object]) -> str:
        """Return a line without its line ending."""
        return self._writer.writerow(cells).removesuffix(_LINE_ENDING)

    def buffer_row(self, cells: Sequence[object], file: BufferedRandom) -> None:
        marshal.dump((self.format_row(cells), len(cells)), file)

    def encode_buffered_table(self, columns: Sequence[str], file: BufferedRandom) -> Iterator[bytes]:
        """Yield the table whose rows `buffer_row` wrote to `file`, with short rows padded."""

        def iter_lines() -> Iterator[str]:
            file.seek(0)
            while file.peek(1):
                line, cell_count = marshal.load(file)
                yield line + "," * (len(columns) - cell_count)

        return self.encode_table(columns, iter_lines())

    def encode_table(self, columns: Sequence[str], lines: Iterable[str]) -> Iterator[bytes]:
        """Yield a table in chunks. The byte order mark tells Excel that it is UTF-8."""
        yield codecs.BOM_UTF8
        chunk = bytearray()
        for line in chain([self.format_row(columns)], lines):
            chunk += (line + _LINE_ENDING).encode(errors="backslashreplace")  # a file name may hold undecodable bytes
            if len(chunk) > _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)


def _format_cells(row: Row, table: Table) -> list[object]:
    values = map(row.get, COLUMNS[table])
    return [_format_cell(value) if isinstance(value, (str, bool)) else value for value in values]


@lru_cache(maxsize=1024)  # most cells repeat in each row of an exam
def _format_cell(value: str | bool) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return escape_formula(value)
