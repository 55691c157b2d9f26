"""Selects an image's pixel spacing among the attributes that state one (PS3.3 10.7.1)."""

import math
import re

Spacing = tuple[float, float]  # in millimetres: between rows, and between columns

MIN_SPACING_MM = 0.01
MAX_SPACING_MM = 0.5
MAX_SIDE_MM = 500
# What converters write for an unknown spacing: 1 mm, and a pixel at 72 and at 96 dpi.
_PLACEHOLDERS_MM = (1, 25.4 / 72, 25.4 / 96)
_PLACEHOLDER_TOLERANCE_MM = 0.0005
_DECIMAL_FRACTION = re.compile(r"-?\d*\.\d+(?:[eE][-+]?\d+)?")
_MAX_TEXT_LENGTH = 64


def parse_spacing_values(numbers: list[float], text: str) -> Spacing | None:
    """Returns an attribute as two positive numbers, or None. A single value stands for both.

    Without `numbers`, its `text` may have another delimiter than a backslash, as in "0.07,0.07" or "[0.07, 0.07]".
    """
    if not numbers and len(text) <= _MAX_TEXT_LENGTH:
        numbers = [float(fraction) for fraction in _DECIMAL_FRACTION.findall(text)]
        numbers = numbers if len(numbers) == 2 else []
    if len(numbers) not in (1, 2) or not all(0 < number < math.inf for number in numbers):
        return None
    return numbers[0], numbers[-1]


def is_plausible_spacing(spacing: Spacing, shape: tuple[float, float]) -> bool:
    """Returns whether an image of `shape`, in rows and columns, can be a mammogram at `spacing`."""
    return max(spacing) <= MAX_SPACING_MM and not _is_impossible(spacing, shape)


def is_default_spacing(spacing: Spacing) -> bool:
    """Returns whether `spacing` is what a converter writes for an unknown one."""
    return any(
        all(abs(length_mm - placeholder_mm) < _PLACEHOLDER_TOLERANCE_MM for length_mm in spacing)
        for placeholder_mm in _PLACEHOLDERS_MM
    )


def is_placeholder_spacing(spacing: Spacing, shape: tuple[float, float]) -> bool:
    """Returns whether `spacing` is a converter's default, or cannot be true of a breast image of `shape`.

    A spacing that is merely too coarse is none: it may be that of a reduced copy, whose other spacing is outdated.
    """
    return is_default_spacing(spacing) or _is_impossible(spacing, shape)


def _is_impossible(spacing: Spacing, shape: tuple[float, float]) -> bool:
    return min(spacing) < MIN_SPACING_MM or max(shape[0] * spacing[0], shape[1] * spacing[1]) > MAX_SIDE_MM
