"""A received file with its reading, and the attributes that distinguish copies of one image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import ImageReading
from cadnode.intake.grayscale import get_modality_transform, get_voi_transform
from cadnode.intake.header import Header
from cadnode.intake.patient import PatientIdentity
from cadnode.intake.shutters import get_display_shutter

_IDENTITY_KEYWORDS = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyDate",
)


@dataclass(frozen=True, eq=False)
class ReceivedInstance:
    """One received file and its reading."""

    header: Header
    image: ImageReading
    association: str | None = None  # None for a file on disk, whose arrival time is unknown
    arrivals: tuple[int, ...] = ()  # the sequence number of each receipt of these bytes, ascending
    is_moved: bool = False  # it came again in another study, for another patient

    @cached_property
    def patient(self) -> PatientIdentity:
        """The patient identity in this copy's header."""
        return PatientIdentity.from_header(self.header)

    @property
    def accession_number(self) -> str:
        """Identifies the order."""
        return self.header.get_string("AccessionNumber")

    @cached_property
    def identity(self) -> tuple[str, ...]:
        """The attributes that identify the patient and the exam, as opposed to those that describe them."""
        return tuple(self.header.get_string(keyword).rstrip("^= ") for keyword in _IDENTITY_KEYWORDS)

    @cached_property
    def display_attributes(self) -> tuple[object, ...]:
        """The attributes whose correction may move the marks."""
        header = self.header
        transforms = None
        with suppress(CorruptFileError):
            transforms = get_modality_transform(header), get_voi_transform(header)
        photometric = header.get_string("PhotometricInterpretation")
        return header.laterality, header.view, header.spacing_mm, photometric, transforms, get_display_shutter(header)

    def has_same_attributes(self, other: "ReceivedInstance") -> bool:
        """Returns whether `other` has the same `identity` and `display_attributes`."""
        return self.identity == other.identity and self.display_attributes == other.display_attributes


def assign_patients(copies: Sequence[ReceivedInstance]) -> dict[ReceivedInstance, int]:
    """Returns an index for each of `copies`, which is equal for those of one patient.

    PatientIdentity.matches is not transitive, so a copy joins a group only if it matches every identity in it.
    """
    groups: list[list[PatientIdentity]] = []
    indices: dict[PatientIdentity, int] = {}
    for patient in dict.fromkeys(copy.patient for copy in copies):
        matching = (index for index, group in enumerate(groups) if all(map(patient.matches, group)))
        indices[patient] = next(matching, len(groups))
        if indices[patient] == len(groups):
            groups.append([])
        groups[indices[patient]].append(patient)
    return {copy: indices[copy.patient] for copy in copies}


def assign_image_keys(images: Sequence[ReceivedInstance]) -> dict[ReceivedInstance, str]:
    """Returns a key for each of `images`, which is equal for the copies of one exposure under any UID."""
    digests = {copy.image.sop_instance_uid: copy.image.pixel_digest for copy in images if copy.image.pixel_digest}
    uids = {copy: copy.image.sop_instance_uid for copy in images}
    return {copy: copy.image.pixel_digest or digests.get(uid) or uid for copy, uid in uids.items()}
