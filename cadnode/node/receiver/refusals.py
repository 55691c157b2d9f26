"""Records an object that was refused or interrupted, so that its study is not reported as complete without it."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.intake.header import Header, read_header, read_partial_header
from cadnode.node.receiver.ingest import ReceivedObject, add_to_study, create_instance
from cadnode.node.receiver.refused_object import RefusedObject
from cadnode.settings import ReceiverSettings
from cadnode.store import audit, retrievals
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.studies import work
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Study, StudyState
from cadnode.store.text_normalization import sanitize_text

_MAX_REFUSALS_PER_STUDY = 1000  # further ones are listed without a study


def record_refusal(
    database: Database, data_directory: DataDirectory, refused: RefusedObject, settings: ReceiverSettings
) -> None:
    """Stores the header of `refused` as a failed image of its study. Raises OSError or DBAPIError to be retried."""
    sha256 = _compute_key(refused.header_file or refused.sop_instance_uid.encode())
    path = data_directory.get_header_path(sha256)
    data_directory.write(path, refused.header_file)
    header, has_study_uid = _read_partial_header(path)
    uid = _get_instance_uid(refused, header)
    with database.write() as session:
        is_retrieved = retrievals.is_retrieved(session, header.study_instance_uid, False)
        # It is silent, so that it adds no destination to its study.
        caller = refused.calling_ae_title
        received = ReceivedObject(
            path, sha256, uid, caller, refused.association, is_silent=True, is_retrieved=is_retrieved
        )
        copies = session.scalars(select(Instance).filter_by(sop_instance_uid=uid)).all()
        known = session.scalar(select(Instance).filter_by(sha256=sha256))
        is_listed = known is not None and known.stage is not None
        is_duplicate = any(_has_prefix(data_directory, copy, refused.header_file) for copy in copies)
        study = None
        if not (is_listed or is_duplicate) and (has_study_uid or not copies):
            instance = known or create_instance(uid, header, received)
            _mark_refused(instance, refused.reason)
            if not has_study_uid:
                _assign_to_study(session, instance, refused.previous_study_uid)
            elif _count_refusals(session, header.study_instance_uid) < _MAX_REFUSALS_PER_STUDY:
                add_to_study(session, instance, header, received, settings)
                instance.status = Status.FAILED
                for copy in copies:
                    if copy.refusal and copy is not instance:
                        copy.clear_failure()
            session.add(instance)
            study = instance.study
        elif known is None:
            path.unlink(missing_ok=True)
        _audit_refusal(session, refused, uid, study.uid if study else header.study_instance_uid)


def record_refusal_by_uids(database: Database, data_directory: DataDirectory, refused: RefusedObject) -> None:
    """Stores `refused` as an unusable file of its study, with no attribute but UIDs. For when record_refusal fails."""
    with data_directory.create_temporary_directory() as directory:
        path = directory / "header.dcm"
        path.write_bytes(refused.header_file)
        header = read_partial_header(path, ("SOPInstanceUID", "StudyInstanceUID"))
    uid = _get_instance_uid(refused, header)
    study_uid = header.study_instance_uid or refused.previous_study_uid
    sha256 = _compute_key(uid.encode())
    data_directory.write(data_directory.get_header_path(sha256), b"")
    with database.write() as session:
        instance = session.scalar(select(Instance).filter_by(sha256=sha256)) or Instance(
            sop_instance_uid=uid,
            sha256=sha256,
            calling_ae_title=refused.calling_ae_title,
            is_silent=True,
            association=refused.association,
            received_at=time.time(),
        )
        _mark_refused(instance, refused.reason)
        _assign_to_study(session, instance, study_uid)
        session.add(instance)
        _audit_refusal(session, refused, uid, study_uid)


def _compute_key(content: bytes) -> str:
    """Returns an Instance.sha256. The prefix keeps it apart from that of a received file without pixel data."""
    return hashlib.sha256(b"refused" + content).hexdigest()


def _get_instance_uid(refused: RefusedObject, header: Header) -> str:
    """Prefers the data set's SOP Instance UID, under which a resent copy is stored, to the request's."""
    return header.sop_instance_uid or sanitize_text(refused.sop_instance_uid)


def _mark_refused(instance: Instance, reason: str) -> None:
    instance.refusal = reason
    instance.status = Status.FAILED
    instance.set_failure(FailureStage.TRANSFER, reason)


def _audit_refusal(session: Session, refused: RefusedObject, instance_uid: str, study_uid: str | None) -> None:
    audit.record(
        session,
        Event.RECEIVED,
        Outcome.FAILURE,
        study=study_uid or None,
        instance=instance_uid,
        ae_title=refused.calling_ae_title,
        association=refused.association,
        reason=refused.reason,
    )


def _read_partial_header(path: Path) -> tuple[Header, bool]:
    """Returns the header at `path`, and whether it has the UIDs that place it in a study."""
    try:
        return read_header(path), True
    except CorruptFileError:
        return read_partial_header(path), False


def _has_prefix(data_directory: DataDirectory, copy: Instance, header_file: bytes) -> bool:
    """Returns whether `copy` is a received file that is in use and begins with `header_file`."""
    if not copy.refusal and copy.reconciliation_status != ReconciliationStatus.SUPERSEDED:
        with suppress(FileNotFoundError), data_directory.get_object_or_header_path(copy.sha256).open("rb") as file:
            return file.read(len(header_file)) == header_file
    return False


def _count_refusals(session: Session, study_uid: str) -> int:
    refusals = select(func.count(Instance.refusal)).join(Study).where(Study.uid == study_uid)
    return session.scalar(refusals) or 0


def _assign_to_study(session: Session, instance: Instance, study_uid: str | None) -> None:
    """Counts `instance`, which has no usable header, against the study `study_uid`, if that exists."""
    instance.patient_id = instance.patient_id or None
    study = session.scalar(select(Study).filter_by(uid=study_uid)) if study_uid else None
    if study and study.state != StudyState.TOO_OLD and instance.patient_id in (None, study.patient_id):
        session.add(instance)
        instance.study = study
        work.reopen_study(study)
        instance.arrival_sequence = study.version
