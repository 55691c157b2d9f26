"""The reader's input type."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every command imports this module, and the light ones need no NumPy
    import numpy as np


class Acquisition(StrEnum):
    """The acquisition technique of an image."""

    FILM = "film"
    DIGITAL = "digital"


def format_view_label(laterality: str | None, view: str | None) -> str:
    """Returns a label such as "R MLO", which is empty if `laterality` and `view` are both unknown."""
    return " ".join(filter(None, (laterality, view)))


@dataclass(frozen=True, eq=False)
class Mammogram:
    """An image as it is meant to be displayed (dense tissue bright), laid out as it is stored."""

    pixels: "np.ndarray"
    row_spacing_mm: float
    column_spacing_mm: float
    acquisition: Acquisition
    laterality: str | None = None
    view: str | None = None
    orientation: tuple[str, ...] = ()  # the patient's directions along a row and down a column, in DICOM's letters
    manufacturer: str = ""
    is_partial_view: bool = False  # declared as one tile of a breast that is larger than the detector
    is_implant_displaced: bool = False  # declared so: the edge of an implant may show at the chest wall
    unshuttered: "np.ndarray | None" = None  # the image before its display shutter, if it has one
    pixel_digest: str | None = None  # of the stored values, if the image came from a DICOM file
