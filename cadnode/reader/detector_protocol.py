"""The protocol that the detector of each kind of lesion follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cadnode.findings.lesions import Finding
from cadnode.reader.detection_context import DetectionContext


@dataclass(frozen=True)
class DetectionResult:
    """A detector's findings before thresholding, and the area that it searched."""

    findings: Sequence[Finding]
    area_mm2: float
    image_features: dict[str, float] = field(default_factory=dict)  # image-level features


@dataclass(frozen=True)
class DetectionSkipped:
    """The reason that a detector did not run."""

    reason: str


class LesionDetector(Protocol):
    """Searches for one kind of lesion."""

    def search(self, context: DetectionContext) -> DetectionResult | DetectionSkipped:
        """Returns the findings and the area covered, or the reason that the image was not searched."""
