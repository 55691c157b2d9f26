"""Delivers a study's stored results to one destination."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, contains_eager

from cadnode.errors import CorruptFileError
from cadnode.intake.header import Header, read_header, read_partial_header
from cadnode.intake.patient import PatientIdentity
from cadnode.node.queue.retries import MAX_FAILURE_COUNTS, Retry
from cadnode.node.sender import hl7_message
from cadnode.node.sender.c_store import store_files
from cadnode.node.sender.mllp import send_messages
from cadnode.node.sender.send_result import FILE_MISSING, WRONG_FILE, SendResult
from cadnode.node.sender.storage_commitment import LOST, request_commitment
from cadnode.node.sender.stow_rs import post_files
from cadnode.node.sender.withdrawals import (
    OVERTAKEN,
    abandon_overtaken_withdrawals,
    abandon_withdrawal,
    cancel_unnecessary_withdrawals,
    cancel_withdrawn_results,
)
from cadnode.options import REJECTION_NOTE
from cadnode.settings import Destination, Settings
from cadnode.settings.destinations import Protocol
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.jobs import Job, Task
from cadnode.store.studies import work
from cadnode.store.tables.deliveries import Delivery, DeliveryErrorCode, WithdrawalReason
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Report, Study

logger = logging.getLogger(__name__)

_NO_SUCH_DESTINATION = Retry(
    "The settings no longer have a destination of this name. Retry sends the report to those that they have now.",
    is_permanent=True,
)
_OTHER_PROTOCOL = SendResult(
    error_message="It was made when the destination had another protocol. Give the destination a new name, and retry.",
    error_code=DeliveryErrorCode.STUDY_REFUSED,
)
_WAITS_FOR_SUCCESSOR = "It waits for the revision that replaces the withdrawn one."
_ERROR_CODES = {LOST: DeliveryErrorCode.LOST, _WAITS_FOR_SUCCESSOR: DeliveryErrorCode.STUDY_REFUSED}
_AWAIT_RECONCILIATION = Retry(counts=False)


def deliver(database: Database, settings: Settings, job: Job) -> Retry | None:
    """Sends the study's pending deliveries to the destination, earlier revisions first."""
    destination = next((configured for configured in settings.destinations if configured.name == job.peer), None)
    if destination is None:
        return _NO_SUCH_DESTINATION
    if destination.protocol is Protocol.HL7:
        _cancel_superseded_messages(database, job)
    with database.read() as session:
        study = session.get_one(Study, job.subject_id)
        pending = session.scalars(_select_open_deliveries(job).where(Delivery.is_pending)).all()
        if _may_be_misfiled(session, DataDirectory(settings.data_dir), study, pending):
            return _AWAIT_RECONCILIATION
    was_lost = any(delivery.error_code == DeliveryErrorCode.LOST for delivery in pending)

    results = [delivery for delivery in pending if not delivery.withdrawal_reason]
    withdrawals = [delivery for delivery in pending if delivery.withdrawal_reason]
    are_notes_held = False
    if destination.protocol is Protocol.HL7:
        failures = _send_messages_in_order(database, settings, destination, job, withdrawals, results)
    else:
        failures = _send(database, settings, destination, results)
        due = withdrawals
        if withdrawals and not _has_successor(database, withdrawals[-1]):
            due = [note for note in withdrawals if note.withdrawal_reason == WithdrawalReason.MISFILED]
        are_notes_held = len(due) < len(withdrawals)
        failures += _send_withdrawals(database, settings, destination, due)
    is_committed = request_commitment(database, settings, study, destination)

    if failures:
        errors = " ".join(sorted({str(send_result.error_message) for send_result in failures}))
        logger.warning("Study %d: delivery to %s has failed. %s", study.id, destination.name, errors)
        return Retry(counts=all(send_result.is_refusal for send_result in failures))  # an outage does not count
    if pending:
        logger.info("Study %d: delivered to %s.", study.id, destination.name)
    if are_notes_held:  # their successor was abandoned, so they wait for `retry` with it
        return Retry(_WAITS_FOR_SUCCESSOR, is_permanent=True)
    if was_lost:
        return Retry(LOST)
    return None if is_committed else Retry(counts=False)


def record_failure(session: Session, job: Job, reason: str | None, is_abandoned: bool) -> None:
    """Marks the pending deliveries of `job` as failed with `reason`, and as abandoned if `is_abandoned`."""
    deliveries = session.scalars(_select_open_deliveries(job)).all()
    if reason == LOST and is_abandoned:
        for delivery in deliveries:
            delivery.delivered_at = None
    for delivery in deliveries:
        if not delivery.is_pending:
            continue
        error_message = reason or delivery.error_message or _WAITS_FOR_SUCCESSOR
        is_changed = is_abandoned or error_message != delivery.error_message
        if error_message != delivery.error_message:
            delivery.set_failure(FailureStage.DELIVERY, error_message, _ERROR_CODES.get(error_message))
        delivery.tried_at = time.time()
        delivery.is_abandoned = is_abandoned
        if is_changed:
            _audit(session, delivery, SendResult(error_message=error_message))


def requeue_orphaned_deliveries(database: Database, names: Collection[str]) -> list[str]:
    """Enqueues the pending deliveries to destinations that are not in `names`, and returns their names.

    The sender also consumes these queues, so each job fails permanently and appears in the failure list.
    """
    orphaned = select(Study, Delivery.destination).select_from(Delivery).join(Report).join(Study)
    orphaned = orphaned.where(Delivery.is_pending, ~Delivery.is_abandoned, Delivery.destination.not_in(names))
    with database.write() as session:
        jobs = set(session.execute(orphaned))
        for study, name in jobs:
            work.request_delivery(session, study, name)
    return sorted({name for _, name in jobs})


def _select_open_deliveries(job: Job) -> Select[Delivery]:
    """Selects the job's deliveries that are neither committed, cancelled nor abandoned."""
    deliveries = select(Delivery).filter_by(destination=job.peer, committed_at=None, is_abandoned=False)
    deliveries = deliveries.filter_by(is_cancelled=False).join(Report).where(Report.study_id == job.subject_id)
    return deliveries.options(contains_eager(Delivery.report)).order_by(Report.revision, Delivery.id)


def _cancel_superseded_messages(database: Database, job: Job) -> None:
    """Cancels all but the latest message, since a worklist keeps whichever score it gets last."""
    messages = select(Delivery).filter_by(destination=job.peer, is_cancelled=False, withdrawal_reason=None)
    latest_first = messages.join(Report).where(Report.study_id == job.subject_id).order_by(Report.revision.desc())
    with database.write() as session:
        for delivery in session.scalars(latest_first).all()[1:]:
            if delivery.is_pending:
                delivery.cancel()


def _may_be_misfiled(
    session: Session, data_directory: DataDirectory, study: Study, pending: Sequence[Delivery]
) -> bool:
    """Returns whether an object that is not yet reconciled has another patient or order than a pending report."""

    def load_header(instance: Instance) -> Header:
        return read_partial_header(data_directory.get_object_or_header_path(instance.sha256))

    unreconciled = session.scalars(
        select(Instance).filter_by(study_id=study.id, reconciliation_status=None, refusal=None)
    ).all()
    for report in {delivery.report for delivery in pending} if unreconciled else ():
        if report.basis:
            reported = load_header(session.get_one(Instance, report.basis["identity"]))
            is_same = all(_has_same_patient_and_order(reported, load_header(instance)) for instance in unreconciled)
        else:  # release 0.2.0 stored at most the Patient ID of a report
            patient_ids = {instance.patient_id for instance in unreconciled} - {None}
            is_same = report.patient_id is None or patient_ids <= {report.patient_id}
        if not is_same:
            return True
    return False


def _has_same_patient_and_order(first: Header, second: Header) -> bool:
    """Returns False for a corrected name too, since a result with the former name could revert the correction."""
    first_patient, second_patient = map(PatientIdentity.from_header, (first, second))
    names = {first_patient.name, second_patient.name} - {""}
    accession_numbers = {header.get_string("AccessionNumber") for header in (first, second)} - {""}
    return len(names) <= 1 and len(accession_numbers) <= 1 and first_patient.matches(second_patient)


def _has_successor(database: Database, note: Delivery) -> bool:
    """Returns whether the destination has all accepted SOP classes of the revision that carries `note`."""
    with database.read() as session:
        deliveries = select(Delivery).filter_by(report_id=note.report_id, destination=note.destination)
        results = session.scalars(deliveries.where(Delivery.kind != REJECTION_NOTE))
        return all(
            not result.is_pending or result.error_code == DeliveryErrorCode.SOP_CLASS_REFUSED for result in results
        )


def _send_messages_in_order(
    database: Database,
    settings: Settings,
    destination: Destination,
    job: Job,
    withdrawals: Sequence[Delivery],
    results: Sequence[Delivery],
) -> list[SendResult]:
    """Sends HL7 `withdrawals` and then `results`, since a later withdrawal could erase the new score.

    A listener can defer one message for ever. So from the last attempt that a refusal would get, `results` are sent
    regardless, if the previous attempt was deferred too. If it accepts them, it has no outage, and the deferred
    withdrawals count as refused.
    """
    failures = _send_withdrawals(database, settings, destination, withdrawals)
    if not failures:
        return _send(database, settings, destination, results)
    # `withdrawals` were loaded before this attempt, so they have the error codes of the previous one.
    error_codes = {withdrawal.error_code for withdrawal in withdrawals} | {failure.error_code for failure in failures}
    is_deferred = error_codes == {DeliveryErrorCode.DEFERRED}
    if not (is_deferred and results and job.tries + 1 >= MAX_FAILURE_COUNTS[Task.DELIVER]):
        return failures
    return failures if _send(database, settings, destination, results) else []


def _send_withdrawals(
    database: Database, settings: Settings, destination: Destination, withdrawals: Sequence[Delivery]
) -> list[SendResult]:
    """Sends `withdrawals`, and returns the failures to retry. A refusal is not retried."""
    failures = _send(database, settings, destination, cancel_unnecessary_withdrawals(database, withdrawals))
    return [send_result for send_result in failures if not send_result.is_refusal]


def _send(
    database: Database, settings: Settings, destination: Destination, deliveries: Sequence[Delivery]
) -> list[SendResult]:
    """Sends `deliveries`, records each result immediately, and returns the failures."""
    deliverable = []
    send_results = []
    for delivery in deliveries:
        if failure := _check_deliverable(settings, destination, delivery):
            _record(database, delivery.id, destination, failure)
            send_results.append(failure)
        else:
            deliverable.append(delivery)
    if deliverable:
        files = [settings.data_dir / delivery.file for delivery in deliverable]
        for delivery, send_result in zip(deliverable, _send_by_protocol(settings, destination, files), strict=True):
            _record(database, delivery.id, destination, send_result)
            send_results.append(send_result)
    return [send_result for send_result in send_results if send_result.error_message]


def _check_deliverable(settings: Settings, destination: Destination, delivery: Delivery) -> SendResult | None:
    """Returns the failure that prevents any attempt of `delivery`, or None."""
    file = settings.data_dir / delivery.file
    if not file.exists():
        return FILE_MISSING
    is_message = delivery.kind == hl7_message.KIND
    takes_messages = destination.protocol is Protocol.HL7
    if is_message != takes_messages:
        return _OTHER_PROTOCOL
    return None if _read_uid(file, is_message) == delivery.sop_instance_uid else WRONG_FILE


def _read_uid(file: Path, is_message: bool) -> str | None:
    """Returns an object's SOP Instance UID or a message's control ID, or None if the file is corrupt."""
    try:
        return hl7_message.get_control_id(file.read_bytes()) if is_message else read_header(file).sop_instance_uid
    except CorruptFileError:
        return None


def _send_by_protocol(settings: Settings, destination: Destination, files: Sequence[Path]) -> Iterator[SendResult]:
    if destination.protocol is Protocol.HL7:
        return send_messages(destination, files)
    if destination.protocol is Protocol.DICOMWEB:
        return post_files(destination, files)
    return store_files(settings.receiver.ae_title, destination, files)


def _record(database: Database, delivery_id: int, destination: Destination, send_result: SendResult) -> None:
    with database.write() as session:
        delivery = session.get_one(Delivery, delivery_id)
        delivery.tried_at = time.time()
        if send_result.error_message is None:
            delivery.delivered_at = delivery.tried_at
            delivery.is_abandoned = False  # it may have been dismissed during the attempt
            delivery.clear_failure()
            _cancel_outdated(session, delivery)
            for withdrawal in abandon_overtaken_withdrawals(session, delivery):
                _audit(session, withdrawal, SendResult(error_message=OVERTAKEN))
        elif delivery.is_pending and delivery.withdrawal_reason and send_result.is_refusal:
            abandon_withdrawal(session, delivery, send_result.error_message)
            logger.warning("Study %d: %s refuses a withdrawal.", delivery.report.study_id, destination.name)
        elif delivery.is_pending:
            is_repeated = send_result.error_message == delivery.error_message
            delivery.set_failure(FailureStage.DELIVERY, send_result.error_message, send_result.error_code)
            if is_repeated:  # it is audited once
                return
        elif not send_result.may_be_stored:  # it was cancelled during the attempt
            return
        _audit(session, delivery, send_result, destination.ae_title or None)


def _cancel_outdated(session: Session, delivered: Delivery) -> None:
    """Cancels abandoned deliveries of earlier revisions that have the kind and destination of `delivered`."""
    if delivered.withdrawal_reason:
        cancel_withdrawn_results(session, delivered)
        return
    report = delivered.report
    abandoned = select(Delivery).filter_by(destination=delivered.destination, kind=delivered.kind, is_abandoned=True)
    earlier = abandoned.join(Report).where(Report.study_id == report.study_id, Report.revision < report.revision)
    for delivery in session.scalars(earlier.where(Delivery.is_pending, Delivery.withdrawal_reason.is_(None))).all():
        delivery.cancel()


def _audit(session: Session, delivery: Delivery, send_result: SendResult, ae_title: str | None = None) -> None:
    audit.record(
        session,
        Event.DELIVERED,
        Outcome.FAILURE if send_result.error_message else Outcome.SUCCESS,
        study=delivery.report.study.uid,
        instance=delivery.sop_instance_uid,
        ae_title=ae_title,
        destination=delivery.destination,
        kind=delivery.kind,
        revision=delivery.report.revision,
        status=send_result.status,
        reason=send_result.error_message,
        may_be_stored=send_result.may_be_stored or None,
        given_up=delivery.is_abandoned or None,
    )
