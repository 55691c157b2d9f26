"""Reads attributes of a data set without ever raising."""

from typing import Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

_MAX_STRING_LENGTH = 256


def get_values(dataset: Dataset, keyword: str) -> list[Any]:
    """Returns the values or items of the attribute `keyword`, or [] if it is absent, empty or cannot be parsed."""
    try:
        value = dataset.get(keyword)
    except Exception:  # pydicom parses on access, and corrupt bytes can raise any exception
        return []
    if isinstance(value, Sequence) != (dictionary_VR(keyword) == "SQ"):
        return []
    if isinstance(value, MultiValue | Sequence | list):
        return list(value)
    if value is None or value == "":
        return []
    return [value]


def get_single_string(dataset: Dataset, keyword: str) -> str:
    """Returns the attribute `keyword` if it has exactly one valid value, and otherwise an empty string."""
    text = "\\".join(map(str, get_values(dataset, keyword))).strip()
    is_valid = len(text) <= _MAX_STRING_LENGTH and text.isprintable() and "\\" not in text
    return text if is_valid else ""
