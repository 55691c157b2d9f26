"""Records the failures and skipped images of a report, for the failure list."""

import logging
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.node.worker.moved_images import has_reported_moved_image, list_former_studies
from cadnode.node.worker.reconciled_study import ReconciledStudy
from cadnode.pipeline.copies import ReceivedInstance
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.studies import work
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Report, Study, StudyState

logger = logging.getLogger(__name__)

_CORRECTED = "The study's patient was corrected. Results went to {destinations} under the former one."
_MOVED = "Images came again in another study, with another Patient ID. Results went to {destinations} under this one."
_STALE = (
    "It has the patient or order from before a correction, so it was ignored. "
    "To undo the correction, send all of the study's images. Otherwise dismiss this."
)


def record_reconciliation_statuses(session: Session, study: Study, reconciled_study: ReconciledStudy) -> None:
    """Stores each object's reconciliation status, lists identity conflicts, and clears obsolete failures."""
    for seen, copy in reconciled_study.copies.items():
        instance = session.get_one(Instance, seen.id)
        reconciliation_status = copy.image.standing
        reason = None if reconciliation_status is ReconciliationStatus.SUPERSEDED else copy.image.reason
        is_conflict = copy.image.status is Status.FAILED and (
            reconciliation_status is ReconciliationStatus.OTHER_PATIENT or instance.status != Status.FAILED
        )
        if reconciled_study.is_stale(seen):
            is_conflict, reason = True, _STALE
        if is_conflict:
            is_changed = instance.error_message != reason
            instance.set_failure(FailureStage.IDENTITY, str(reason))
        else:
            is_changed = (
                reconciliation_status is not ReconciliationStatus.CURRENT
                and reconciliation_status != instance.reconciliation_status
            )
            if instance.stage == FailureStage.IDENTITY or _is_failure_obsolete(seen, copy, reconciled_study):
                instance.clear_failure()
            if instance.status == Status.FAILED and reconciliation_status is ReconciliationStatus.CURRENT:
                instance.set_failure(
                    FailureStage.TRANSFER if instance.refusal else FailureStage.READING, instance.refusal or str(reason)
                )
        instance.reconciliation_status = reconciliation_status
        if is_changed:
            audit.record(
                session,
                Event.RECONCILED,
                Outcome.FAILURE if is_conflict else Outcome.SUCCESS,
                study=study.uid,
                instance=instance.sop_instance_uid,
                standing=reconciliation_status,
                reason=reason,
            )


def _is_failure_obsolete(instance: Instance, copy: ReceivedInstance, reconciled_study: ReconciledStudy) -> bool:
    """Returns whether `copy` is rejected, or superseded without having been a correction of the current copy."""
    if copy.image.standing is not ReconciliationStatus.SUPERSEDED:
        return copy.image.standing is ReconciliationStatus.REJECTED
    return not any(
        current_instance.sop_instance_uid == instance.sop_instance_uid
        and current_instance.arrival_sequence < instance.arrival_sequence
        and not current.has_same_attributes(copy)
        for current_instance, current in reconciled_study.current.items()
    )


def record_former_patients(session: Session, study: Study, reconciled_study: ReconciledStudy) -> None:
    """Cancels the pending results of each former patient, and lists those that a destination may hold.

    They are listed although they are withdrawn, since a PACS may store a rejection note without acting on it.
    """
    last_reports = {reconciled_study.get_patient(report): report for report in study.reports}
    has_moved_images = reconciled_study.has_moved_images or has_reported_moved_image(session, study.id)
    for report in study.reports:
        last_report = last_reports[reconciled_study.get_patient(report)]
        if reconciled_study.is_of_former_patient(report) and not last_report.is_withdrawal:
            for delivery in _list_deliveries(session, report):
                if delivery.is_pending and not delivery.withdrawal_reason:
                    delivery.cancel()
            if report is last_report:
                _list_as_misfiled(session, report, _CORRECTED)
        elif report is study.reports[-1] and has_moved_images:
            _list_as_misfiled(session, report, _MOVED)
        else:
            report.clear_failure()


def revise_former_studies(session: Session, study: Study) -> None:
    """Requests a report of each earlier study whose images have come again in `study`, for another patient."""
    for former in list_former_studies(session, study.id):
        if former.reports or former.state == StudyState.REPORTING:
            work.request_report(former)


def _list_deliveries(session: Session, report: Report) -> Sequence[Delivery]:
    return session.scalars(select(Delivery).filter_by(report_id=report.id)).all()


def _list_as_misfiled(session: Session, report: Report, template: str) -> None:
    names = sorted({delivery.destination for delivery in _list_deliveries(session, report)})
    if not names or report.error_message:
        return
    reason = template.format(destinations=", ".join(names))
    report.set_failure(FailureStage.MISFILED, reason)
    study = report.study
    audit.record(session, Event.RECONCILED, Outcome.FAILURE, study=study.uid, revision=report.revision, reason=reason)
    logger.error("Study %d: %s", study.id, reason)


def record_skipped(study: Study, reconciled_study: ReconciledStudy) -> None:
    """Lists a study with images of a kind that is not read: as a failure if that leaves nothing of it read."""
    reading = reconciled_study.revision.reading
    skipped = [image for image in reading.unread if image.status is Status.SKIPPED]
    reasons = " ".join(dict.fromkeys(str(image.reason) for image in skipped))
    if not reading.read and any(image.is_mammogram for image in skipped):
        study.set_failure(FailureStage.UNREAD, reasons)
    elif study.stage == FailureStage.TOO_OLD:  # it stays listed until those images are enqueued
        return
    elif skipped:
        study.set_failure(FailureStage.SKIPPED, reasons)
    else:
        study.clear_failure()


def record_unrouted(session: Session, study: Study, callers: set[str]) -> None:
    """Lists a study whose report goes nowhere."""
    reason = f"No destination takes the results for {', '.join(sorted(callers))}."
    study.set_failure(FailureStage.ROUTING, reason)
    audit.record(session, Event.DELIVERED, Outcome.FAILURE, study=study.uid, reason=reason)
    logger.error("Study %d: no destination takes its results. Check calling_ae_titles.", study.id)
