"""An IOCM rejection note (IHE RAD-66), which asks a PACS to hide the objects of an earlier revision."""

from highdicom import ko
from pydicom import Dataset
from pydicom.sr.codedict import codes

from cadnode.intake.header import Header
from cadnode.results.dicom.common import REJECTION_NOTE_SERIES, Series, add_common_attributes
from cadnode.results.dicom.highdicom_inputs import build_series_arguments, build_source_dataset
from cadnode.results.revision import Revision


def build_rejection_note(revision: Revision, rejected: list[Header], is_misfiled: bool = False) -> Dataset:
    """Return a Key Object Selection document (TID 2010) that withdraws the result objects `rejected`.

    With `is_misfiled`, its title says that they were filed under the wrong patient or order.
    """
    evidence = [build_source_dataset(header) for header in rejected]
    # A PACS may be set to show what was rejected for quality, but never what had the wrong worklist entry.
    title = codes.DCM.IncorrectModalityWorklistEntry if is_misfiled else codes.DCM.RejectedForQualityReasons
    content = ko.KeyObjectSelection(title, evidence)
    variant = " ".join(header.sop_instance_uid for header in rejected)
    note = ko.KeyObjectSelectionDocument(
        evidence, content, **build_series_arguments(Series(revision, REJECTION_NOTE_SERIES, variant))
    )
    for item in note.ContentSequence:
        del item.ConceptNameCodeSequence  # highdicom gives a purpose of reference, which TID 2010 forbids
    return add_common_attributes(revision, note, "Earlier CAD withdrawn")
