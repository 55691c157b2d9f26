"""Handles a rejection note or an HL7 withdrawal that is unnecessary, refused or delivered."""

import json
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.node.sender import hl7_message
from cadnode.options import REJECTION_NOTE
from cadnode.store.audit import Event, Outcome
from cadnode.store.database import Database
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.deliveries import Delivery, WithdrawalReason
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Report

OVERTAKEN = "It kept deferring the withdrawal, but accepted the next message."
_REFUSED = "The destination refused to withdraw results that no longer hold. {error_message}"


def cancel_unnecessary_withdrawals(database: Database, withdrawals: Sequence[Delivery]) -> list[Delivery]:
    """Cancels those of `withdrawals` whose results never reached the destination, and returns the others."""
    needed = []
    for seen in withdrawals:
        with database.write() as session:
            results = _list_withdrawn(session, seen)
            if not results or any(_may_have_arrived(session, result) for result in results):
                needed.append(seen)
            else:
                session.get_one(Delivery, seen.id).cancel()
                cancel_withdrawn_results(session, seen)
    return needed


def cancel_withdrawn_results(session: Session, withdrawal: Delivery) -> None:
    """Cancels the pending deliveries that `withdrawal` withdraws."""
    for result in _list_withdrawn(session, withdrawal):
        if result.is_pending:
            result.cancel()


def abandon_withdrawal(session: Session, withdrawal: Delivery, error_message: str) -> None:
    """Cancels a refused `withdrawal`. It is listed as a failure unless its reason is SUPERSEDED."""
    results = _list_withdrawn(session, withdrawal)
    withdrawal.cancel()
    patient_ids = {result.report.patient_id for result in results}
    reports = withdrawal.report.study.reports
    is_listed = any(report.stage == FailureStage.MISFILED and report.patient_id in patient_ids for report in reports)
    if withdrawal.withdrawal_reason != WithdrawalReason.SUPERSEDED and not is_listed:
        withdrawal.set_failure(FailureStage.MISFILED, _REFUSED.format(error_message=error_message))
        withdrawal.is_abandoned = True
    if withdrawal.kind == REJECTION_NOTE:
        for result in results:
            result.withdrawn_by = None  # the next revision's note names it again


def abandon_overtaken_withdrawals(session: Session, delivered: Delivery) -> Sequence[Delivery]:
    """Abandons and returns the pending HL7 withdrawals that had to precede the result message `delivered`."""
    if delivered.kind != hl7_message.KIND or delivered.withdrawal_reason:
        return []
    report = delivered.report
    pending = select(Delivery).filter_by(destination=delivered.destination, kind=delivered.kind).join(Report)
    pending = pending.where(Delivery.is_pending, Delivery.withdrawal_reason.is_not(None))
    withdrawals = session.scalars(
        pending.where(Report.study_id == report.study_id, Report.revision <= report.revision)
    ).all()
    for withdrawal in withdrawals:
        abandon_withdrawal(session, withdrawal, OVERTAKEN)
    return withdrawals


def _may_have_arrived(session: Session, result: Delivery) -> bool:
    """Returns whether any attempt may have stored `result`. Its row has only the last attempt, the audit log all."""
    if result.delivered_at or result.kind == hl7_message.KIND:  # a RIS may file a message, whatever it responds
        return bool(result.delivered_at or result.tried_at)
    attempts = select(AuditEvent).filter_by(
        study_instance_uid=result.report.study.uid, sop_instance_uid=result.sop_instance_uid
    )
    for attempt in session.scalars(attempts):
        detail = json.loads(attempt.detail)
        is_delivery = attempt.event == Event.DELIVERED and detail.get("destination") == result.destination
        if is_delivery and (attempt.outcome == Outcome.SUCCESS or detail.get("may_be_stored")):
            return True
    return False


def _list_withdrawn(session: Session, withdrawal: Delivery) -> Sequence[Delivery]:
    results = select(Delivery).filter_by(destination=withdrawal.destination, withdrawn_by=withdrawal.sop_instance_uid)
    return session.scalars(results.join(Report).where(Report.study_id == withdrawal.report.study_id)).all()
