"""Looks up the patients and exams of audit events, which store only Study Instance UIDs."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from cadnode.admin.audit.query import AuditQuery
from cadnode.admin.formatting import format_person_name
from cadnode.store.search import has_patient_id
from cadnode.store.tables.identities import Identity
from cadnode.store.tables.studies import Study

MAX_PATIENT_COUNT = 50


@dataclass(frozen=True)
class AuditedExam:
    """A study under its current identity."""

    study_id: int
    study_instance_uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    other_patient_ids: list[str]  # that it has been filed under


@dataclass(frozen=True)
class Patient:
    """One Patient ID. Each study without one counts as a patient of its own."""

    patient_id: str
    names: list[str]
    exams: int
    last_study_date: str | None
    study_instance_uid: str | None  # set if there is no Patient ID


def list_exams(session: Session, condition: ColumnElement[bool]) -> list[AuditedExam]:
    """Returns the exams of the studies that match `condition`."""
    patient_ids = defaultdict(set)
    for study_id, patient_id in session.execute(
        select(Identity.study_id, Identity.patient_id).join(Study).where(condition)
    ):
        patient_ids[study_id].add(patient_id)
    columns = Study.id, Study.uid, Study.patient_id, Study.patient_name, Study.accession_number, Study.study_date
    studies = session.execute(select(*columns).where(condition).order_by(Study.id))
    return [
        AuditedExam(
            study_id=study_id,
            study_instance_uid=uid,
            patient_id=patient_id or "",
            patient_name=format_person_name(patient_name),
            accession_number=accession_number or "",
            study_date=study_date or "",
            other_patient_ids=sorted(patient_ids[study_id] - {patient_id, ""}),
        )
        for study_id, uid, patient_id, patient_name, accession_number, study_date in studies
    ]


def list_matching_patients(session: Session, query: AuditQuery) -> list[Patient]:
    """Returns the patients that match `query`, by name, up to `MAX_PATIENT_COUNT`."""
    uid_without_id = case((Identity.patient_id == "", Study.uid))
    matches = (
        select(Identity.patient_id, uid_without_id.label("uid"), Identity.name_key)
        .join(Study)
        .where(*query.build_identity_filters())
        .subquery()
    )
    patients = select(matches.c.patient_id, matches.c.uid).group_by(matches.c.patient_id, matches.c.uid)
    by_name = patients.order_by(func.min(matches.c.name_key), matches.c.patient_id).limit(MAX_PATIENT_COUNT)
    return [_load_patient(session, patient_id, uid) for patient_id, uid in session.execute(by_name).all()]


def matches_single_exam(session: Session, query: AuditQuery) -> bool:
    """Returns whether `query` matches exactly one study, which may have been filed under two Patient IDs."""
    studies = select(Identity.study_id).distinct().where(*query.build_identity_filters())
    return len(session.scalars(studies.limit(2)).all()) == 1


def _load_patient(session: Session, patient_id: str, study_uid: str | None) -> Patient:
    patient_filter = Study.uid == study_uid if study_uid else has_patient_id(patient_id)
    rows = session.execute(
        select(Identity.patient_name, Study.id, Study.study_date).join(Study).where(patient_filter)
    ).all()
    return Patient(
        patient_id=patient_id,
        names=sorted({format_person_name(row.patient_name) for row in rows} - {""}),
        exams=len({row.id for row in rows}),
        last_study_date=max((row.study_date for row in rows if row.study_date), default=None),
        study_instance_uid=study_uid,
    )
