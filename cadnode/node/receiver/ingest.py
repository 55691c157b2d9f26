"""Stores a received object: first its file, then its row, job and audit event in one transaction."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.intake.header import Header, read_header, read_partial_header
from cadnode.intake.rejection import get_rejection_reason
from cadnode.node.receiver.incoming_object import LIMIT_EXCEEDED, StoreRejectedError
from cadnode.settings import ReceiverSettings
from cadnode.store import audit, retrievals
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.studies import index, work
from cadnode.store.studies.lifecycle import StudyEvent, apply_event
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import IN_PROGRESS, Instance, Study, StudyState
from cadnode.store.text_normalization import sanitize_text

logger = logging.getLogger(__name__)

_CADNODE_RESULT_REASON = "It is a result of cadnode. The PACS need not route those back."
_CORRECTS_OLD_STUDY = (
    "It contradicts the report of a study that is past receiver.max_study_age_days, so the report was not revised. "
    "If this image is right, reprocess the study."
)
_MAX_ARRIVAL_COUNT = 50


@dataclass(frozen=True)
class ReceivedObject:
    """A completely received object, and its origin."""

    file: Path  # temporary, in the data directory
    sha256: str
    sop_instance_uid: str  # as the request names it
    calling_ae_title: str
    association: str
    is_silent: bool = False  # it triggers no delivery
    is_retrieved: bool = False  # it is read regardless of its age, at the lowest priority
    is_moved_for_node: bool = False  # by a C-MOVE that names the node as its originator


def ingest_object(
    database: Database,
    data_directory: DataDirectory,
    received: ReceivedObject,
    settings: ReceiverSettings,
    on_study: Callable[[str], None] = lambda study_uid: None,
) -> None:
    """Stores `received` durably and enqueues its jobs. Raises StoreRejectedError.

    `on_study` learns the Study Instance UID before any other thread can see the object's row.
    """
    path = data_directory.get_object_path(received.sha256)
    data_directory.commit_file(received.file, path)
    damage = None
    try:
        header = read_header(path)
    except CorruptFileError as error:
        damage = str(error)
        header = read_partial_header(path)
        logger.warning("An object from %r is kept as %s, but is not read. %s", received.calling_ae_title, path, damage)
    uid = sanitize_text(received.sop_instance_uid) if damage else header.sop_instance_uid

    with database.write() as session:
        path.stat()  # retention may have deleted an earlier copy just now
        if retrievals.is_retrieved(session, header.study_instance_uid, received.is_moved_for_node):
            received = replace(received, is_silent=True, is_retrieved=True)
        is_copy = (Instance.sop_instance_uid == uid) | (Instance.sha256 == received.sha256)
        copies = session.scalars(select(Instance).where(is_copy)).all()
        known = next((copy for copy in copies if copy.sha256 == received.sha256), None)
        differing_copies = [copy for copy in copies if copy is not known]
        instance = known or create_instance(uid, header, received)
        if instance.deleted_at:  # its retention period restarts
            instance.deleted_at = None
            instance.received_at = time.time()
        skip_reason = None
        if damage:
            instance.status = Status.FAILED
            instance.set_failure(FailureStage.RECEIPT, damage)
        elif header.is_cadnode_result:
            instance.status = Status.SKIPPED
            skip_reason = _CADNODE_RESULT_REASON
        else:
            on_study(header.study_instance_uid)
            skip_reason = add_to_study(session, instance, header, received, settings)
            for copy in differing_copies:
                if copy.stage == FailureStage.RECEIPT:
                    copy.clear_failure()
        session.add(instance)
        for copy in differing_copies:
            if copy.refusal and not damage:
                _clear_refusal(copy, data_directory)

        outcome = Outcome.SKIPPED if skip_reason else Outcome.SUCCESS
        differing_files = [
            data_directory.get_object_path(copy.sha256).relative_to(data_directory.root)
            for copy in differing_copies
            if not copy.refusal
        ]
        audit.record(
            session,
            Event.RECEIVED,
            Outcome.FAILURE if damage else outcome,
            study=None if damage else header.study_instance_uid,
            instance=uid,
            ae_title=received.calling_ae_title,
            file=str(path.relative_to(data_directory.root)),
            association=received.association,
            duplicate=bool(known) or None,
            differs_from=[str(file) for file in differing_files] or None,
            silent=received.is_silent or None,
            reason=damage or skip_reason,
        )


def _clear_refusal(refused: Instance, data_directory: DataDirectory) -> None:
    """Unlists `refused`, now that its object has arrived. If its study was only inferred, it leaves that study."""
    refused.clear_failure()
    if refused.study:
        try:
            read_header(data_directory.get_header_path(refused.sha256))
        except CorruptFileError:
            work.request_report(refused.study)
            refused.study = None


def create_instance(uid: str, header: Header, received: ReceivedObject) -> Instance:
    """Returns the row for an object, not yet added to a session."""
    instance = Instance(
        sop_instance_uid=uid,
        sha256=received.sha256,
        calling_ae_title=received.calling_ae_title,
        is_silent=received.is_silent,
        is_retrieved=received.is_retrieved,
        association=received.association,
        received_at=time.time(),
    )
    index.describe_instance(instance, header)
    return instance


def add_to_study(
    session: Session, instance: Instance, header: Header, received: ReceivedObject, settings: ReceiverSettings
) -> str | None:
    """Adds `instance` to its study and enqueues its reading. Returns the reason if it is skipped instead."""
    study = session.scalar(select(Study).filter_by(uid=header.study_instance_uid))
    age_days = work.compute_age_days(header.get_date("StudyDate"))
    is_too_old = _is_too_old(study, header, received, age_days, settings.max_study_age_days)
    if study is None:
        event = StudyEvent.LEFT_OUT if is_too_old else StudyEvent.OPENED
        study = _create_study(session, header, received, event, age_days)
        if not is_too_old:
            _adopt_refusals(session, study, instance)
    is_new = instance.study_id is None
    if is_new:
        if not instance.refusal and _count_objects(session, study) >= settings.max_study_objects:
            header.path.unlink()
            raise StoreRejectedError(
                LIMIT_EXCEEDED, f"Its study has receiver.max_study_objects, {settings.max_study_objects}."
            )
        instance.study = study
        session.add(instance)
        index.index_identity(session, study, header)
    if is_too_old:
        reason = f"Its study is {age_days} days old, which is past receiver.max_study_age_days."
        if is_new:
            _mark_too_old(study, instance, header, reason)
        return reason
    is_refetched = _is_refetched(session, study, received)
    if is_refetched:  # its reading by the present model replaces the earlier one
        study.is_reprocessed = True
        instance.is_retrieved = True
    if is_new or is_refetched or _requires_new_report(study, instance, received):
        _record_caller(study, instance, header, received)
        study.is_complete = False
        work.reopen_study(study)
        if not is_new:
            instance.earlier_arrivals = _append_arrival(instance.earlier_arrivals or [], instance.arrival_sequence)
        instance.arrival_sequence = study.version
        instance.association = received.association
        if is_new or is_refetched or instance.status == Status.FAILED:
            work.request_reading(session, study, instance)
        if header.is_image:
            work.enqueue_old_instances(session, study)
        elif instance.reconciliation_status == ReconciliationStatus.TOO_OLD:
            instance.reconciliation_status = None
            work.request_reading(session, study, instance)
    return None


def _is_refetched(session: Session, study: Study, received: ReceivedObject) -> bool:
    """Returns whether a retrieval has requested `study` again, after it was retrieved and reported."""
    was_reported = received.is_retrieved and study.is_retrieved and bool(study.reports)
    return was_reported and retrievals.is_being_fetched(session, study.uid)


def _append_arrival(arrivals: list[int], arrival: int) -> list[int]:
    """Appends `arrival`, and retains only the first and the last _MAX_ARRIVAL_COUNT earlier entries."""
    return [*arrivals[:1], *arrivals[1:][-_MAX_ARRIVAL_COUNT:], arrival]


def _is_too_old(
    study: Study | None, header: Header, received: ReceivedObject, age_days: int, limit: int | None
) -> bool:
    if limit is None or age_days <= limit or received.is_retrieved:
        return False
    if study is None:
        return True
    if study.reports and get_rejection_reason(header):  # marks on a rejected image must go, however old it is
        return False
    return study.state not in IN_PROGRESS  # a report in progress must cover every image


def _create_study(
    session: Session, header: Header, received: ReceivedObject, event: StudyEvent, age_days: int
) -> Study:
    # It is silent until a live caller has sent it an image.
    study = Study(
        uid=header.study_instance_uid,
        last_received_at=time.time(),
        age_days=age_days,
        is_silent=True,
        is_retrieved=received.is_retrieved,
    )
    apply_event(study, event)
    index.describe_study(study, header)
    session.add(study)
    session.flush()
    return study


def _adopt_refusals(session: Session, study: Study, first_instance: Instance) -> None:
    """Adds the objects that were refused before `study` existed, and whose header was too incomplete to create it."""
    audited_uids = select(AuditEvent.sop_instance_uid).filter_by(study_instance_uid=study.uid)
    refusals = select(Instance).where(Instance.sop_instance_uid.in_(audited_uids), Instance.refusal.is_not(None))
    for refused in session.scalars(refusals).all():
        if refused.stage and refused.study_id is None and refused is not first_instance:
            refused.study = study


def _count_objects(session: Session, study: Study) -> int:
    return session.scalar(select(func.count()).where(Instance.study_id == study.id, Instance.refusal.is_(None))) or 0


def _mark_too_old(study: Study, instance: Instance, header: Header, reason: str) -> None:
    """Marks `instance` as TOO_OLD. `study` is listed as a failure, unless its report covers that image."""
    instance.status = Status.SKIPPED
    instance.reconciliation_status = ReconciliationStatus.TOO_OLD
    study.version += 1
    instance.arrival_sequence = study.version  # so that it replaces earlier copies once it is enqueued
    if study.state == StudyState.TOO_OLD and header.is_image and not instance.is_silent:
        study.is_silent = False
    current = [
        copy
        for copy in study.instances
        if copy.reconciliation_status == ReconciliationStatus.CURRENT and not copy.refusal
    ]
    reported = {(copy.sop_instance_uid, copy.patient_id) for copy in current}
    is_unreported = header.is_image and (instance.sop_instance_uid, instance.patient_id) not in reported
    if study.stage in (None, FailureStage.SKIPPED) and (is_unreported or not study.reports):
        study.set_failure(FailureStage.TOO_OLD, reason)
    if study.reports and header.is_image and not instance.refusal and _contradicts_report(study, instance):
        instance.set_failure(FailureStage.IDENTITY, _CORRECTS_OLD_STUDY)


def _contradicts_report(study: Study, instance: Instance) -> bool:
    """Returns whether `instance` differs from the report in patient, order or view."""
    return instance.patient_id != study.patient_id or any(
        (copy.view, copy.accession_number) != (instance.view, instance.accession_number)
        or copy.issuer not in (None, instance.issuer)
        for copy in study.instances
        if copy.sop_instance_uid == instance.sop_instance_uid and copy.score is not None
    )


def _requires_new_report(study: Study, instance: Instance, received: ReceivedObject) -> bool:
    """Returns whether a byte-identical copy retries a failure, adds a caller or reverts a correction."""
    if instance.status == Status.FAILED or instance.reconciliation_status == ReconciliationStatus.TOO_OLD:
        return True
    if any(
        study_instance.stage in (FailureStage.IDENTITY, FailureStage.TRANSFER) for study_instance in study.instances
    ):  # this copy may resolve that failure
        return True
    if received.is_silent:
        return instance.reconciliation_status == ReconciliationStatus.SUPERSEDED and not received.is_retrieved
    is_settled = study.state not in IN_PROGRESS and instance.reconciliation_status in (
        ReconciliationStatus.CURRENT,
        ReconciliationStatus.REJECTED,
    )
    return not is_settled or received.calling_ae_title not in instance.live_callers


def _record_caller(study: Study, instance: Instance, header: Header, received: ReceivedObject) -> None:
    """Updates the callers of `instance`. `study` is silent unless a live caller has sent an image for it."""
    if instance.refusal:
        return
    if header.is_image and not received.is_silent:
        study.is_silent = False
        if received.calling_ae_title not in instance.live_callers:
            instance.later_callers = [*(instance.later_callers or ()), received.calling_ae_title]
    elif header.is_image and study.state not in IN_PROGRESS:
        study.is_silent = True
    if study.state == StudyState.TOO_OLD:
        study.is_retrieved = received.is_retrieved
    elif header.is_image and not received.is_retrieved:
        study.is_retrieved = False
