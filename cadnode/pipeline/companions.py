"""Identifies the companions of a view that was read, which need no separate reading.

They are its FOR PROCESSING image, its tomosynthesis volume, slices or projections, its synthetic 2D image, its
contrast images and its renderings. A screen capture is a companion of any view.
"""

from dataclasses import replace

from pydicom.sr.codedict import codes

from cadnode.findings.readings import Status
from cadnode.intake.eligibility import get_image_kinds, is_for_processing, is_screen_capture
from cadnode.intake.header import Header
from cadnode.intake.secondary_capture import is_capture_of
from cadnode.intake.vendor_terms import ImageKind
from cadnode.pipeline.image import ReadImage

_FOR_PROCESSING_REASON = "It is the FOR PROCESSING twin of an image that was read."
# The kinds that show the same tissue as the 2D view. A reason names the first that applies.
_RELATED_KINDS = (
    ImageKind.CONTRAST_RECOMBINED,
    ImageKind.CONTRAST_HIGH_ENERGY,
    ImageKind.TOMOSYNTHESIS,
    ImageKind.SYNTHETIC_2D,
)
# Modifiers that change which tissue a view shows. Spot and magnification views are values of ImageKind instead.
TISSUE_MODIFIERS = (
    codes.cid4015.ImplantDisplaced,
    codes.cid4015.AxillaryTail,
    codes.cid4015.Tangential,
    codes.cid4015.RolledLateral,
    codes.cid4015.RolledMedial,
    codes.cid4015.RolledInferior,
    codes.cid4015.RolledSuperior,
)


def mark_companions(read_images: list[ReadImage]) -> list[ReadImage]:
    """Returns `read_images` with `is_companion` set on each companion of a view that was read."""
    read = [header for header, image in read_images if image.status is Status.READ]
    skipped = [header for header, image in read_images if image.status is Status.SKIPPED]
    reasons = {}
    raw = []
    for header in skipped:
        if reason := _get_companion_reason(header, read):
            reasons[header.sop_instance_uid] = reason
        elif is_for_processing(header):
            raw.append(header)
    for raw_header in _find_for_processing_images(read, raw):
        reasons[raw_header.sop_instance_uid] = _FOR_PROCESSING_REASON

    result = []
    for header, image in read_images:
        reason = reasons.get(image.sop_instance_uid)
        result.append((header, replace(image, reason=reason, is_companion=True) if reason else image))
    return result


def _get_companion_reason(header: Header, read: list[Header]) -> str | None:
    """Returns how `header` is related to one of `read`, or None. FOR PROCESSING images are matched separately."""
    if read and is_screen_capture(header):
        return f"It is {ImageKind.SCREEN_CAPTURE}."
    same_view = [candidate for candidate in read if _is_same_view(header, candidate)]
    kinds = get_image_kinds(header)
    if not same_view or not kinds.issubset(_RELATED_KINDS):
        return None
    if kinds:
        return f"It is {min(kinds, key=_RELATED_KINDS.index)} of a view that was read."
    if any(is_capture_of(header, candidate) for candidate in same_view):
        return "It is a Secondary Capture of a view that was read."
    return None


def _find_for_processing_images(read: list[Header], raw: list[Header]) -> list[Header]:
    """Returns the image of `raw` that matches each of `read`: its referenced source, or else one of its view."""
    matches = []
    without_source = []
    for header in read:
        sources = header.source_instance_uids
        referenced = [candidate for candidate in raw if candidate.sop_instance_uid in sources]
        matches += referenced
        if not referenced:
            without_source.append(header)
    for header in without_source:
        for candidate in raw:
            is_match = _is_same_view(candidate, header) and get_image_kinds(candidate) == get_image_kinds(header)
            if is_match and candidate not in matches:
                matches.append(candidate)
                break
    return matches


def _is_same_view(first: Header, second: Header) -> bool:
    return bool(first.laterality and first.view) and _get_view_key(first) == _get_view_key(second)


def _get_view_key(header: Header) -> tuple[object, ...]:
    modifiers = [modifier for modifier in TISSUE_MODIFIERS if modifier in header.view_modifiers]
    return header.get_string("PatientID"), header.laterality, header.view, modifiers
