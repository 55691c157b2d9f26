"""Parses accession numbers, which spreadsheet programs often reformat as numeric values."""

import re
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from cadnode.errors import CadnodeError
from cadnode.spreadsheets.cells import clean_cell
from cadnode.spreadsheets.sheets import open_sheets
from cadnode.spreadsheets.table import MissingHeaderError, parse_rows

_WITH_DECIMALS = re.compile(r"(\d+)[.,]00?")
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_WITH_DIGIT_GROUPS = re.compile(r"\d{1,3}([. ']\d{3})+")  # may also be the site's real format
_WITH_EXPONENT = re.compile(r"\d([.,]\d+)?E\+\d\d?", re.IGNORECASE)
_COLUMN_NAMES = AliasChoices(
    "accession_number", "accession", "accession no", "accession nr", "accession num", "accession id", "acc no", "acc"
)


def restore_accession_number(cell: str) -> str:
    """Removes a spreadsheet's numeric formatting from `cell`. Raises ValueError if digits were lost to rounding."""
    if _WITH_EXPONENT.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        if number.adjusted() + 1 > len(number.as_tuple().digits):
            raise ValueError("a spreadsheet has rounded it, so export the column again as text")
        return str(int(number))
    if _WITH_THOUSANDS.fullmatch(cell):
        return cell.replace(",", "")
    decimal_match = _WITH_DECIMALS.fullmatch(cell)
    return decimal_match[1] if decimal_match else cell


def normalize_accession_number(accession_number: str) -> str:
    """Returns a form for matching that ignores letter case, leading zeros and the grouping of digits."""
    key = unicodedata.normalize("NFKC", accession_number).casefold()
    if _WITH_DIGIT_GROUPS.fullmatch(key):
        key = re.sub(r"\D", "", key)
    return key.lstrip("0")


class AccessionRow(BaseModel):
    """A table row with an accession number."""

    accession_number: Annotated[str, AfterValidator(restore_accession_number), Field(validation_alias=_COLUMN_NAMES)]


def read_accession_numbers(path: Path) -> list[str]:
    """Returns the distinct accession numbers in `path`, in order: from a named column, or a headerless list."""
    try:
        parsed_rows = list(parse_rows(path, AccessionRow))
    except MissingHeaderError:
        return list(dict.fromkeys(_read_headerless_list(path)))
    numbers = []
    for parsed_row in parsed_rows:
        if parsed_row.row is None:
            raise CadnodeError(f"{path}, {parsed_row.location}: {parsed_row.error_message}")
        numbers.append(parsed_row.row.accession_number)
    return list(dict.fromkeys(numbers))


def _read_headerless_list(path: Path) -> list[str]:
    numbers: list[str] = []
    with open_sheets(path, lambda cells: 0) as sheets:
        for sheet in sheets:
            for row_number, cells in sheet.rows:
                location = f"{path}, {sheet.row_prefix} {row_number}"
                values = [value for value in map(clean_cell, cells) if value]
                if len(values) > 1:
                    raise CadnodeError(f'{location}: there are several columns. Name one "accession number".')
                try:
                    numbers += map(restore_accession_number, values)
                except ValueError as error:
                    raise CadnodeError(f"{location}: {values[0]}: {error}.") from error
    return numbers
