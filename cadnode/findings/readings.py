"""The readings of an image and of a study."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from cadnode.findings.assessment import Assessment
from cadnode.findings.conclusion import Conclusion, CoverageGap, ImageCoverage, collect_gaps, select_gaps
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.mammogram import format_view_label
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.triage import Triage, TriageBand, compute_triage

_NO_STORED_REASON = "Its pixels are too coarse to show them."  # the only cause in release 0.2.0


class Status(StrEnum):
    """The outcome of reading an object."""

    READ = "read"
    SKIPPED = "skipped"
    FAILED = "failed"


class ReconciliationStatus(StrEnum):
    """Whether a received object is one that its study's report covers."""

    CURRENT = "current"
    SUPERSEDED = "superseded"  # by a corrected or an intact copy
    REJECTED = "rejected"  # by a rejection note
    OTHER_PATIENT = "other_patient"
    TOO_OLD = "too_old"  # it is older than receiver.max_study_age_days


@dataclass(frozen=True)
class ImageReading:
    """The outcome for one received object: an assessment, or the reason that there is none."""

    sop_instance_uid: str
    status: Status
    reason: str | None = None
    assessment: Assessment | None = None
    laterality: str | None = None
    view: str | None = None
    is_image: bool = True
    is_mammogram: bool = True  # False for objects that need no reading, which do not affect the study's status
    is_synthetic: bool = False  # made from tomosynthesis
    is_companion: bool = False  # of a view that was read, so that it needs no reading of its own
    standing: ReconciliationStatus = ReconciliationStatus.CURRENT
    earlier_model: str | None = None  # the fingerprint of the model that read it, if that is not the report's
    pixel_digest: str | None = field(default=None, repr=False)  # of the stored pixels, whatever the header says

    def __post_init__(self) -> None:
        if not (self.status is Status.READ) == (self.assessment is not None) == (self.reason is None):
            raise ValueError(f"status is {self.status}: READ requires only assessment, any other status only reason")

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every finding, weak candidates included."""
        return self.assessment.findings if self.assessment else ()

    @property
    def shown(self) -> tuple[Finding, ...]:
        """The findings that are marked."""
        return tuple(finding for finding in self.findings if finding.shown)

    @property
    def has_unlocalized_finding(self) -> bool:
        """Whether its image-level score is positive although it has no shown mark."""
        return bool(self.assessment and self.assessment.has_unlocalized_finding)

    @property
    def label(self) -> str:
        """The side and view, such as R MLO."""
        return format_view_label(self.laterality, self.view) or "Unknown view"


@dataclass(frozen=True)
class StudyReading:
    """The readings of all of a study's objects."""

    study_instance_uid: str
    images: tuple[ImageReading, ...]
    model: ModelIdentity
    unusable_files: tuple[str, ...] = ()  # the reason, for each file beside the study's that could not be parsed
    missing_views: tuple[str, ...] = ()  # labels such as "L CC"

    @cached_property
    def read(self) -> tuple[ImageReading, ...]:
        """The images that have an assessment."""
        return tuple(image for image in self.images if image.status is Status.READ)

    @cached_property
    def unread(self) -> tuple[ImageReading, ...]:
        """The mammograms that lack a reading which they need. If nothing at all was read, every image."""
        current = [image for image in self.images if image.standing is ReconciliationStatus.CURRENT]
        unread = [image for image in current if image.status is not Status.READ]
        if not self.read:
            return tuple(image for image in unread if image.is_image)
        return tuple(image for image in unread if image.is_mammogram and not image.is_companion)

    @cached_property
    def not_analysed(self) -> tuple[ImageReading, ...]:
        """The companions and rejected images, which a report names although they leave it complete."""
        companions = [
            image for image in self.images if image.is_companion and image.standing is ReconciliationStatus.CURRENT
        ]
        rejected = [
            image for image in self.images if image.is_image and image.standing is ReconciliationStatus.REJECTED
        ]
        return (*companions, *rejected)

    @property
    def partly_searched(self) -> tuple[ImageReading, ...]:
        """The images that were read, but not in all their tissue for every kind of lesion."""
        return tuple(image for image in self.read if self.get_failed_searches(image))

    @property
    def other_patient_images(self) -> tuple[ImageReading, ...]:
        """The images that share the Study Instance UID but not the patient, which no DICOM object refers to."""
        return tuple(image for image in self.images if image.standing is ReconciliationStatus.OTHER_PATIENT)

    @cached_property
    def gaps(self) -> tuple[CoverageGap, ...]:
        """The coverage gaps that make the exam incomplete."""
        images = (
            ImageCoverage(image.laterality, image.view, image.reason, self.get_failed_searches(image))
            for image in self.unread + self.read
        )
        return collect_gaps(images, self.unusable_files, self.missing_views, bool(self.other_patient_images))

    @cached_property
    def conclusion(self) -> Conclusion:
        """The reportable score and category of the whole exam."""
        return _conclude(self.images, self.gaps)

    @property
    def is_complete(self) -> bool:
        """Whether every expected view was read, in all its tissue, for every kind of lesion that the model detects."""
        return self.conclusion.is_complete

    @property
    def exam_triage(self) -> Triage | None:
        """The exam's band and rank. An exam that is not complete is either high or has none."""
        if not self.read:
            return None
        present = [image.assessment for image in self.images if image.assessment and not image.earlier_model]
        earlier = [image.assessment for image in self.images if image.assessment and image.earlier_model]
        triage = compute_triage(present, self.model, earlier)
        return triage if self.is_complete or triage.band is TriageBand.HIGH else None

    @property
    def localizes(self) -> bool:
        """Whether its model gives findings, as does any earlier model that read one of the images."""
        return self.model.localizes and all(image.assessment.localizes for image in self.images if image.assessment)

    @property
    def has_unlocalized_finding(self) -> bool:
        """Whether any image has a positive score and no shown mark."""
        return any(image.has_unlocalized_finding for image in self.images)

    @property
    def score(self) -> float | None:
        """The highest score of any image, or None unless the exam is complete."""
        return self.conclusion.exam_score

    @property
    def density(self) -> str | None:
        """The highest density category of any image."""
        densities = (image.assessment.density for image in self.images if image.assessment)
        return max(filter(None, densities), default=None)

    def get_failed_searches(self, image: ImageReading) -> dict[LesionKind, str]:
        """Returns the reason for each kind of lesion for which `image` was not searched completely."""
        assessment = image.assessment
        if assessment is None:
            return {}
        reasons = {}
        for kind in self.model.kinds:
            if kind not in assessment.searched:
                reasons[kind] = assessment.not_searched.get(kind, _NO_STORED_REASON)
            elif assessment.hidden_tissue:
                reasons[kind] = assessment.hidden_tissue
        return reasons

    def conclude_breast(self, laterality: str | None) -> Conclusion:
        """Returns what may be reported of the breast `laterality`, or with None of the images of unknown side."""
        images = (image for image in self.images if image.laterality == laterality)
        return _conclude(images, select_gaps(self.gaps, laterality))

    def conclude_image(self, image: ImageReading) -> Conclusion:
        """Returns what may be reported of `image`, whose category comes from all received views of its breast."""
        gaps = select_gaps(self.gaps, image.laterality)
        return _conclude([image], tuple(gap for gap in gaps if not gap.is_missing_view))

    def get_birads(self, laterality: str | None) -> int | None:
        """Returns the highest category of a breast's images. Below 4, none is given unless the breast is complete."""
        return self.conclude_breast(laterality).birads


def _conclude(images: Iterable[ImageReading], gaps: tuple[CoverageGap, ...]) -> Conclusion:
    assessments = [image.assessment for image in images if image.assessment]
    return Conclusion.from_images([(assessment.malignancy, assessment.birads) for assessment in assessments], gaps)
