"""Converts stored values to display values (PS3.3 C.11).

Only this module selects the transforms. They are applied to a table of all possible levels, not to every pixel.
"""

import cv2
import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

from cadnode.errors import CorruptFileError
from cadnode.intake.attributes import get_values
from cadnode.intake.header import Header
from dicom_sr_templates import build_dataset

_BITS = 16
_MAX_INTENSITY = 2**_BITS - 1


def apply_display_transforms(stored: np.ndarray, header: Header) -> np.ndarray:
    """Returns 16-bit pixels in which dense tissue is bright and padding is black."""
    indices = stored.view(f"u{stored.itemsize}")
    levels = np.arange(2 ** (8 * stored.itemsize), dtype=indices.dtype).view(stored.dtype).astype(int)
    is_padding = _is_padding(levels, header)
    rescaled = apply_modality_lut(levels, get_modality_transform(header)).astype(float)
    voi = get_voi_transform(header)
    if "VOILUTSequence" in voi:
        intensities = _apply_voi_lut(rescaled, voi)
    elif "WindowCenter" in voi:
        intensities = _apply_window(rescaled, voi)
    else:
        is_present = np.zeros(len(levels), bool)
        is_present[indices] = True
        intensities = _stretch_to_full_range(rescaled, rescaled[is_present & ~is_padding])
    if is_inverted(header):
        intensities = _MAX_INTENSITY - intensities
    intensities[is_padding] = 0
    table = np.clip(intensities, 0, _MAX_INTENSITY).round().astype(np.uint16)
    return cv2.LUT(indices, table)  # a sixth of the time of table[indices]


def get_modality_transform(header: Header) -> Dataset:
    """Returns the image's Modality LUT, or else its rescale, as valid attributes (PS3.3 C.11.1).

    The data set is empty if stored values pass unchanged. Raises CorruptFileError if the table is invalid.
    """
    lut = _find_first_lut(header, "ModalityLUTSequence")
    if lut:
        item = _build_lut_item(lut, _read_lut_entries(lut, header, "Modality LUT"))
        item.ModalityLUTType = "US"
        return _set_little_endian(build_dataset(ModalityLUTSequence=[item]))
    slope = header.get_float("RescaleSlope") or 1
    intercept = header.get_float("RescaleIntercept")
    if (slope, intercept) == (1, 0):
        return Dataset()
    return build_dataset(
        RescaleSlope=_format_decimal(slope), RescaleIntercept=_format_decimal(intercept), RescaleType="US"
    )


def get_voi_transform(header: Header) -> Dataset:
    """Returns the image's first VOI LUT, or else its first window, as valid attributes (PS3.3 C.11.2).

    The data set is empty if the image has neither. Raises CorruptFileError if the table is invalid.
    """
    lut = _find_first_lut(header, "VOILUTSequence")
    if lut:
        entries = _read_lut_entries(lut, header, "VOI LUT")
        max_entry = max(2 ** min(lut.LUTDescriptor[2], _BITS) - 1, int(entries.max()), 1)
        return _set_little_endian(
            build_dataset(VOILUTSequence=[_build_lut_item(lut, (entries / max_entry * _MAX_INTENSITY).round())])
        )
    centres = header.get_floats("WindowCenter")
    width = header.get_float("WindowWidth")
    if not centres or width <= 0:
        return Dataset()
    function = header.get_string("VOILUTFunction")
    if function in ("SIGMOID", "LINEAR_EXACT"):
        return build_dataset(
            WindowCenter=_format_decimal(centres[0]), WindowWidth=_format_decimal(width), VOILUTFunction=function
        )
    return build_dataset(WindowCenter=_format_decimal(centres[0]), WindowWidth=_format_decimal(max(width, 1)))


def is_inverted(header: Header) -> bool:
    """Returns whether the lowest value is displayed as white. Two attributes may say so, and mean one inversion."""
    return (
        header.get_string("PhotometricInterpretation") == "MONOCHROME1"
        or header.get_string("PresentationLUTShape") == "INVERSE"
    )


def _is_padding(levels: np.ndarray, header: Header) -> np.ndarray:
    """Marks the levels from Pixel Padding Value to Pixel Padding Range Limit (PS3.3 C.7.5.1.1.2)."""
    if not header.get_floats("PixelPaddingValue"):
        return np.zeros(len(levels), bool)
    value = header.get_float("PixelPaddingValue")
    low, high = sorted((value, header.get_float("PixelPaddingRangeLimit", value)))
    return (low <= levels) & (levels <= high)


def _apply_voi_lut(levels: np.ndarray, voi: Dataset) -> np.ndarray:
    first_mapped = voi.VOILUTSequence[0].LUTDescriptor[1]
    clipped = np.clip(levels, first_mapped, first_mapped + _MAX_INTENSITY)  # pydicom's index has 16 bits
    return apply_voi(np.floor(clipped).astype(int), voi).astype(float)


def _apply_window(levels: np.ndarray, voi: Dataset) -> np.ndarray:
    # pydicom takes the range of its output from these attributes.
    window = build_dataset(PhotometricInterpretation="MONOCHROME2", BitsStored=_BITS, PixelRepresentation=0)
    window.update(voi)
    with np.errstate(over="ignore"):  # far out on a sigmoid
        return apply_windowing(levels, window)


def _stretch_to_full_range(levels: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Maps `levels` linearly, so that those in `present` span 0 to _MAX_INTENSITY."""
    if not len(present):
        return np.zeros(len(levels))
    return (levels - present.min()) / max(np.ptp(present), 1e-9) * _MAX_INTENSITY


def _find_first_lut(header: Header, keyword: str) -> Dataset | None:
    for lut in header.get_values(keyword):
        if len(get_values(lut, "LUTDescriptor")) == 3 and get_values(lut, "LUTData"):
            return lut
    return None


def _read_lut_entries(lut: Dataset, header: Header, name: str) -> np.ndarray:
    """Returns as many entries as the descriptor states. Some modalities omit the last one."""
    data = get_values(lut, "LUTData")
    has_valid_descriptor = all(isinstance(value, int) and -(2**15) <= value < 2**16 for value in lut.LUTDescriptor)
    if not (has_valid_descriptor and isinstance(data[0], int | bytes)):
        raise CorruptFileError(
            f"Its {name} has an invalid LUT Descriptor or LUT Data. Check the modality and any router."
        )
    stated_count, _, bits = lut.LUTDescriptor
    count = stated_count % 2**16 or 2**16
    if not isinstance(data[0], bytes):
        entries = np.array(data).astype(np.uint16)
    elif bits <= 8 and len(data[0]) <= count + 1:
        entries = np.frombuffer(data[0], np.uint8)
    else:
        _, is_little_endian = header.dataset.original_encoding
        entries = np.frombuffer(data[0], ">u2" if is_little_endian is False else "<u2", len(data[0]) // 2)
    if len(entries) < max(count - 1, 1):
        raise CorruptFileError(
            f"Its {name} is shorter than its descriptor states. Check the unit, and any router on the way."
        )
    return np.append(entries, entries[-1])[:count]


def _build_lut_item(lut: Dataset, entries: np.ndarray) -> Dataset:
    """Encodes entries as little-endian words of 16 bits, which pydicom and a presentation state both take."""
    first_mapped = lut.LUTDescriptor[1]
    item = Dataset()
    item.add_new("LUTDescriptor", "SS" if first_mapped < 0 else "US", [len(entries) % 2**16, first_mapped, _BITS])
    item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return item


def _set_little_endian(transform: Dataset) -> Dataset:
    transform.set_original_encoding(is_implicit_vr=False, is_little_endian=True)
    return transform


def _format_decimal(number: float) -> str:
    return f"{number:.9g}"
