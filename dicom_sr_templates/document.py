"""The modules that every SR document has in addition to its content tree (PS3.3 C.17.1 and C.17.2)."""

from collections.abc import Sequence
from typing import Protocol

from dicom_sr_templates.encoding import Attributes, build_attributes


class SopInstance(Protocol):
    """The UIDs of a referenced SOP instance."""

    @property
    def sop_class_uid(self) -> str:
        """Its SOP Class UID."""

    @property
    def sop_instance_uid(self) -> str:
        """Its SOP Instance UID."""

    @property
    def series_instance_uid(self) -> str:
        """Its Series Instance UID."""


def build_instance_reference(instance: SopInstance) -> Attributes:
    """Return a SOP Instance Reference (PS3.3 10.8)."""
    return build_attributes(
        ReferencedSOPClassUID=instance.sop_class_uid, ReferencedSOPInstanceUID=instance.sop_instance_uid
    )


def build_study_reference(study_uid: str, instances: Sequence[SopInstance]) -> Attributes:
    """Return a reference to objects of one study, series by series (PS3.3 C.17.2.1)."""
    series = []
    for uid in dict.fromkeys(instance.series_instance_uid for instance in instances):
        members = [build_instance_reference(instance) for instance in instances if instance.series_instance_uid == uid]
        series.append(build_attributes(SeriesInstanceUID=uid, ReferencedSOPSequence=members))
    return build_attributes(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series)


def build_document(sop_class_uid: str, study_uid: str, evidence: Sequence[SopInstance], root: Attributes) -> Attributes:
    """Return a complete, unverified document with the content tree `root`, without a patient or instance UIDs."""
    general = build_attributes(
        SOPClassUID=sop_class_uid,
        Modality="SR",
        InstanceNumber=1,
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CurrentRequestedProcedureEvidenceSequence=[build_study_reference(study_uid, evidence)],
    )
    return general + root
