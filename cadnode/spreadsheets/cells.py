"""Escapes and cleans cells, and defines pydantic field types for numbers, booleans, laterality and breast density."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationInfo

_NULL_VALUES = frozenset({"n/a", "#n/a", "na", "nan", "null", "-"})
_FORMULA_STARTS = ("=", "+", "-", "@")
_TEXT_FORMULA = re.compile(r'="(.*)"')  # exporters use this to prevent conversion to a number
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPACE_BETWEEN_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3}\b)")
_WITH_COMMA = re.compile(r"-?[\d.]+,\d+")

_YES = ("yes", "y", "1", "true", "t", "on", "positive", "pos", "ja", "j", "oui", "si", "sí", "sì", "wahr", "vrai")
_NO = ("no", "n", "0", "false", "f", "off", "negative", "neg", "nein", "nee", "nej", "non", "falsch", "faux")
YES_NO = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
SIDES = dict.fromkeys(("l", "lt", "left", "links"), "L") | dict.fromkeys(("r", "rt", "right", "rechts"), "R")
_DENSITIES = {"a": 1, "b": 2, "c": 3, "d": 4, "1": 1, "2": 2, "3": 3, "4": 4}


def escape_formula(cell: object) -> object:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula, or that starts with an apostrophe."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith("'")):
        return f"'{cell}"
    return cell


def clean_cell(cell: str) -> str:
    """Strips whitespace and text escapes from `cell`. Returns an empty string for any of _NULL_VALUES."""
    value = cell.strip()
    if value.startswith(("'", "=")):
        formula = _TEXT_FORMULA.fullmatch(value)
        value = formula[1] if formula else value.removeprefix("'")
    return "" if value.lower() in _NULL_VALUES else value


@lru_cache(maxsize=1024)
def normalize_word(cell: str) -> str:
    """Returns `cell` in lower case, without a trailing full stop or zero decimals: "1.0" becomes "1"."""
    return re.sub(r"[.,]0*$", "", unicodedata.normalize("NFKC", cell).casefold())


def build_choice_validator(choices: Mapping[str, object], expected: str) -> BeforeValidator:
    """Returns a validator that maps a cell through the lower-case keys of `choices`. Its error names `expected`."""

    def parse_choice(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        word = normalize_word(cell)
        if word not in choices:
            raise ValueError(f"write {expected}")
        return choices[word]

    return BeforeValidator(parse_choice)


def has_decimal_comma(cell: str) -> bool:
    """Returns whether a cell is a number whose comma can only mark decimals."""
    return bool(_WITH_COMMA.fullmatch(cell.strip())) and not _THOUSANDS_OR_DECIMALS.fullmatch(cell.strip())


def _normalize_decimal_separator(cell: object, info: ValidationInfo) -> object:
    """Converts `cell` to decimal-point notation. `info.context` is whether the table uses decimal commas.

    Raises ValueError for "1,234" in a table without them, and for "1.234" in a table with them.
    """
    if not isinstance(cell, str):
        return cell
    cell = _SPACE_BETWEEN_THOUSANDS.sub("", unicodedata.normalize("NFKC", cell))
    has_comma = "," in cell
    if has_comma != bool(info.context) and _THOUSANDS_OR_DECIMALS.fullmatch(cell):
        raise ValueError("this may be thousands or decimals, so use decimal points throughout and do not group digits")
    if not has_comma:
        return cell
    if cell.rfind(".") > cell.rfind(","):
        return cell.replace(",", "")
    return cell.replace(".", "").replace(",", ".")


Number = Annotated[float, BeforeValidator(_normalize_decimal_separator)]
Integer = Annotated[int, BeforeValidator(_normalize_decimal_separator)]
YesNo = Annotated[bool, build_choice_validator(YES_NO, "yes or no")]
Side = Annotated[Literal["L", "R"], build_choice_validator(SIDES, "L or R")]
Density = Annotated[int, build_choice_validator(_DENSITIES, "a to d, or 1 to 4")]
