"""What all result objects have in common: their numbering, their references and their general attributes."""

from dataclasses import dataclass
from typing import NamedTuple

from pydicom import Dataset
from pydicom.sr.codedict import codes

from cadnode.intake.header import Header
from cadnode.results.dicom.patient_study import copy_identity, select_character_set
from cadnode.results.marks import derive_uid
from cadnode.results.revision import RESEARCH_NOTICE, Revision
from cadnode.results.scores import CODING_SCHEME
from cadnode.version import PRODUCT, __version__
from dicom_sr_templates import build_dataset, encode_code
from dicom_sr_templates.document import build_study_reference
from dicom_sr_templates.encoding import Attributes, build_attributes, build_instance

CAD_SR_SERIES = 1
MEASUREMENT_REPORT_SERIES = 2
PRESENTATION_STATE_SERIES = 3
SUMMARY_IMAGE_SERIES = 4
REJECTION_NOTE_SERIES = 5
FIRST_SEGMENTATION_SERIES = 10


@dataclass(frozen=True)
class Series:
    """One of a revision's series. The same content always gets the same UIDs."""

    revision: Revision
    offset: int  # added to the revision's base Series Number
    variant: str = ""  # distinguishes series with the same offset

    @property
    def number(self) -> int:
        """Its Series Number, which sorts results after the images, and revisions in their order."""
        return 9000 + 100 * self.revision.number + self.offset

    @property
    def uid(self) -> str:
        """Its Series Instance UID."""
        return self._derive_uid("series")

    def derive_instance_uid(self, instance_number: int = 1) -> str:
        """Return the SOP Instance UID of the object that has this Instance Number."""
        return self._derive_uid(f"instance {instance_number}")

    def _derive_uid(self, part: str) -> str:
        revision = self.revision
        series_key = f"{revision.number}/{self.offset}{self.variant}"
        return derive_uid(revision.reading.study_instance_uid, revision.fingerprint, __version__, series_key, part)


class InstanceUids(NamedTuple):
    """The UIDs by which a result refers to an object."""

    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str


def get_instance_uids(header: Header) -> InstanceUids:
    """Return an object's UIDs, with a derived Series Instance UID if it lacks one."""
    series_uid = header.series_instance_uid or derive_uid(header.sop_instance_uid)
    return InstanceUids(header.sop_class_uid, header.sop_instance_uid, series_uid)


def build_report(series: Series, content: Attributes, title: str) -> Dataset:
    """Return an SR document that names the coding scheme of its scores, and the documents that it replaces."""
    sop_class_uid = dict(content)["SOPClassUID"]
    earlier = [header for header in series.revision.superseded if header.sop_class_uid == sop_class_uid]
    predecessors = [build_study_reference(earlier[0].study_instance_uid, earlier)] if earlier else None
    scheme = build_attributes(CodingSchemeDesignator=CODING_SCHEME, CodingSchemeName=f"{PRODUCT} scores")
    context = build_attributes(CodingSchemeIdentificationSequence=[scheme], PredecessorDocumentsSequence=predecessors)
    numbering = build_attributes(
        SeriesNumber=series.number, SeriesInstanceUID=series.uid, SOPInstanceUID=series.derive_instance_uid()
    )
    report = build_instance(content + context + numbering, select_character_set(series.revision.patient_header))
    return add_common_attributes(series.revision, report, title)


def add_common_attributes(revision: Revision, result: Dataset, title: str) -> Dataset:
    """Add the patient, study, Series Description and equipment attributes to `result`, and return it."""
    copy_identity(revision.identity, revision.patient_header, result)
    revised = f", revision {revision.number}" if revision.number > 1 else ""
    result.SeriesDescription = f"{title} (research only{revised})"
    result.Manufacturer = PRODUCT
    result.ManufacturerModelName = PRODUCT
    result.SoftwareVersions = revision.version
    result.ContributingEquipmentSequence = [_build_contributing_equipment(revision.version)]
    return result


def _build_contributing_equipment(version: str) -> Dataset:
    return build_dataset(
        PurposeOfReferenceCodeSequence=[encode_code(codes.DCM.ProcessingEquipment)],
        Manufacturer=PRODUCT,
        SoftwareVersions=version,
        ContributionDescription=RESEARCH_NOTICE,
    )
