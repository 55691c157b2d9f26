"""Decides which objects are read: those like the full-field 2D images that the weights were trained on."""

import re

from pydicom import uid
from pydicom.sr.codedict import codes

from cadnode.errors import CorruptFileError, UnsupportedImageError
from cadnode.intake.attributes import get_single_string
from cadnode.intake.header import Header
from cadnode.intake.secondary_capture import is_unlabelled_capture, is_wrapped_tomosynthesis
from cadnode.intake.spacing import MAX_SIDE_MM, MAX_SPACING_MM, MIN_SPACING_MM, is_default_spacing, is_plausible_spacing
from cadnode.intake.vendor_terms import OTHER_CLASS_TERMS, SMALL_FIELD_TERMS, TERMS, ImageKind, is_tomo_2d, match_terms
from cadnode.intake.views import find_standard_code

_FOR_PRESENTATION = uid.DigitalMammographyXRayImageStorageForPresentation
_FOR_PROCESSING_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
_TOMOSYNTHESIS_CLASSES = (
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
_MAMMOGRAPHY_CLASSES = (_FOR_PRESENTATION, uid.DigitalMammographyXRayImageStorageForProcessing, *_TOMOSYNTHESIS_CLASSES)
_RADIOGRAPHY_CLASSES = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
_2D_CLASSES = (_FOR_PRESENTATION, *_RADIOGRAPHY_CLASSES, *_FOR_PROCESSING_CLASSES)
_RADIOGRAPHY_MODALITIES = ("CR", "DX", "RG")
_BREAST_PATTERN = re.compile("BREAST|MAMM", re.IGNORECASE)
_BODY_PART_KEYWORDS = (
    "BodyPartExamined",
    "OrganExposed",
    "PositionerType",
    "SeriesDescription",
    "AcquisitionDeviceProcessingDescription",
)
_BREAST_ONLY_VIEWS = ("CC", "MLO", "XCC", "XCCL", "XCCM")
_KIND_BY_MODIFIER = {
    codes.cid4015.Magnification: ImageKind.MAGNIFICATION,
    codes.cid4015.SpotCompression: ImageKind.SPOT_COMPRESSION,
    codes.cid4015.Cleavage: ImageKind.CLEAVAGE,
}
# A screen capture gets these by showing both breasts, or by copying Breast Implant Present.
_SCREEN_CAPTURE_KINDS = {ImageKind.CLEAVAGE, ImageKind.IMPLANT_IN_PLACE}
_MIN_SIDE_PX = 128
_MAX_PIXEL_COUNT = 100_000_000
_MAX_MAGNIFICATION = 1.3
_MIN_FULL_FIELD_LENGTH_MM = 200  # the smallest full field is about 180 x 230 mm
_ROUTING_ADVICE = "To keep reports complete, do not route such images to this node."


def is_mammogram(header: Header) -> bool:
    """Returns whether leaving an object unread leaves its study incomplete."""
    return _is_breast_image(header) and not is_screen_capture(header)


def is_screen_capture(header: Header) -> bool:
    """Returns whether an object is an image of a screen or a document, whatever its SOP class and modality."""
    return header.is_image and ImageKind.SCREEN_CAPTURE in get_image_kinds(header)


def _is_breast_image(header: Header) -> bool:
    """A radiograph that names no body part counts, since it may show a breast."""
    if header.sop_class_uid in _MAMMOGRAPHY_CLASSES:
        return True
    if not header.is_image:
        return False
    if header.sop_class_uid in _RADIOGRAPHY_CLASSES or header.get_string("Modality") in _RADIOGRAPHY_MODALITIES:
        has_body_part = header.get_string("BodyPartExamined") or header.get_values("AnatomicRegionSequence")
        return _has_breast_indicator(header) or not has_body_part
    return header.get_string("Modality") == "MG"


def is_for_processing(header: Header) -> bool:
    """Returns whether `header` is of a FOR PROCESSING (raw) image (PS3.3 C.8.11.1.1.1)."""
    return (
        header.sop_class_uid in _FOR_PROCESSING_CLASSES
        or header.get_string("PresentationIntentType") == "FOR PROCESSING"
    )


def is_displayed_2d(header: Header) -> bool:
    """Returns whether an object is a 2D image of a breast for presentation, in one of the SOP classes that are read."""
    if is_for_processing(header) or _has_several_frames(header):
        return False
    if header.sop_class_uid in _RADIOGRAPHY_CLASSES:
        return _has_breast_indicator(header)
    if header.sop_class_uid == uid.BreastTomosynthesisImageStorage:
        return is_synthetic(header)
    return header.sop_class_uid == _FOR_PRESENTATION


def is_synthetic(header: Header) -> bool:
    """Returns whether an object is a 2D image that was computed from tomosynthesis."""
    return ImageKind.SYNTHETIC_2D in get_image_kinds(header)


def get_image_kinds(header: Header) -> set[ImageKind]:
    """Returns each way in which an image differs from a full-field 2D view."""
    modifiers = header.view_modifiers
    kinds = match_terms(header, TERMS)
    if header.sop_class_uid not in _2D_CLASSES:
        kinds |= match_terms(header, OTHER_CLASS_TERMS)
    if _has_small_field(header):
        kinds |= match_terms(header, SMALL_FIELD_TERMS)
    if header.get_values("BiopsyTargetSequence"):
        kinds.add(ImageKind.STEREOTACTIC)
    kinds.update(kind for modifier, kind in _KIND_BY_MODIFIER.items() if modifier in modifiers)
    if header.view == "SPECIMEN":
        kinds.add(ImageKind.SPECIMEN)
    if header.magnification > _MAX_MAGNIFICATION:
        kinds.add(ImageKind.MAGNIFICATION)
    if header.get_string("BreastImplantPresent") == "YES" and codes.cid4015.ImplantDisplaced not in modifiers:
        kinds.add(ImageKind.IMPLANT_IN_PLACE)

    if _has_tomosynthesis_structure(header):
        kinds.add(ImageKind.TOMOSYNTHESIS)
    if is_unlabelled_capture(header) and (kinds <= _SCREEN_CAPTURE_KINDS or not header.is_grayscale):
        kinds.add(ImageKind.SCREEN_CAPTURE)

    if ImageKind.TOMOSYNTHESIS in kinds and is_tomo_2d(header):
        kinds.add(ImageKind.SYNTHETIC_2D)
    if _has_several_frames(header):
        kinds.discard(ImageKind.SYNTHETIC_2D)
    if ImageKind.SYNTHETIC_2D in kinds:  # it carries the terms of the volume that it was made from
        kinds.discard(ImageKind.TOMOSYNTHESIS)
    return kinds


def require_readable(header: Header, synthetic_2d: bool = False) -> tuple[float, float]:
    """Returns the row and column spacing of `header` in millimetres. Raises UnreadableImageError if it is not read."""
    kinds = get_image_kinds(header)
    _require_displayed_2d(header, kinds)
    rows, columns = header.shape
    size = f"{rows} x {columns} pixels"
    if 0 < min(rows, columns) < _MIN_SIDE_PX:
        raise UnsupportedImageError(f"Its size, {size}, is too small for a mammogram. Send it at full size.")
    _require_full_field_view(kinds, synthetic_2d)

    if header.exceeded_limit:
        raise UnsupportedImageError(f"{header.exceeded_limit} Check the unit, and any router on the way.")
    if min(rows, columns) <= 0:
        raise CorruptFileError("Its header is corrupt or cut short, and gives no Rows or Columns. Send it again.")
    if rows * columns > _MAX_PIXEL_COUNT:
        raise UnsupportedImageError(f"Its size, {size}, is past the limit of {_MAX_PIXEL_COUNT:,}. Send it smaller.")
    if not header.is_grayscale:
        raise UnsupportedImageError("It is not a greyscale image. Have the unit send the original.")

    spacing = header.spacing_mm
    if spacing is None:
        raise UnsupportedImageError(
            "Its scale is unknown. Have the unit, and any router on the way, keep Imager Pixel Spacing."
        )
    if not is_plausible_spacing(spacing, header.shape):
        raise UnsupportedImageError(
            f"Its size, {size} of {spacing[0]:g} x {spacing[1]:g} mm, is not that of a mammogram "
            f"({MIN_SPACING_MM} to {MAX_SPACING_MM} mm a pixel, {MAX_SIDE_MM} mm a side at most). "
            "Check the unit's spacing."
        )
    if is_default_spacing(spacing) and not header.get_string("PixelSpacingCalibrationType"):
        raise UnsupportedImageError(
            f"Its scale is unknown: {spacing[0]:g} mm is a converter's default of 72 or 96 dpi. Send the true spacing."
        )
    return spacing


def _require_displayed_2d(header: Header, kinds: set[ImageKind]) -> None:
    sop_class = header.sop_class_uid
    class_name = sop_class.name if sop_class.keyword else "unknown"
    if ImageKind.SCREEN_CAPTURE in kinds and header.is_image:
        raise UnsupportedImageError(f"It is {ImageKind.SCREEN_CAPTURE} ({class_name}).")
    if ImageKind.TOMOSYNTHESIS in kinds and _is_breast_image(header):
        has_frames = _has_several_frames(header) or is_wrapped_tomosynthesis(header)
        form = "has several frames" if has_frames else "is one slice or projection"
        raise UnsupportedImageError(
            f"It is a tomosynthesis image, and {form} ({class_name}). Have the unit send a 2D image of this view too."
        )
    if is_for_processing(header):
        raise UnsupportedImageError(
            "It is a FOR PROCESSING (raw) image. Have the unit send its FOR PRESENTATION images."
        )
    if sop_class in _RADIOGRAPHY_CLASSES and not _has_breast_indicator(header):
        raise UnsupportedImageError(
            "It is a radiograph that names no breast. For a mammogram, set Body Part Examined to BREAST."
        )
    if not is_displayed_2d(header):
        raise UnsupportedImageError(
            f"Its SOP class is {class_name}. Have the unit send 2D Digital Mammography FOR PRESENTATION images."
        )


def _require_full_field_view(kinds: set[ImageKind], synthetic_2d: bool) -> None:
    for kind in ImageKind:
        if kind in kinds and kind is not ImageKind.SYNTHETIC_2D:
            raise UnsupportedImageError(f"It is {kind}. Only plain full-field views are read. {_ROUTING_ADVICE}")
    if ImageKind.SYNTHETIC_2D in kinds and not synthetic_2d:
        raise UnsupportedImageError(
            "It is a synthetic 2D image, which no weights have seen. Set reader.synthetic_2d to read it."
        )


def _has_tomosynthesis_structure(header: Header) -> bool:
    """Returns whether its frames, its SOP class or that of a source image mark an object as tomosynthesis."""
    sources = header.get_values("SourceImageSequence")
    sop_class_uids = {header.sop_class_uid, *(get_single_string(item, "ReferencedSOPClassUID") for item in sources)}
    if sop_class_uids.intersection(_TOMOSYNTHESIS_CLASSES) or is_wrapped_tomosynthesis(header):
        return True
    return _has_several_frames(header) and _is_breast_image(header)


def _has_small_field(header: Header) -> bool:
    spacing = header.detector_spacing_mm
    return spacing is not None and max(header.shape) * max(spacing) < _MIN_FULL_FIELD_LENGTH_MM


def _has_several_frames(header: Header) -> bool:
    return header.get_float("NumberOfFrames", 1) > 1


def _has_breast_indicator(header: Header) -> bool:
    if header.get_string("Modality") == "MG" or header.view in _BREAST_ONLY_VIEWS:
        return True
    if any(find_standard_code(region, (codes.SCT.Breast,)) for region in header.get_values("AnatomicRegionSequence")):
        return True
    return any(_BREAST_PATTERN.search(header.get_string(keyword)) for keyword in _BODY_PART_KEYWORDS)
