"""Lists the exams that a node holds, whether or not it has reported them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.intake.header import read_partial_header
from cadnode.results.tables.exam import EXAM_KEYWORDS, ExamMetadata, describe_exam
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.retrievals import list_incomplete_studies
from cadnode.store.tables.studies import Instance, Study, StudyState

_BATCH_SIZE = 200
_WAITING = "It has images that wait to be read or reported."
_NOT_RETRIEVED = "It has not been retrieved whole yet."
_OTHER_PATIENT = "The report under its Study Instance UID is another patient's."
_MESSAGE_BY_STATE: dict[str, str] = {
    StudyState.COLLECTING: _WAITING,
    StudyState.REPORTING: _WAITING,
    StudyState.FAILED: "Its latest report could not be made. Try `cadnode retry`.",
    StudyState.TOO_OLD: "It is older than receiver.max_study_age_days.",
}


def iter_stored_exams(
    database: Database, data_directory: DataDirectory, since: date | None, until: date | None
) -> Iterator[ExamMetadata]:
    """Yield the exams with a study date from `since` to `until`, in order of arrival."""
    with database.read() as session:
        retrieval_gaps = {uid: message or _NOT_RETRIEVED for uid, message in list_incomplete_studies(session).items()}
    for study in _iter_studies(database, since, until):
        yield from _iter_study_exams(study, data_directory, retrieval_gaps.get(study.uid))


def _iter_studies(database: Database, since: date | None, until: date | None) -> Iterator[Study]:
    """Each batch has a separate transaction, so that a long export blocks nothing."""
    query = select(Study).options(selectinload(Study.instances), selectinload(Study.reports))
    if since:
        query = query.where(Study.study_date >= since.isoformat())
    if until:
        query = query.where(Study.study_date <= until.isoformat())
    last_id = 0
    while True:
        with database.read() as session:
            batch = session.scalars(query.where(Study.id > last_id).order_by(Study.id).limit(_BATCH_SIZE)).all()
        if not batch:
            return
        yield from batch
        last_id = batch[-1].id


def _iter_study_exams(study: Study, data_directory: DataDirectory, retrieval_gap: str | None) -> Iterator[ExamMetadata]:
    """Yield the study's own exam, and one for each other patient under its Study Instance UID."""
    patient_instances = []
    instances_by_other_patient: dict[tuple[str | None, ...], list[Instance]] = {}
    for instance in study.instances:
        if instance.reconciliation_status == ReconciliationStatus.OTHER_PATIENT:
            instances_by_other_patient.setdefault((instance.patient_id, instance.issuer), []).append(instance)
        else:
            patient_instances.append(instance)

    exam = _describe_instances(study, patient_instances, data_directory)
    error_message = _MESSAGE_BY_STATE.get(study.state) or retrieval_gap
    if study.patient_id is not None:  # as in the latest report, even if a correction waits or the header is lost
        exam = replace(exam, patient_id=study.patient_id, accession_number=study.accession_number or "")
    if study.reports:
        yield replace(exam, revision=study.reports[-1].revision, problem=error_message)
    else:
        yield replace(exam, problem=error_message or "It has no image.")
    for instances in instances_by_other_patient.values():
        yield replace(_describe_instances(study, instances, data_directory), problem=_OTHER_PATIENT)


def _describe_instances(study: Study, instances: list[Instance], data_directory: DataDirectory) -> ExamMetadata:
    """Describe an exam from the header of one of `instances`, preferring current, then read, then later ones."""

    def get_rank(instance: Instance) -> tuple[bool, bool, int]:
        return (
            instance.reconciliation_status == ReconciliationStatus.CURRENT,
            instance.status == Status.READ,
            instance.arrival_sequence,
        )

    ranked = sorted(instances, key=get_rank)
    paths = {
        instance.sop_instance_uid: data_directory.get_object_or_header_path(instance.sha256) for instance in ranked
    }
    files = {uid: str(path.relative_to(data_directory.root)) for uid, path in paths.items()}
    best_instance = ranked[-1]
    header = read_partial_header(paths[best_instance.sop_instance_uid], EXAM_KEYWORDS)
    exam = describe_exam(header, files, best_instance.calling_ae_title)
    return replace(exam, study_instance_uid=study.uid)
