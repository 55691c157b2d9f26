"""A CSV file or an XLSX workbook as rows of text."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from cadnode.errors import CadnodeError

MAX_HEADER_ROW_COUNT = 50  # leading rows that are searched for the header
_DELIMITERS = ",;\t|"
_ZIP_MAGIC = b"PK\x03\x04"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # an .xls workbook, or any workbook with a password
_MAX_SIGNIFICANT_DIGITS = 15  # the precision of a spreadsheet's numbers


@dataclass(frozen=True)
class Sheet:
    """A CSV file, or one sheet of a workbook."""

    rows: Iterator[tuple[int, list[str]]]  # (1-based row number, cells)
    row_prefix: str  # precedes the row number in messages
    is_workbook: bool


@contextmanager
def open_sheets(path: Path, count_known_columns: Callable[[list[str]], int]) -> Iterator[list[Sheet]]:
    """Opens `path` as CSV or XLSX, by content. The CSV delimiter is the one that maximizes `count_known_columns`."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
            file.seek(0)
            if magic == _OLE_MAGIC:
                raise CadnodeError(f"{path} is an .xls workbook, or has a password. Save it as plain XLSX or CSV.")
            if magic == _ZIP_MAGIC:
                yield _open_workbook_sheets(path, file)
                return
            # The encoding follows the byte-order mark. Undecodable bytes become backslash escapes.
            with io.TextIOWrapper(file, json.detect_encoding(magic), "backslashreplace", newline="") as text:
                yield [_open_csv_sheet(path, text, count_known_columns)]
    except OSError as error:
        raise CadnodeError(f"{path}: {error.strerror}.") from error
    except csv.Error as error:
        raise CadnodeError(f"{path} is neither a CSV file nor an XLSX workbook: {error}.") from error
    except (BadZipFile, ParseError) as error:
        raise CadnodeError(f"{path} is a damaged workbook: {error}.") from error


def _open_csv_sheet(path: Path, text: io.TextIOWrapper, count_known_columns: Callable[[list[str]], int]) -> Sheet:
    first_lines = list(islice(text, MAX_HEADER_ROW_COUNT))
    text.seek(0)

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(first_lines, delimiter=delimiter, skipinitialspace=True)
        return max(((count_known_columns(row), len(row)) for row in rows), default=(0, 0))

    delimiter = max(_DELIMITERS, key=score_delimiter)
    return Sheet(_iter_csv_rows(path, text, delimiter), "line", is_workbook=False)


def _iter_csv_rows(path: Path, text: io.TextIOWrapper, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, a stray quotation mark would merge all later rows into one cell.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    row_number = 1
    try:
        for cells in reader:
            yield row_number, cells
            row_number = reader.line_num + 1
    except csv.Error as error:
        raise CadnodeError(f"{path}, line {row_number}: {error}. Look for a stray quotation mark.") from error


def _open_workbook_sheets(path: Path, file: io.BufferedReader) -> list[Sheet]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which hold no values
            workbook = load_workbook(file, read_only=True, data_only=True)
    except (KeyError, OSError) as error:
        raise CadnodeError(f"{path} is not an XLSX workbook. Save it as XLSX or CSV.") from error
    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    return [Sheet(_iter_workbook_rows(sheet), f"sheet {sheet.title}, row", is_workbook=True) for sheet in visible]


def _iter_workbook_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs write dimensions that omit rows
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        yield row_number, [_format_cell(cell) for cell in cells]


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type != "n" or not float(value).is_integer():
        return str(value)
    digits = str(int(value))
    if digits[_MAX_SIGNIFICANT_DIGITS:] and not digits[_MAX_SIGNIFICANT_DIGITS:].strip("0"):
        return f"{value:.{_MAX_SIGNIFICANT_DIGITS - 1}E}"  # signals lost digits
    if re.fullmatch("0+", cell.number_format):  # shown with leading zeros
        return digits.zfill(len(cell.number_format))
    return digits
