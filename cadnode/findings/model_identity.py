"""Identifies a model bundle, with the thresholds and options that it runs with."""

import hashlib
import math
from dataclasses import dataclass, field

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.triage_reference import TriageReference
from cadnode.options import PointName


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold on suspicion, with its metrics for one kind of lesion on the bundle's validation patients."""

    name: PointName
    threshold: float
    false_marks_per_image: float | None
    sensitivity: float | None


OperatingPoints = dict[Acquisition, tuple[OperatingPoint, ...]]  # each from the specific to the sensitive
KindThresholds = dict[LesionKind, dict[Acquisition, float]]


@dataclass(frozen=True)
class SearchMethod:
    """The algorithm that a setting has selected for one kind of lesion."""

    name: str
    is_default: bool


@dataclass(frozen=True)
class ModelIdentity:
    """A bundle's checksum and thresholds, and the selected reader options."""

    checksum: str
    operating_points: dict[LesionKind, OperatingPoints]  # of each kind that it localizes
    shown_point: PointName = PointName.DEFAULT
    methods: dict[LesionKind, SearchMethod] = field(default_factory=dict)
    synthetic_2d: bool = False
    name: str = ""
    image_operating_points: OperatingPoints = field(default_factory=dict)  # for image-level scores
    highly_suggestive_from: float | None = None  # the score from which BI-RADS 4 becomes 5
    expected_views: tuple[str, ...] = ()  # of each breast, for a complete exam
    trained_thresholds: KindThresholds = field(default_factory=dict)  # the default point's, before calibration moved it
    triage_references: tuple[TriageReference, ...] = ()

    @property
    def version(self) -> str:
        """The short form of the checksum that reports state."""
        return self.checksum[:12]

    @property
    def fingerprint(self) -> str:
        """A digest that differs whenever the same image could read differently. Nodes store it."""
        methods = self.methods.values()
        has_default_methods = all(method.is_default for method in methods)
        if self.shown_point == PointName.DEFAULT and has_default_methods and not self.synthetic_2d:
            return self.checksum
        choices = [self.checksum, self.shown_point, *(method.name for method in methods), str(self.synthetic_2d)]
        return hashlib.sha256(" ".join(choices).encode()).hexdigest()

    @property
    def localizes(self) -> bool:
        """Whether the model gives findings, and not only scores."""
        return bool(self.operating_points)

    @property
    def kinds(self) -> tuple[LesionKind, ...]:
        """The kinds of lesion that a complete reading covers. A model that does not localize must cover all."""
        return tuple(self.operating_points or LesionKind)

    def get_offered_points(self, kind: LesionKind, acquisition: Acquisition) -> tuple[OperatingPoint, ...]:
        """Returns `shown_point` and then the more sensitive operating points, for `kind` and `acquisition`."""
        points = self.operating_points[kind][acquisition]
        names = [point.name for point in points]
        return points[names.index(self.shown_point) :] if points else ()

    def get_lesion_threshold(self, kind: LesionKind, acquisition: Acquisition) -> float:
        """Returns the suspicion from which a lesion is BI-RADS 4 or 5, at most the default point's threshold."""
        threshold = self._get_positive_threshold(self.operating_points[kind][acquisition])
        return min(threshold, self.trained_thresholds.get(kind, {}).get(acquisition, math.inf))

    def get_image_threshold(self, acquisition: Acquisition) -> float:
        """Returns the image-level score from which an image is positive, at most the default point's threshold."""
        return self._get_positive_threshold(self.image_operating_points[acquisition])

    def _get_positive_threshold(self, points: tuple[OperatingPoint, ...]) -> float:
        names = (self.shown_point, PointName.DEFAULT)
        return min((point.threshold for point in points if point.name in names), default=math.inf)
