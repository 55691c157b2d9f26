"""Enums of the options for reading and reporting, and of node and user roles."""

from enum import StrEnum


class PointName(StrEnum):
    """The operating points, from the fewest marks to the most."""

    SPECIFIC = "specific"
    DEFAULT = "default"
    SENSITIVE = "sensitive"


class View(StrEnum):
    """The views that a site can expect of each breast."""

    CC = "CC"
    MLO = "MLO"
    ML = "ML"
    LM = "LM"
    XCCL = "XCCL"


STANDARD_VIEWS = (View.CC, View.MLO)


class DistortionMethod(StrEnum):
    """How architectural distortion is searched for."""

    LEARNED = "learned"  # the networks' own candidates
    COMBINED = "combined"  # the networks' candidates, also scored by the cascade
    CASCADE = "cascade"  # the published cascade of SVMs, on points of the parenchyma
    CASCADE_WHOLE_BREAST = "cascade_whole_breast"  # the same, on four times as many points of all tissue

    @property
    def uses_networks(self) -> bool:
        """Whether the candidates come from the networks."""
        return self in (DistortionMethod.LEARNED, DistortionMethod.COMBINED)


class ResultKind(StrEnum):
    """The kinds of DICOM object that a destination can get."""

    CAD_SR = "cad_sr"
    MEASUREMENT_REPORT = "measurement_report"
    SEGMENTATION = "segmentation"
    PRESENTATION_STATE = "presentation_state"
    SUMMARY_IMAGE = "summary_image"


REJECTION_NOTE = "rejection_note"  # delivered like a result, but not one that settings list
DEFAULT_OBJECTS = frozenset({ResultKind.CAD_SR, ResultKind.MEASUREMENT_REPORT, ResultKind.SEGMENTATION})


class Viewer(StrEnum):
    """The viewer for which objects are written."""

    STANDARD = "standard"
    OHIF = "ohif"  # its Segmentations deviate from the DICOM standard


class NodeRole(StrEnum):
    """The parts of a node, which can run on separate machines."""

    RECEIVER = "receiver"
    WORKER = "worker"
    SENDER = "sender"
    CONSOLE = "console"


class UserRole(StrEnum):
    """What a user of the console may do."""

    VIEWER = "viewer"
    AUDITOR = "auditor"
    ADMIN = "admin"
