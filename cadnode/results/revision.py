"""One revision of a study's results: what all of its objects share."""

from dataclasses import dataclass
from functools import cached_property

from pydicom import Dataset

from cadnode.findings.readings import ImageReading, StudyReading
from cadnode.intake.header import Header
from cadnode.intake.patient import PatientIdentity
from cadnode.results.dicom.patient_study import extract_identity
from cadnode.results.fingerprint import compute_report_fingerprint
from cadnode.results.marks import Mark, build_marks
from cadnode.version import __version__

RESEARCH_NOTICE = "Research software, not a certified medical device. Not for diagnosis."


@dataclass(frozen=True, eq=False)
class Revision:
    """A study's reading, with the headers of its images and its revision number."""

    reading: StudyReading
    headers: dict[str, Header]  # by SOP Instance UID
    number: int = 1
    earlier: tuple[Header, ...] = ()  # the objects of the revision before
    identity_header: Header | None = None  # the image that names the patient and study; by default, the first

    @property
    def version(self) -> str:
        """The release and the model that read the study."""
        return f"{__version__} model {self.reading.model.version}"

    def get_version(self, image: ImageReading) -> str:
        """Return the `version` that read an image, which is an earlier one if its reading was kept."""
        return f"earlier model {image.earlier_model[:12]}" if image.earlier_model else self.version

    @property
    def images(self) -> tuple[ImageReading, ...]:
        """The images that the reports refer to: those read, then those that should have been."""
        return self.reading.read + self.reading.unread

    @property
    def patient_header(self) -> Header:
        """The header whose patient and study the results carry."""
        return self.identity_header or self.get_header((self.images or self.reading.images)[0])

    def get_header(self, image: ImageReading) -> Header:
        """Return the header of one of the study's images."""
        return self.headers[image.sop_instance_uid]

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the report's content does."""
        return compute_report_fingerprint(self.reading, self.headers, self.identity)

    @cached_property
    def identity(self) -> Dataset:
        """The patient and study attributes of every result object."""
        return extract_identity(self.patient_header)

    @cached_property
    def marks(self) -> list[Mark]:
        """The marks of all operating points, the shown first."""
        return build_marks(self.reading)

    @property
    def shown(self) -> list[Mark]:
        """The marks of the chosen operating point."""
        return [mark for mark in self.marks if mark.finding.shown]

    def get_shown_marks(self, image: ImageReading) -> list[Mark]:
        """Return the shown marks of one image."""
        return [mark for mark in self.shown if mark.image is image]

    @property
    def superseded(self) -> list[Header]:
        """The earlier objects that this revision replaces, which are never another patient's."""
        patient = PatientIdentity.from_header(self.patient_header)
        return [header for header in self.earlier if PatientIdentity.from_header(header).matches(patient)]
