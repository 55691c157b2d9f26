"""Findings with the names and UIDs that they have in every result object."""

from dataclasses import dataclass
from typing import Any

from pydicom.uid import generate_uid

from cadnode.findings.lesions import Finding
from cadnode.findings.readings import ImageReading, StudyReading
from cadnode.results.lesion_codes import KINDS
from cadnode.version import PRODUCT


@dataclass(frozen=True)
class Mark:
    """A finding that some operating point marks, with its number and UIDs."""

    image: ImageReading
    finding: Finding
    number: int
    tracking_uid: str
    lesion_uid: str  # the same in every image of a lesion

    @property
    def title(self) -> str:
        """The lesion's name, such as Mass 1."""
        return f"{KINDS[self.finding.kind].title} {self.number}"

    @property
    def name(self) -> str:
        """The mark's name, such as Mass 1 (L CC)."""
        return f"{self.title} ({self.image.label})"

    @property
    def caption(self) -> str:
        """The label that is drawn beside a shown mark, with the score that was thresholded."""
        if self.finding.birads is None:  # releases up to 0.2.0 marked by score
            return f"{self.title}, score {self.finding.score:.2f}"
        return f"{self.title}, suspicion {self.finding.suspicion:.2f}"


def derive_uid(*parts: str) -> str:
    """Return a UID that is a deterministic function of `parts`, so that a repeated step gives the same UIDs."""
    return generate_uid(entropy_srcs=["|".join((PRODUCT, *parts))])


def get_finding_attributes(finding: Finding) -> dict[str, Any]:
    """Return the descriptive attributes of `finding`, under their keys in findings.json."""
    location = finding.location
    return {
        "suspicion": finding.suspicion,
        "suspicious": finding.suspicious,
        "birads": finding.birads,
        "shape": finding.shape,
        "margins": finding.margins,
        "calcifications": finding.calcifications,
        "long_axis_mm": finding.long_axis_mm,
        "area_mm2": finding.area_mm2,
        "nipple_distance_mm": location and location.nipple_distance_mm,
        "depth": location and location.depth,
        "region": location and location.region,
    }


def build_marks(reading: StudyReading) -> list[Mark]:
    """Name the findings of any operating point. The shown come first, so that their numbers have no gaps."""
    entries: list[tuple[ImageReading, Finding]] = []
    for image in reading.read:
        entries += [(image, finding) for finding in image.findings if finding.operating_point is not None]
    entries.sort(key=lambda entry: not entry[1].shown)

    marks = []
    lesion_numbers: dict[str, int] = {}
    lesion_uid_of_pair: dict[int, str] = {}
    for image, finding in entries:
        model = image.earlier_model or reading.model.checksum
        # Not from its score or pairing, which a late view may change while the mark itself stays.
        tracking_uid = derive_uid(image.sop_instance_uid, model, finding.kind, repr(finding.outline))
        lesion_uid = tracking_uid
        if finding.pair:
            lesion_uid = lesion_uid_of_pair.setdefault(finding.pair, derive_uid(tracking_uid, "lesion"))
        number = lesion_numbers.setdefault(lesion_uid, len(lesion_numbers) + 1)
        marks.append(Mark(image, finding, number, tracking_uid, lesion_uid))
    return marks
