"""A study's scores as an HL7 v2.5.1 ORU^R01 message, for a RIS or a worklist."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import hl7
from pydicom.valuerep import PersonName

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import StudyReading
from cadnode.results.report_text import format_study_status
from cadnode.results.revision import RESEARCH_NOTICE, Revision
from cadnode.results.scores import BREAST_SCORE, CODING_SCHEME, EXAM_SCORE, TRIAGE_BAND, TRIAGE_RANK, build_coded_scores
from cadnode.settings import Destination
from cadnode.version import PRODUCT

KIND = "hl7_message"  # of its deliveries

_NOT_READ = "not read"
_NOT_LOCALIZED = "not localized"
_NO_REFERENCE = "no reference"
_NO_IMAGE = "no image"
_SIDES = {"R": "right", "L": "left"}
_EMPTY_MESSAGE = "MSH|^~\\&|"
# hl7 writes other characters up to U+00FF as hexadecimal Latin-1, which a UTF-8 receiver would decode wrongly.
_ASCII_TEXT = re.compile(r"[\x00-\x7e]+")
# It would also write a carriage return as a formatting command, which the types ST and XPN do not allow.
_CONTROL_ESCAPES = {chr(code): f"X{code:02X}" for code in range(0x20)}
# Result statuses (HL7 tables 0123 and 0085). No radiologist has verified a score, so none is final.
_PRELIMINARY = "P"
_CORRECTED = "C"
_WRONG = "W"  # only in OBX-11
_MISFILED_SUMMARY = "WITHDRAWN: the earlier scores were not of this patient, or not of this order."
_MAX_CONTROL_ID_LENGTH = 20

_Fields = dict[int, str | list[str]]  # the text or the components of each field, by its number


class _Observation(NamedTuple):
    code: str
    meaning: str
    value: str | float


def build_result_message(revision: Revision, destination: Destination) -> bytes:
    """Builds the message of a revision. Each has the same observations, so that it replaces all of an earlier one."""
    status = _PRELIMINARY if revision.number == 1 else _CORRECTED
    return _build_message(revision, destination, status, status)


def build_withdrawal_message(revision: Revision, destination: Destination) -> bytes:
    """Builds a message without any score, which marks the results under the identity of `revision` as wrong."""
    reading = replace(revision.reading, images=(), unusable_files=(), missing_views=())
    empty = replace(revision, reading=reading, identity_header=revision.patient_header)
    return _build_message(empty, destination, _CORRECTED, _WRONG)


def _build_message(revision: Revision, destination: Destination, order_status: str, observation_status: str) -> bytes:
    seed = (revision.reading.study_instance_uid, revision.fingerprint, str(revision.number), destination.name)
    message = hl7.parse(_EMPTY_MESSAGE)
    _assign_fields(message, _build_msh_fields(_hash_parts(*seed), destination))
    _append_segment(message, "PID", _build_pid_fields(revision))
    _append_segment(message, "OBR", _build_obr_fields(revision, order_status))
    summary = _MISFILED_SUMMARY if observation_status == _WRONG else format_study_status(revision.reading)
    for number, observation in enumerate(_build_observations(revision, summary), 1):
        _append_segment(message, "OBX", _build_obx_fields(number, observation, observation_status))
    return str(message).encode()


def get_file_name(destination: Destination) -> str:
    """Returns the name of a destination's message among a revision's files."""
    return f"oru_{_hash_parts(destination.name)}.hl7"


def get_control_id(message: bytes) -> str:
    """Returns MSH-10 of a stored `message`, or raises CorruptFileError."""
    parsed = parse_message(message)
    with suppress(KeyError, IndexError, ValueError):
        if parsed and (control_id := parsed["MSH.F10"]):
            return control_id
    raise CorruptFileError("It is not an HL7 message with a control ID in MSH-10.")


def parse_message(content: bytes) -> hl7.Message | None:
    """Returns the message in `content`, or None if it is not HL7. A line feed also ends a segment."""
    try:
        return hl7.parse(content.replace(b"\n", b"\r"), encoding="latin-1")
    except Exception:  # hl7 raises ParseException, IndexError or AssertionError
        return None


def _hash_parts(*parts: str) -> str:
    return hashlib.sha256("|".join(parts).encode()).hexdigest()[:_MAX_CONTROL_ID_LENGTH]


def _build_observations(revision: Revision, summary: str) -> list[_Observation]:
    reading = revision.reading
    # A score of what was read in part has another code, and so is left out.
    scores = {(score.name.value, score.side): round(score.value, 4) for score in build_coded_scores(reading)}
    observations = [
        _Observation("STATUS", "Reading status", _get_reading_status(reading)),
        _Observation(EXAM_SCORE.value, EXAM_SCORE.meaning, scores.get((EXAM_SCORE.value, None), _NOT_READ)),
    ]
    for side, name in _SIDES.items():
        is_imaged = not reading.read or any(image.laterality in (side, None) for image in revision.images)
        is_missing = any(label.startswith(side) for label in reading.missing_views)
        absent = _NOT_READ if is_imaged or is_missing else _NO_IMAGE
        score = scores.get((BREAST_SCORE.value, side), absent)
        observations.append(_Observation(f"{BREAST_SCORE.value}_{side}", f"{BREAST_SCORE.meaning}, {name}", score))
        observations.append(
            _Observation(f"BIRADS_{side}", f"Estimated BI-RADS, {name}", reading.get_birads(side) or absent)
        )
    triage = reading.exam_triage
    missing_views = ", ".join(reading.missing_views) or ("none" if revision.images else _NOT_READ)
    return [
        *observations,
        _Observation("LESIONS", "Lesions marked", _count_lesions(revision)),
        _Observation("DENSITY", "Estimated breast density", reading.density or _NOT_READ),
        _Observation("SUMMARY", "Summary", summary),
        _Observation("STUDY_UID", "Study Instance UID", reading.study_instance_uid),
        _Observation("MODEL", "Release and model", revision.version),
        _Observation("NOTICE", "Notice", RESEARCH_NOTICE),
        _Observation("MISSING_VIEWS", "Missing views", missing_views),
        _Observation(TRIAGE_BAND.value, TRIAGE_BAND.meaning, triage.band if triage else _NOT_READ),
        _Observation(TRIAGE_RANK.value, TRIAGE_RANK.meaning, (triage.rank or _NO_REFERENCE) if triage else _NOT_READ),
    ]


def _count_lesions(revision: Revision) -> int | str:
    """Returns the number of marked lesions, or the reason that 0 would not mean normal."""
    reading = revision.reading
    if revision.shown:
        return len({mark.number for mark in revision.shown})
    if reading.read and (reading.has_unlocalized_finding or not reading.localizes):
        return _NOT_LOCALIZED
    return 0 if reading.is_complete else _NOT_READ


def _get_reading_status(reading: StudyReading) -> str:
    if reading.is_complete:
        return "complete"
    if reading.read:
        return "incomplete"
    return _NOT_READ if reading.unread else "withdrawn"


def _build_msh_fields(control_id: str, destination: Destination) -> _Fields:
    return {
        3: PRODUCT.upper(),
        4: destination.sending_facility.split("^"),  # a setting may have components, as in RIS^1.2.3^ISO
        5: destination.receiving_application.split("^"),
        6: destination.receiving_facility.split("^"),
        7: _format_current_time(),
        9: ["ORU", "R01", "ORU_R01"],
        10: control_id,
        11: "P",  # production
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }


def _build_pid_fields(revision: Revision) -> _Fields:
    header = revision.patient_header
    name = PersonName(header.get_string("PatientName"))
    return {
        1: "1",
        3: [header.get_string("PatientID"), "", "", header.get_string("IssuerOfPatientID")],
        5: [name.family_name, name.given_name, name.middle_name, name.name_suffix, name.name_prefix],
        7: str(revision.identity.PatientBirthDate),
        8: str(revision.identity.PatientSex),
    }


def _build_obr_fields(revision: Revision, status: str) -> _Fields:
    accession_number = revision.patient_header.get_string("AccessionNumber")
    study_date = str(revision.identity.StudyDate)
    study_time = str(revision.identity.StudyTime)[:6]
    return {
        1: "1",
        3: accession_number,  # as the filler order number
        4: ["MAMMO_CAD", "Mammography CAD (research only)", CODING_SCHEME],
        7: f"{study_date}{study_time}" if study_date else "",
        18: accession_number,  # where IHE Radiology puts it
        22: _format_current_time(),
        24: "RAD",
        25: status,
    }


def _build_obx_fields(number: int, observation: _Observation, status: str) -> _Fields:
    value = observation.value
    return {
        1: str(number),
        2: "ST" if isinstance(value, str) else "NM",
        3: [observation.code, observation.meaning, CODING_SCHEME],
        5: value if isinstance(value, str) else f"{value:g}",
        11: status,
    }


def _append_segment(message: hl7.Message, segment_id: str, fields: _Fields) -> None:
    message.append(message.create_segment([message.create_field([segment_id])]))
    _assign_fields(message, fields)


def _assign_fields(message: hl7.Message, fields: _Fields) -> None:
    """Sets `fields` in the last segment of `message`. Each component is escaped (HL7 v2.5.1 2.7)."""
    for field_number, value in fields.items():
        components = [value] if isinstance(value, str) else value
        for component_number, text in enumerate(components, 1):
            if text or component_number == 1:  # so that no field ends with a separator
                escaped = _ASCII_TEXT.sub(lambda match: message.escape(match[0], _CONTROL_ESCAPES), text)
                message[-1].assign_field(escaped, field_number, 1, component_number)


def _format_current_time() -> str:
    return f"{datetime.now().astimezone():%Y%m%d%H%M%S%z}"
