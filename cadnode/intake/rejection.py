"""Reads the rejection notes of IHE's Imaging Object Change Management (RAD-66)."""

from collections.abc import Iterator

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage

from cadnode.intake.attributes import get_single_string, get_values
from cadnode.intake.header import Header

# Document titles of CID 7010. The expiry of a retention period (113039) does not invalidate an image.
_REASONS = {
    "113001": "for quality reasons",
    "113037": "for patient safety reasons",
    "113038": "for an incorrect modality worklist entry",
}


def get_rejection_reason(header: Header) -> str | None:
    """Returns why a note rejects its objects, or None if this object is no rejection note."""
    if header.sop_class_uid != KeyObjectSelectionDocumentStorage:
        return None
    for title in header.get_values("ConceptNameCodeSequence"):
        if get_single_string(title, "CodingSchemeDesignator") == "DCM":
            return _REASONS.get(get_single_string(title, "CodeValue"))
    return None


def is_wrong_worklist_entry(header: Header) -> bool:
    """Returns whether `header` is of a note that rejects objects as another patient's or another order's."""
    return get_rejection_reason(header) == _REASONS["113038"]


def get_rejected_uids(note: Header) -> set[str]:
    """Returns the SOP Instance UIDs that a note names, in its content (TID 2010) or as its evidence."""
    uids = {uid for item in note.get_values("ContentSequence") for uid in _iter_referenced_uids(item)}
    for study in note.get_values("CurrentRequestedProcedureEvidenceSequence"):
        for series in get_values(study, "ReferencedSeriesSequence"):
            uids.update(_iter_referenced_uids(series))
    return uids


def _iter_referenced_uids(item: Dataset) -> Iterator[str]:
    for reference in get_values(item, "ReferencedSOPSequence"):
        yield get_single_string(reference, "ReferencedSOPInstanceUID")
