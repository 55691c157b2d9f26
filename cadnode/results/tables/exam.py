"""The columns of an exam that do not come from its findings: patient, date, modality and source files."""

import re
from dataclasses import dataclass

from cadnode.intake.header import Header
from cadnode.intake.load import get_acquisition

EXAM_KEYWORDS = (  # the attributes that describe_exam reads
    "StudyInstanceUID",
    "AccessionNumber",
    "PatientID",
    "StudyDate",
    "PatientAge",
    "PatientBirthDate",
    "StationName",
    "Manufacturer",
    "ManufacturerModelName",
    "DetectorType",
)
_MAX_TEXT_LENGTH = 256
_MAX_AGE_YEARS = 120  # anonymisers write birth dates such as 1900


@dataclass(frozen=True)
class ExamMetadata:
    """One patient's images under one Study Instance UID. The field names are CSV columns and keys of exams.json."""

    study_instance_uid: str
    accession_number: str
    patient_id: str
    study_date: str | None
    age: int | None
    unit: str
    make: str
    unit_model: str
    acquisition: str
    source_files: dict[str, str]  # by SOP Instance UID
    revision: int | None = None  # None if no report covers it
    problem: str | None = None  # why it has no report, or a coverage gap that its report does not state


def describe_exam(header: Header, source_files: dict[str, str], calling_ae_title: str = "") -> ExamMetadata:
    """Describe an exam, as yet without a report, from the header of one of its images."""
    study_date = header.get_date("StudyDate")
    model_name = _get_cell_text(header, "ManufacturerModelName")
    return ExamMetadata(
        study_instance_uid=header.study_instance_uid,
        accession_number=_get_cell_text(header, "AccessionNumber"),
        patient_id=_get_cell_text(header, "PatientID"),
        study_date=study_date.isoformat() if study_date else None,
        age=_compute_age(header),
        unit=_get_cell_text(header, "StationName") or calling_ae_title or model_name,
        make=header.manufacturer,
        unit_model=model_name,
        acquisition=get_acquisition(header),
        source_files=source_files,
    )


def _get_cell_text(header: Header, keyword: str) -> str:
    return header.get_string(keyword)[:_MAX_TEXT_LENGTH].replace("\0", "")  # pandas would end the cell at a NUL


def _compute_age(header: Header) -> int | None:
    """Return the patient's age in whole years: as stated, or else from her birth date."""
    age_match = re.fullmatch("([0-9]{1,3})Y?", header.get_string("PatientAge").upper())
    years = int(age_match[1]) if age_match else 0
    birth_date = header.get_date("PatientBirthDate")
    exam_date = header.get_date("StudyDate")
    if not years and birth_date and exam_date:
        years = exam_date.year - birth_date.year
        if (exam_date.month, exam_date.day) < (birth_date.month, birth_date.day):
            years -= 1
    return years if 0 < years <= _MAX_AGE_YEARS else None
