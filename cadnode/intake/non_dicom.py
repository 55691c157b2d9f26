"""Reads non-DICOM mammograms: PNG, JPEG and AVIF files, and arrays.

Each gets a Header from the user's metadata, and is then processed like a DICOM image.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from pydicom import uid

from cadnode.errors import CadnodeError, CorruptFileError
from cadnode.intake.decoding import compute_pixel_digest
from cadnode.intake.header import Header
from cadnode.intake.io_errors import raise_if_io_error
from cadnode.intake.views import parse_view_text
from cadnode.version import PRODUCT
from dicom_sr_templates import build_dataset

_SUFFIXES = (".png", ".jpg", ".jpeg", ".avif")
_OVERLAY_NAME = re.compile(r"overlay_\d+_\w+\.png")
_MAX_INTENSITY = 2**16 - 1
_CORRUPT_REASON = "It is corrupt or cut short, or is no picture."


@dataclass(frozen=True)
class NonDicomMetadata:
    """The user's values for the attributes that a DICOM header would provide."""

    spacing_mm: tuple[float, float]  # between rows, and between columns
    is_film: bool = False
    study_per_directory: bool = False  # or else each file is a separate study

    def __post_init__(self) -> None:
        if not all(math.isfinite(length) and length > 0 for length in self.spacing_mm):
            raise CadnodeError("The spacing is the size of a pixel in millimetres, so it must be above 0.")

    def get_study_uid(self, path: Path) -> str:
        """Returns the UID of a file's study, which is the same in every run."""
        file = path.absolute()
        return _derive_uid("study", file.parent.resolve() if self.study_per_directory else file.resolve())


def parse_spacing(text: str) -> tuple[float, float]:
    """Parses a pixel's size in millimetres, such as 0.1, or 0.1x0.12 between rows and between columns."""
    row_spacing, separator, column_spacing = text.lower().replace(",", ".").partition("x")
    try:
        return float(row_spacing), float(column_spacing if separator else row_spacing)
    except ValueError:
        raise CadnodeError(f"The spacing {text!r} is not a size in millimetres, such as 0.1 or 0.1x0.12.") from None


def is_non_dicom_image(path: Path) -> bool:
    """Returns whether a file is named as a PNG, JPEG or AVIF, and not as an overlay that `cadnode analyze` wrote."""
    return path.suffix.lower() in _SUFFIXES and not _OVERLAY_NAME.fullmatch(path.name)


def read_non_dicom_image(path: Path) -> np.ndarray:
    """Decodes `path` to grayscale, keeping its bit depth and stored orientation. Raises CorruptFileError."""
    content = np.frombuffer(path.read_bytes(), np.uint8)  # cv2.imread would pad a truncated JPEG
    pixels = cv2.imdecode(content, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION) if len(content) else None
    if pixels is None:
        raise CorruptFileError(_CORRUPT_REASON)
    return pixels


def build_file_header(path: Path, metadata: NonDicomMetadata, study_uid: str, label: str | None = None) -> Header:
    """Returns the header of a PNG, JPEG or AVIF file without decoding it. `label`, or its name, states the view."""
    with path.open("rb") as file:
        try:
            columns, rows = Image.open(file, formats=("PNG", "JPEG", "AVIF")).size
        except (OSError, ValueError, RuntimeError, Image.DecompressionBombError) as error:  # RuntimeError: bad AVIF
            raise_if_io_error(error)
            raise CorruptFileError(_CORRUPT_REASON) from None
    uids = study_uid, _derive_uid("image", path.resolve())
    return _build_header(path, (rows, columns), partial(read_non_dicom_image, path), metadata, uids, label or path.stem)


def build_array_header(
    array: np.ndarray, name: str, metadata: NonDicomMetadata, study_uid: str, label: str | None
) -> Header:
    """Returns the header of a grayscale `array` with bright dense tissue. Raises CorruptFileError if it is invalid."""
    pixels = _to_unsigned_intensities(array)
    uids = study_uid, _derive_uid(name, compute_pixel_digest(pixels))
    return _build_header(Path(name), pixels.shape, lambda: pixels, metadata, uids, label or "")


def _to_unsigned_intensities(array: np.ndarray) -> np.ndarray:
    """Returns `array` as uint8 or uint16. Any other type is rescaled to the range of uint16."""
    if array.ndim == 3 and array.shape[2] in (1, 3) and (array == array[..., :1]).all():
        array = array[..., 0]
    if array.ndim != 2 or not array.size or array.dtype.kind not in "iuf":
        raise CorruptFileError(
            f"It is an array of {array.dtype} with the shape {array.shape}. Give rows and columns of greys."
        )
    if array.dtype in (np.uint8, np.uint16):
        return np.ascontiguousarray(array)
    if not np.isfinite(array).all():
        raise CorruptFileError("Some of its values are NaN or infinite.")
    offsets = array - np.float64(array.min())
    return (offsets * (_MAX_INTENSITY / (offsets.max() or 1))).round().astype(np.uint16, order="C")


def _build_header(
    path: Path,
    shape: tuple[int, ...],
    read_pixels: Callable[[], np.ndarray],
    metadata: NonDicomMetadata,
    uids: tuple[str, str],
    label: str,
) -> Header:
    study_uid, image_uid = uids
    rows, columns = shape
    view_text = parse_view_text(label)
    attributes = build_dataset(
        SOPClassUID=uid.DigitalMammographyXRayImageStorageForPresentation,
        SOPInstanceUID=image_uid,
        StudyInstanceUID=study_uid,
        Rows=rows,
        Columns=columns,
        PhotometricInterpretation="MONOCHROME2",
        PixelSpacing=[f"{length:.9g}" for length in metadata.spacing_mm],
        PixelSpacingCalibrationType="GEOMETRY",  # the user's value is never a placeholder
        DetectorType="FILM" if metadata.is_film else "",
        ImageLaterality=view_text.side or "",
        ViewPosition=view_text.view or "",
        ViewModifierCodeSequence=[
            build_dataset(CodeValue=code.value, CodingSchemeDesignator=code.scheme_designator)
            for code in view_text.modifiers
        ],
    )
    return Header(path, attributes, read_pixels=read_pixels)


def _derive_uid(*parts: object) -> str:
    return uid.generate_uid(entropy_srcs=[PRODUCT, *map(ascii, parts)])
