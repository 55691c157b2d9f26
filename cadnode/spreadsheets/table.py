"""Finds a table's header, and validates each row under it against a pydantic model.

A field's name is its column's name, and its `AliasChoices` are other names for it. Letter case, spaces, punctuation
and remarks in brackets are ignored in a name. Other columns are ignored.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import AliasChoices, BaseModel, ValidationError

from cadnode.errors import CadnodeError
from cadnode.spreadsheets.cells import clean_cell, has_decimal_comma
from cadnode.spreadsheets.sheets import MAX_HEADER_ROW_COUNT, Sheet, open_sheets

Row = TypeVar("Row", bound=BaseModel)

_MAX_QUOTED_LENGTH = 40


class MissingHeaderError(CadnodeError):
    """No header row has all the required columns."""


@dataclass(frozen=True, slots=True)
class ParsedRow(Generic[Row]):
    """A table row: the validated `row`, or None and an `error_message`."""

    location: str  # such as "line 7"
    cells: dict[str, str]  # by field, without the empty ones
    row: Row | None
    error_message: str = ""


def read_table(path: Path, model: type[Row]) -> list[Row]:
    """Returns every row of `path` as a `model`. Raises CadnodeError at the first invalid or truncated row."""
    rows = []
    for parsed_row in parse_rows(path, model, allow_short_rows=False):
        if parsed_row.row is None:
            raise CadnodeError(f"{path}, {parsed_row.location}: {parsed_row.error_message}")
        rows.append(parsed_row.row)
    return rows


def parse_rows(path: Path, model: type[Row], allow_short_rows: bool = True) -> Iterator[ParsedRow[Row]]:
    """Yields every non-empty row, valid or not, of each sheet in `path` that has the required columns of `model`."""
    columns = _ColumnMatcher(model)
    required = [name for name, field in model.model_fields.items() if field.is_required()]
    missing = required
    has_table = False
    with open_sheets(path, columns.count_fields) as sheets:
        for sheet in sheets:
            leading_rows = list(islice(sheet.rows, MAX_HEADER_ROW_COUNT))
            row_number, header = max(leading_rows, key=lambda row: columns.count_fields(row[1]), default=(0, []))
            absent = [name for name in required if name not in columns.match_fields(header)]
            missing = min(missing, absent, key=len)
            if not absent:
                has_table = True
                first_rows = [row for row in leading_rows if row[0] > row_number]
                has_decimal_commas = any(has_decimal_comma(cell) for _, cells in first_rows for cell in cells)
                parser = _SheetParser(
                    model, sheet, header, columns.find_indices(path, header), allow_short_rows, has_decimal_commas
                )
                yield from parser.parse_rows(chain(first_rows, sheet.rows))
    if not has_table:
        raise MissingHeaderError(f"{path}: a row near the top must name the columns. Missing: {', '.join(missing)}.")


def _normalize_column_name(name: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name[:200].casefold())


class _ColumnMatcher:
    """Matches header cells to the names and aliases of a model's fields."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._keys: dict[str, list[str]] = {}  # by field, in order of preference
        for name, field in model.model_fields.items():
            aliases = field.validation_alias.choices if isinstance(field.validation_alias, AliasChoices) else []
            self._keys[name] = [_normalize_column_name(str(alias)) for alias in (name, *aliases)]

    def match_fields(self, cells: list[str]) -> list[str]:
        present = set(map(_normalize_column_name, cells))
        return [name for name, keys in self._keys.items() if present.intersection(keys)]

    def count_fields(self, cells: list[str]) -> int:
        return len(self.match_fields(cells))

    def find_indices(self, path: Path, header: list[str]) -> dict[str, int]:
        present = list(map(_normalize_column_name, header))
        indices = {}
        for name in self.match_fields(header):
            key = next(key for key in self._keys[name] if key in present)
            if present.count(key) > 1:
                raise CadnodeError(f"{path}: two columns could be {name}. Rename or remove one.")
            indices[name] = present.index(key)
        return indices


@dataclass(frozen=True)
class _SheetParser(Generic[Row]):
    """Validates the rows of one sheet against `model`."""

    model: type[Row]
    sheet: Sheet
    header: list[str]
    column_indices: dict[str, int]
    allow_short_rows: bool
    has_decimal_commas: bool

    def parse_rows(self, rows: Iterator[tuple[int, list[str]]]) -> Iterator[ParsedRow[Row]]:
        for row_number, cells in rows:
            if cells != self.header and "".join(cells).strip():  # concatenated tables repeat their header
                yield self._parse_row(f"{self.sheet.row_prefix} {row_number}", cells)

    def _parse_row(self, location: str, cells: list[str]) -> ParsedRow[Row]:
        values = {}
        for name, index in self.column_indices.items():
            value = clean_cell(cells[index]) if index < len(cells) else ""
            if value:
                values[name] = value
        error_message = self._check_cell_count(cells)
        if error_message:
            return ParsedRow(location, values, None, error_message)
        try:
            row = self.model.model_validate(values, context=self.has_decimal_commas, by_name=True)
        except ValidationError as error:
            return ParsedRow(location, values, None, _format_row_error(error, values))
        return ParsedRow(location, values, row)

    def _check_cell_count(self, cells: list[str]) -> str:
        if len(cells) == len(self.header) or self.sheet.is_workbook:
            return ""
        if "".join(cells[len(self.header) :]).strip():
            return "more cells than columns. Quote cells that hold a comma."
        if "".join(self.header[len(cells) :]).strip() and not self.allow_short_rows:
            return "fewer cells than columns."
        return ""


def _format_row_error(error: ValidationError, values: dict[str, str]) -> str:
    messages = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        if not detail["loc"]:
            messages.append(message)
            continue
        name = str(detail["loc"][0])
        if name in values:
            messages.append(f'{name} is "{values[name][:_MAX_QUOTED_LENGTH]}": {message}')
        else:
            messages.append(f"{name} is empty")
    return "; ".join(messages) + "."
