"""Loads a DICOM object as a Mammogram: eligibility, decoding, display transforms and shutter."""

import copy
from functools import partial
from pathlib import Path

from pydicom import Dataset
from pydicom.sr.codedict import codes

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.intake.decoding import compute_pixel_digest, read_stored_pixels
from cadnode.intake.eligibility import require_readable
from cadnode.intake.grayscale import apply_display_transforms
from cadnode.intake.header import Header, validate_uids
from cadnode.intake.shutters import apply_shutter, get_display_shutter
from cadnode.intake.vr_repair import repair_vrs


def build_dataset_header(dataset: Dataset, name: str) -> Header:
    """Returns the header of the in-memory `dataset`. Raises CorruptFileError if it lacks its UIDs."""
    file = getattr(dataset, "filename", None)
    path = Path(file if isinstance(file, str | Path) else name)
    repaired = copy.deepcopy(dataset)  # which shares the bytes of Pixel Data
    repair_vrs(repaired)
    return validate_uids(Header(path, repaired, read_pixels=partial(read_stored_pixels, repaired)))


def get_acquisition(header: Header) -> Acquisition:
    """Returns FILM if Detector Type is FILM, and otherwise DIGITAL."""
    return Acquisition.FILM if header.get_string("DetectorType") == "FILM" else Acquisition.DIGITAL


def load_mammogram(header: Header, synthetic_2d: bool = False) -> Mammogram:
    """Returns the image of `header` in display values. Raises UnreadableImageError with the reason."""
    spacing_mm = require_readable(header, synthetic_2d)
    stored = header.read_pixels() if header.read_pixels else read_stored_pixels(header.path)
    pixels = apply_display_transforms(stored, header)
    shutter = get_display_shutter(header)
    return Mammogram(
        pixels=apply_shutter(pixels, shutter, spacing_mm) if shutter else pixels,
        row_spacing_mm=spacing_mm[0],
        column_spacing_mm=spacing_mm[1],
        acquisition=get_acquisition(header),
        laterality=header.laterality,
        view=header.view,
        orientation=header.patient_orientation,
        manufacturer=header.manufacturer,
        is_partial_view=header.is_partial_view,
        is_implant_displaced=codes.cid4015.ImplantDisplaced in header.view_modifiers,
        unshuttered=pixels if shutter else None,
        pixel_digest=compute_pixel_digest(stored),
    )
