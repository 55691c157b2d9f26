"""Reads back the exams.csv and breasts.csv that `export-results` and `analyze` write."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from cadnode.errors import CadnodeError
from cadnode.findings.conclusion import LOWEST_SUSPICIOUS_CATEGORY
from cadnode.findings.triage import TriageBand
from cadnode.results.tables.columns import ExamStatus, Table
from cadnode.spreadsheets.cells import Density, Integer, Number, Side
from cadnode.spreadsheets.table import read_table

ExamKey = tuple[str, str]
_STANDARD_IMAGE_COUNT = 4


class _ResultRow(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    study_instance_uid: str
    patient_id: str = ""
    score: Number | None = None  # None if nothing was read
    max_image_score: Number | None = None
    birads: Integer | None = None
    status: str = ""

    @model_validator(mode="after")
    def _fill_score(self) -> Self:
        """An incomplete reading has no `score` in the table, and is ranked by the images that were read."""
        if self.score is None and self.max_image_score is not None:
            object.__setattr__(self, "score", self.max_image_score)
            object.__setattr__(self, "status", ExamStatus.INCOMPLETE)
        return self

    @property
    def key(self) -> ExamKey:
        """The exam's key in all three tables. Two patients can share a Study Instance UID by mistake."""
        return self.study_instance_uid, self.patient_id

    @property
    def is_predicted_positive(self) -> bool:
        """Whether the node gave BI-RADS 4 or 5."""
        return self.birads is not None and self.birads >= LOWEST_SUSPICIOUS_CATEGORY


class ExamRow(_ResultRow):
    """A row of exams.csv. The field names are its column names."""

    accession_number: str = ""
    study_date: str = ""
    age: Number | None = None
    unit: str = ""
    make: str = ""
    acquisition: str = ""
    reason: str = ""
    density: Density | None = None
    model: str = ""
    operating_point: str = ""
    triage: str = ""
    images_read: Integer | None = None

    @property
    def is_high(self) -> bool:
        """Whether its band is high. In a table without bands, whether it has BI-RADS 4 or 5."""
        if self.triage or self.max_image_score is not None:
            return self.triage == TriageBand.HIGH
        return self.is_predicted_positive

    @property
    def is_complete(self) -> bool:
        """Whether its score covers the whole exam. That is assumed if `status` is empty."""
        if self.score is None or self.status not in ("", ExamStatus.COMPLETE):
            return False
        # Release 0.3.0 wrote no max_image_score, and did not notice a missing view.
        if self.max_image_score is None and self.images_read is not None:
            return self.images_read >= _STANDARD_IMAGE_COUNT
        return True

    @property
    def is_incomplete(self) -> bool:
        """Whether some image or some search is missing from its score."""
        return self.status == ExamStatus.INCOMPLETE

    @property
    def patient(self) -> str:
        """The Patient ID. An exam without one counts as a patient of its own."""
        return self.patient_id or self.study_instance_uid


class BreastRow(_ResultRow):
    """A row of breasts.csv."""

    side: Side | None = None


def read_exams(directory: Path) -> list[ExamRow]:
    """Returns the rows of a directory's exams.csv."""
    path = directory / Table.EXAMS
    if not path.is_file():
        raise CadnodeError(f"{directory} has no exams.csv. Name a directory that export-results or analyze wrote.")
    exams = read_table(path, ExamRow)
    if all(exam.score is None for exam in exams):
        raise CadnodeError(f"{path}: no exam has a score.")
    return exams


def read_breasts(directory: Path) -> dict[ExamKey, list[BreastRow]]:
    """Returns, by exam, the breasts that have a side and a score. There are none without a breasts.csv."""
    path = directory / Table.BREASTS
    breasts: dict[ExamKey, list[BreastRow]] = {}
    for breast in read_table(path, BreastRow) if path.exists() else []:
        if breast.side and breast.score is not None:
            breasts.setdefault(breast.key, []).append(breast)
    return breasts
