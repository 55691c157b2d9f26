"""Distinguishes what a Secondary Capture holds: a screen, a document, tomosynthesis, or perhaps a mammogram."""

from pydicom import uid

from cadnode.intake.header import Header

_SECONDARY_CAPTURE_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameSingleBitSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
_HOLOGIC_CODEC_CREATOR = 0x7E010010
_MIN_MAMMOGRAM_LENGTH_PX = 800  # a detector of 240 mm at 0.3 mm
_SCREEN_BITS = 8
_MIN_REDUCTION_FACTOR = 2


def is_wrapped_tomosynthesis(header: Header) -> bool:
    """Returns whether `header` is of a Secondary Capture whose frames are in Hologic's private group."""
    return header.sop_class_uid in _SECONDARY_CAPTURE_CLASSES and _HOLOGIC_CODEC_CREATOR in header.dataset


def is_unlabelled_capture(header: Header) -> bool:
    """Returns whether `header` is of a Secondary Capture that names no view of a breast, and is unlike a mammogram."""
    if not _is_digital_capture(header) or (header.laterality and header.view):
        return False
    if not header.is_grayscale or 0 < max(header.shape) < _MIN_MAMMOGRAM_LENGTH_PX:
        return True
    is_rendered = _has_screen_depth(header) or header.get_string("ImageLaterality") == "B"
    return is_rendered and not (header.laterality or header.view or header.spacing_mm)


def is_capture_of(header: Header, original: Header) -> bool:
    """Returns whether `header`, which names the view of `original`, is a rendering and not another exposure."""
    if not _is_digital_capture(header):
        return False
    is_reduced = 0 < _MIN_REDUCTION_FACTOR * max(header.shape) <= max(original.shape)
    # SECONDARY alone is no evidence: a converter also writes it for the exposure that it wraps.
    is_rendered = not header.is_grayscale or (
        _has_screen_depth(header) and _get_image_type(header)[1:] == ["SECONDARY"]
    )
    return is_reduced or is_rendered or original.sop_instance_uid in header.source_instance_uids


def _is_digital_capture(header: Header) -> bool:
    """Excludes a digitised film, a detector's original, and a header that ends before it describes its pixels."""
    is_film = header.get_string("ConversionType") == "DF"
    is_original = _get_image_type(header) == ["ORIGINAL", "PRIMARY"] and not _has_screen_depth(header)
    is_described = bool(header.get_string("PhotometricInterpretation"))
    return header.sop_class_uid in _SECONDARY_CAPTURE_CLASSES and is_described and not (is_film or is_original)


def _has_screen_depth(header: Header) -> bool:
    return 0 < header.get_float("BitsStored") <= _SCREEN_BITS


def _get_image_type(header: Header) -> list[str]:
    """Returns the first two values of Image Type (PS3.3 C.7.6.1.1.2)."""
    return header.get_string("ImageType").split("\\")[:2]
