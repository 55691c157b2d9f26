"""The content of a report, as frozen dataclasses. A constructor raises InvalidReport if it violates its template."""

import math
from dataclasses import dataclass, field
from enum import Enum

from pydicom.sr.coding import Code

from dicom_sr_templates import codes

Point = tuple[float, float]  # (column, row), from the top-left corner of the image's first pixel


class InvalidReport(ValueError):
    """A report violates a rule of its template. The message names the rule."""


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidReport(rule)


class RenderingIntent(Enum):
    """Whether a viewer is to show an item (CID 6034), from the most visible to the least."""

    REQUIRED = codes.PRESENTATION_REQUIRED
    OPTIONAL = codes.PRESENTATION_OPTIONAL
    NOT_FOR_PRESENTATION = codes.NOT_FOR_PRESENTATION


@dataclass(frozen=True)
class Algorithm:
    """Identifies the algorithm that produced a result (TID 4019).

    Args:
        name: The Algorithm Name.
        version: The Algorithm Version.
        parameters: One Algorithm Parameters text each.

    Raises:
        InvalidReport: A string is empty.
    """

    name: str
    version: str
    parameters: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require(all((self.name, self.version, *self.parameters)), "TID 4019: an algorithm's texts cannot be empty")


@dataclass(frozen=True, kw_only=True)
class Image:
    """An entry of the image library (TID 4020).

    Args:
        sop_class_uid, sop_instance_uid, series_instance_uid: The image's UIDs.
        laterality: The breast, such as `codes.LEFT_BREAST`.
        view, view_modifiers: The view code and its modifiers.
        orientation_row, orientation_column: The two values of Patient Orientation.
        study_date, study_time, content_date, content_time: In DICOM's DA and TM formats.
        horizontal_spacing_mm, vertical_spacing_mm: The pixel spacing.
        size: (columns, rows). It is used to validate coordinates, and is not written.

    Raises:
        InvalidReport: `view_modifiers` is set without `view`.
    """

    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    laterality: Code | None = None
    view: Code | None = None
    view_modifiers: tuple[Code, ...] = ()
    orientation_row: str | None = None
    orientation_column: str | None = None
    study_date: str | None = None
    study_time: str | None = None
    content_date: str | None = None
    content_time: str | None = None
    horizontal_spacing_mm: float | None = None
    vertical_spacing_mm: float | None = None
    size: tuple[int, int] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        _require(self.view or not self.view_modifiers, "TID 4020: view modifiers need a view")


@dataclass(frozen=True, kw_only=True)
class _MarkBase:
    type: Code
    algorithm: Algorithm
    rendering_intent: RenderingIntent = RenderingIntent.REQUIRED
    operating_point: int | None = None
    tracking_identifier: str | None = None
    tracking_uid: str | None = None
    certainty_percent: float | None = None

    def __post_init__(self) -> None:
        _require(0 <= (self.certainty_percent or 0) <= 100, "a certainty lies between 0 and 100 percent")
        if self.operating_point is not None:
            _require(self.operating_point >= 1, "operating point 0 is written as Presentation Required")
            _require(self.rendering_intent is RenderingIntent.OPTIONAL, "only optional marks have an operating point")


@dataclass(frozen=True, kw_only=True)
class Finding(_MarkBase):
    """A lesion in one image (TID 4006).

    Args:
        type: The lesion type. A mass in one view is `codes.DENSITY`.
        algorithm: The detector.
        rendering_intent: Whether a viewer is to present the finding.
        operating_point: For an optional finding, the first operating point that presents it, from 1.
        tracking_identifier, tracking_uid: Identify the finding across objects.
        certainty_percent: From 0 to 100.
        image_uid: The image's SOP Instance UID.
        center: (column, row) in pixels.
        outline: At least three points, or none. The first point is not repeated.
        long_axis_mm, area_mm2: Not allowed for an architectural distortion.
        shape, margins: Only for a density.
        calcifications: The count, only for a calcification cluster.

    Raises:
        InvalidReport: An argument violates these constraints.
    """

    image_uid: str
    center: Point
    outline: tuple[Point, ...] = ()
    long_axis_mm: float | None = None
    area_mm2: float | None = None
    shape: Code | None = None
    margins: tuple[Code, ...] = ()
    calcifications: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.type != codes.BREAST_MASS, "TID 4006: a mass in one view is a Mammography breast density")
        _require(len(self.outline) not in (1, 2), "an outline has three points or more")
        has_size = self.long_axis_mm is not None or self.area_mm2 is not None
        _require(not has_size or self.type != codes.ARCHITECTURAL_DISTORTION, "TID 4006: a distortion has no size")
        has_descriptors = self.shape or self.margins
        _require(not has_descriptors or self.type == codes.DENSITY, "TID 4011: only a density has a shape and margins")
        has_count = self.calcifications is not None
        _require(not has_count or self.type == codes.CALCIFICATION_CLUSTER, "TID 4010: only a cluster has a count")


@dataclass(frozen=True, kw_only=True)
class CompositeFeature(_MarkBase):
    """One lesion in several images (TID 4004).

    Args:
        type: The lesion type, such as `codes.BREAST_MASS`.
        algorithm, rendering_intent, operating_point, tracking_identifier, tracking_uid, certainty_percent: As in
            Finding.
        findings: The lesion's findings, in at least two images.

    Raises:
        InvalidReport: An argument violates these constraints.
    """

    findings: tuple[Finding, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(
            len({finding.image_uid for finding in self.findings}) >= 2, "TID 4004: a composite spans two images or more"
        )


@dataclass(frozen=True, kw_only=True)
class Composition:
    """A breast's density (TID 4007), which refers to its image through the breast outline (TID 4008).

    Args:
        category: A value of `codes.COMPOSITIONS`.
        algorithm: The algorithm that estimated it.
        image_uid: The image's SOP Instance UID.
        breast_outline: (column, row) points in pixels.

    Raises:
        InvalidReport: `breast_outline` has fewer than three points.
    """

    category: Code
    algorithm: Algorithm
    image_uid: str
    breast_outline: tuple[Point, ...]

    def __post_init__(self) -> None:
        _require(len(self.breast_outline) >= 3, "an outline has three points or more")


@dataclass(frozen=True)
class Assessment:
    """An assessment of one breast or of the exam (TID 4002).

    Args:
        category: The category, such as a value of `codes.BIRADS`.
        laterality: The breast, or None for the exam.
    """

    category: Code
    laterality: Code | None = None


@dataclass(frozen=True)
class CalculatedValue:
    """A number for one breast or for the exam (TID 4002).

    Args:
        name: The concept name, from the extensible CID 6142.
        value: The number.
        unit: Its UCUM unit.
        derivation: The method, from CID 6140.
        laterality: The breast, or None for the exam.

    Raises:
        InvalidReport: `value` is not finite.
    """

    name: Code
    value: float
    unit: Code
    derivation: Code
    laterality: Code | None = None

    def __post_init__(self) -> None:
        _require(math.isfinite(self.value), "a calculated value is a finite number")


@dataclass(frozen=True)
class Impression:
    """The overall impression (TID 4002).

    Args:
        algorithm: The algorithm that produced it.
        assessments: The categories of the breasts or of the exam.
        description: The Impression Description.
        calculated_values: Numbers, such as scores.

    Raises:
        InvalidReport: Both `assessments` and `description` are empty.
    """

    algorithm: Algorithm
    assessments: tuple[Assessment, ...] = ()
    description: str | None = None
    calculated_values: tuple[CalculatedValue, ...] = ()

    def __post_init__(self) -> None:
        _require(self.assessments or self.description, "TID 4002: an impression has an assessment or a description")

    @property
    def is_suspicious(self) -> bool:
        """Whether any assessment is BI-RADS 4 or 5."""
        return any(assessment.category in (codes.BIRADS[4], codes.BIRADS[5]) for assessment in self.assessments)


@dataclass(frozen=True)
class OperatingPoint:
    """A row of a detection's operating point table (TID 4023).

    Args:
        description: The CAD Operating Point Description.
        false_markers_per_image: The false-positive rate.
        lesion_sensitivity_percent: The sensitivity, from 0 to 100.
    """

    description: str | None = None
    false_markers_per_image: float | None = None
    lesion_sensitivity_percent: float | None = None


@dataclass(frozen=True, kw_only=True)
class Performed:
    """An attempted detection (TID 4017) or analysis (TID 4018).

    Args:
        type: The lesion type or the analysis type.
        algorithm: The algorithm that ran.
        image_uids: The SOP Instance UIDs of at least one image.
        succeeded: Whether it succeeded on these images.
        operating_points: At least two rows, numbered from 0, or none. Only for a detection.
        recommended_operating_point: An index into `operating_points`.

    Raises:
        InvalidReport: An argument violates these constraints.
    """

    type: Code
    algorithm: Algorithm
    image_uids: tuple[str, ...]
    succeeded: bool = True
    operating_points: tuple[OperatingPoint, ...] = ()
    recommended_operating_point: int | None = None

    def __post_init__(self) -> None:
        _require(self.image_uids, "TID 4017: a detection or analysis names at least one image")
        _require(len(self.operating_points) != 1, "TID 4023: a table has two operating points or more")
        recommended = self.recommended_operating_point
        _require(recommended in (None, *range(len(self.operating_points))), "TID 4023: no such operating point")


@dataclass(frozen=True, kw_only=True)
class MammographyCadReport:
    """A report (TID 4000). Its summaries are derived from its content.

    Args:
        images: The image library, which lists each image once.
        detections, analyses: Together they cover exactly `images`.
        marks: The lesions. Each finding lies within an image on which a detection succeeded.
        impression: The overall impression.
        compositions: The breast densities.
        has_unlocalized_finding: Makes the summary "with findings". It requires an assessment of BI-RADS 4 or 5, and no
            `marks`.

    Raises:
        InvalidReport: An argument violates these constraints, or a finding's operating point is not in its table.
    """

    images: tuple[Image, ...]
    detections: tuple[Performed, ...]
    analyses: tuple[Performed, ...] = ()
    marks: tuple[Finding | CompositeFeature, ...] = ()
    impression: Impression | None = None
    compositions: tuple[Composition, ...] = ()
    has_unlocalized_finding: bool = False

    def __post_init__(self) -> None:
        if self.has_unlocalized_finding:
            is_valid = not self.marks and self.impression and self.impression.is_suspicious
            _require(is_valid, "has_unlocalized_finding needs an assessment of BI-RADS 4 or 5, and no marks")
        images = {image.sop_instance_uid: image for image in self.images}
        _require(images and len(images) == len(self.images), "TID 4000: the library lists each image once")
        attempted_uids = {uid for performed in self.detections + self.analyses for uid in performed.image_uids}
        _require(attempted_uids == set(images), "TID 4000: detections and analyses cover exactly the library's images")
        has_table = any(analysis.operating_points for analysis in self.analyses)
        _require(not has_table, "TID 4018: an analysis has no operating points")
        searched = {uid for detection in self.detections if detection.succeeded for uid in detection.image_uids}
        for finding in self.findings:
            _require(finding.image_uid in searched, "a finding lies on an image for which a detection succeeded")
            if finding.operating_point is not None:
                max_point = self.get_max_operating_point(finding)
                _require(finding.operating_point <= max_point, "a finding's operating point is in its table")
            columns, rows = images[finding.image_uid].size or (math.inf, math.inf)
            is_inside = all(0 <= x <= columns and 0 <= y <= rows for x, y in (finding.center, *finding.outline))
            _require(is_inside, "a finding's coordinates lie within its image")
        for composition in self.compositions:
            _require(composition.image_uid in images, "a composition's image is in the library")

    def get_max_operating_point(self, finding: Finding) -> int:
        """Return the last index of the operating point table that applies to `finding`, or -1 if there is none.

        The table is that of the detection of the finding's type on its image, or else of any detection on that image.
        """
        on_image = [detection for detection in self.detections if finding.image_uid in detection.image_uids]
        same_type = [detection for detection in on_image if detection.type == finding.type]
        return max(len(detection.operating_points) for detection in same_type or on_image) - 1

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every single-image finding, those within composite features too."""
        findings: list[Finding] = []
        for mark in self.marks:
            if isinstance(mark, CompositeFeature):
                findings += mark.findings
            else:
                findings.append(mark)
        return tuple(findings)

    @property
    def summary(self) -> Code:
        """The CAD Processing and Findings Summary (CID 6047)."""
        status = compute_status(self.detections + self.analyses)
        has_findings = self.marks or self.has_unlocalized_finding
        if status == codes.SUCCEEDED:
            return codes.ALL_SUCCEEDED_WITH_FINDINGS if has_findings else codes.ALL_SUCCEEDED_WITHOUT_FINDINGS
        if status == codes.PARTIALLY_SUCCEEDED:
            return codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS if has_findings else codes.NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS
        return codes.NONE_SUCCEEDED


def compute_status(performed: tuple[Performed, ...]) -> Code:
    """Return the combined status of the detections or analyses `performed` (CID 6042)."""
    if not performed:
        return codes.NOT_ATTEMPTED
    if all(entry.succeeded for entry in performed):
        return codes.SUCCEEDED
    if any(entry.succeeded for entry in performed):
        return codes.PARTIALLY_SUCCEEDED
    return codes.FAILED
