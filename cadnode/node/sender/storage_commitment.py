"""Storage Commitment as an SCU (PS3.4 J): a destination confirms that it keeps what it was sent, or gets it again."""

import time
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pynetdicom import evt
from pynetdicom.events import Event as DicomEvent
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance  # type: ignore[attr-defined]
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from cadnode.intake.attributes import get_single_string, get_values
from cadnode.node.sender.c_store import accepts, open_storage_association
from cadnode.node.sender.responses import classify_commitment_failure
from cadnode.node.sender.send_result import FILE_MISSING, PeerUnavailableError, SendResult
from cadnode.settings import Destination, Settings
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.database import Database
from cadnode.store.tables.deliveries import Commitment, Delivery, DeliveryErrorCode, WithdrawalReason
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Report, Study
from dicom_sr_templates import build_dataset

LOST = "The destination took it, but says that it does not have it."
_REQUEST = 1
_SUCCESS = 0x0000
_INVALID_ARGUMENT = 0x0115
_NO_SUCH_OBJECT = 0x0112
_LINGER_SECONDS = 0.5  # for a destination that sends the result on the same association


def request_commitment(database: Database, settings: Settings, study: Study, destination: Destination) -> bool:
    """Sends a request per revision, unless a result is outstanding. Returns whether all is committed."""
    uncommitted = (
        _select_uncommitted(destination.name).join(Report).where(Report.study_id == study.id, ~Delivery.is_abandoned)
    )
    with database.read() as session:
        deliveries = session.scalars(uncommitted).all()
    delivered = [delivery for delivery in deliveries if delivery.delivered_at]
    if not destination.storage_commitment:  # clears the errors from when it was enabled
        _record_error(database, [delivery for delivery in delivered if delivery.error_message], None)
        return True
    for report_id in {delivery.report_id for delivery in delivered}:
        _request(
            database,
            settings,
            study,
            destination,
            [delivery for delivery in delivered if delivery.report_id == report_id],
        )
    return not deliveries


def _select_uncommitted(destination_name: str) -> Select[Delivery]:
    return select(Delivery).filter_by(destination=destination_name, committed_at=None, is_cancelled=False)


def _request(
    database: Database, settings: Settings, study: Study, destination: Destination, deliveries: Sequence[Delivery]
) -> None:
    now = time.time()
    report_filter = {"report_id": deliveries[0].report_id, "destination": destination.name}
    outstanding = select(Commitment).filter_by(**report_filter, answered_at=None)
    request = Commitment(transaction_uid=generate_uid(None), requested_at=now, **report_filter)
    with database.write() as session:
        if session.scalar(
            outstanding.where(Commitment.requested_at.between(now - destination.commitment_seconds, now))
        ):
            return
        session.add(request)

    files = [settings.data_dir / delivery.file for delivery in deliveries]
    error_message = _send_n_action(database, settings.receiver.ae_title, destination, request.transaction_uid, files)
    if error_message:
        _record_error(
            database, deliveries, f"It was delivered, but storage commitment cannot be asked for. {error_message}"
        )
    with database.write() as session:
        if error_message:
            session.get_one(Commitment, request.transaction_uid).answered_at = time.time()
        audit.record(
            session,
            Event.COMMITMENT_REQUESTED,
            Outcome.FAILURE if error_message else Outcome.SUCCESS,
            study=study.uid,
            ae_title=destination.ae_title,
            destination=destination.name,
            objects=len(files),
            reason=error_message,
        )


def _record_error(database: Database, deliveries: Sequence[Delivery], error_message: str | None) -> None:
    for seen in deliveries:
        with database.write() as session:
            delivery = session.get_one(Delivery, seen.id)
            if error_message and not delivery.committed_at:
                delivery.set_failure(FailureStage.DELIVERY, error_message)
            else:
                delivery.clear_failure()


def _send_n_action(
    database: Database, ae_title: str, destination: Destination, transaction: str, files: list[Path]
) -> str | None:
    """Sends the N-ACTION for `files`, and returns an error message, or None on success."""
    if not all(file.exists() for file in files):
        return FILE_MISSING.error_message
    objects = [
        build_dataset(
            ReferencedSOPClassUID=meta.MediaStorageSOPClassUID, ReferencedSOPInstanceUID=meta.MediaStorageSOPInstanceUID
        )
        for meta in map(read_file_meta_info, files)
    ]
    request = build_dataset(TransactionUID=transaction, ReferencedSOPSequence=objects)
    contexts = [(StorageCommitmentPushModel, ExplicitVRLittleEndian)]
    handlers = [(evt.EVT_N_EVENT_REPORT, lambda event: record_commitment_result(database, event))]
    try:
        with open_storage_association(ae_title, destination, contexts, handlers) as association:
            if not accepts(association, StorageCommitmentPushModel):
                return "The destination does not offer Storage Commitment. Turn storage_commitment off."
            response, _ = association.send_n_action(
                request, _REQUEST, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
            )
            if "Status" not in response:
                return "The request timed out."
            if code_to_category(response.Status) not in (STATUS_SUCCESS, STATUS_WARNING):
                return f"It was refused with status {response.Status:04X}."
            time.sleep(_LINGER_SECONDS)
    except PeerUnavailableError as reason:
        return str(reason)
    return None


def record_commitment_result(database: Database, event: DicomEvent) -> tuple[int, None]:
    """Handles an N-EVENT-REPORT (PS3.4 J.3.3). An object that the destination does not have becomes pending again."""
    response: Dataset = event.event_information
    results = _parse_commitment_results(response)
    with database.write() as session:
        request = session.get(Commitment, get_single_string(response, "TransactionUID"))
        if request is None:
            return _INVALID_ARGUMENT, None
        request.answered_at = time.time()
        for delivery in session.scalars(
            _select_uncommitted(request.destination).filter_by(report_id=request.report_id)
        ).all():
            if delivery.sop_instance_uid not in results:
                continue
            result = results[delivery.sop_instance_uid]
            _apply_commitment_result(session, delivery, result)
            audit.record(
                session,
                Event.COMMITTED,
                Outcome.FAILURE if result.error_message else Outcome.SUCCESS,
                study=request.report.study.uid,
                instance=delivery.sop_instance_uid,
                destination=request.destination,
                status=result.status,
                reason=result.error_message,
            )
    return _SUCCESS, None


def _apply_commitment_result(session: Session, delivery: Delivery, result: SendResult) -> None:
    if result.error_message is None:
        delivery.committed_at = time.time()
        delivery.clear_failure()
    elif result.error_code is not DeliveryErrorCode.LOST:
        delivery.set_failure(FailureStage.DELIVERY, result.error_message, result.error_code)
        delivery.is_abandoned |= result.is_refusal
    elif _is_superseded(session, delivery):  # it may have been deleted on purpose
        delivery.cancel()
    else:
        delivery.set_failure(FailureStage.DELIVERY, LOST, DeliveryErrorCode.LOST)
        delivery.delivered_at = None


def _is_superseded(session: Session, delivery: Delivery) -> bool:
    """Returns whether a later revision of a result goes to the same destination, or is for another patient."""
    if delivery.withdrawal_reason:  # a PACS may act on a note without keeping it
        return delivery.withdrawal_reason == WithdrawalReason.SUPERSEDED
    if delivery.withdrawn_by:
        return True
    report = delivery.report
    later = select(Report.id).where(Report.study_id == report.study_id, Report.revision > report.revision)
    has_same_destination = select(Delivery.id).filter_by(report_id=Report.id, destination=delivery.destination).exists()
    return session.scalar(later.where(has_same_destination | (Report.patient_id != report.patient_id))) is not None


def _parse_commitment_results(response: Dataset) -> dict[str, SendResult]:
    """Returns the result for each SOP Instance UID in `response`. It has no error message if that is committed."""
    results = {}
    for item in get_values(response, "ReferencedSOPSequence"):
        results[get_single_string(item, "ReferencedSOPInstanceUID")] = SendResult()
    for item in get_values(response, "FailedSOPSequence"):
        reasons = [value for value in get_values(item, "FailureReason") if isinstance(value, int)]
        result = classify_commitment_failure(reasons[0] & 0xFFFF if reasons else _NO_SUCH_OBJECT)
        results[get_single_string(item, "ReferencedSOPInstanceUID")] = result
    return results
