"""An administrator's actions. They are stored in the database, so the node need not be running."""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.settings import Settings
from cadnode.store import audit
from cadnode.store.audit import Event
from cadnode.store.data_directory import DataDirectory
from cadnode.store.failures import get_failure_rows, get_row_study
from cadnode.store.studies import work
from cadnode.store.tables.deliveries import REFUSALS, Delivery
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import IN_PROGRESS, Instance, Report, Study, StudyState
from cadnode.store.text_normalization import sanitize_text


def find_study(session: Session, uid: str) -> Study:
    """Returns the study with this Study Instance UID, or raises CadnodeError."""
    if study := session.scalar(select(Study).filter_by(uid=sanitize_text(uid.strip()))):
        return study
    raise CadnodeError(f"The node has no study with the Study Instance UID {uid}.")


def list_study_uids(session: Session, since: date, until: date) -> Sequence[str]:
    """Returns the UIDs of the studies with a Study Date from `since` to `until`, except TOO_OLD ones."""
    in_range = Study.study_date.between(since.isoformat(), until.isoformat())
    return session.scalars(
        select(Study.uid).where(in_range, Study.state != StudyState.TOO_OLD).order_by(Study.id)
    ).all()


def retry(session: Session, settings: Settings, user: str, study: Study | None = None) -> int:
    """Retries every undismissed failure, or only those of `study`. Returns the number of studies affected."""
    study_filter = [Study.id == study.id] if study else []
    affected_studies = set()

    failed = select(Instance, Study).join(Study).where(Instance.stage == FailureStage.READING, ~Instance.is_dismissed)
    for instance, instance_study in session.execute(failed.where(*study_filter)).all():
        work.request_report(instance_study)
        work.request_reading(session, instance_study, instance)
        affected_studies.add(instance_study)

    stages = [FailureStage.UNREAD, FailureStage.REPORT, FailureStage.ROUTING, FailureStage.TOO_OLD]
    for failed_study in session.scalars(
        select(Study).where(Study.stage.in_(stages), ~Study.is_dismissed, *study_filter)
    ).all():
        if _retry_study(session, settings, failed_study):
            affected_studies.add(failed_study)

    failed_deliveries = (
        select(Delivery).join(Report).join(Study).where(Delivery.stage == FailureStage.DELIVERY, ~Delivery.is_dismissed)
    )
    deliveries = session.scalars(failed_deliveries.where(*study_filter)).all()
    _enqueue_deliveries(session, settings, deliveries)
    affected_studies |= {delivery.report.study for delivery in deliveries}

    for affected_study in affected_studies:
        audit.record(session, Event.REQUESTED, study=affected_study.uid, user=user, action="retry")
    return len(affected_studies)


def _retry_study(session: Session, settings: Settings, study: Study) -> bool:
    """Requests the work that retries the failure of `study`. Returns whether there was any."""
    retained_instances = [instance for instance in study.instances if not instance.deleted_at]
    if study.stage == FailureStage.TOO_OLD:
        limit = settings.receiver.max_study_age_days
        is_still_too_old = limit is not None and _get_age_days(study) > limit
        if is_still_too_old or not any(
            instance.reconciliation_status == ReconciliationStatus.TOO_OLD for instance in retained_instances
        ):
            return False
        work.enqueue_old_instances(session, study)
    elif study.stage == FailureStage.UNREAD:
        for instance in retained_instances:
            if instance.status == Status.SKIPPED and instance.reconciliation_status == ReconciliationStatus.CURRENT:
                work.request_reading(session, study, instance)
    work.request_report(study)
    return True


def resend(session: Session, settings: Settings, user: str, study: Study, destination: str | None = None) -> int:
    """Sends the latest revision again, and returns the number of destinations that get it.

    An explicit `destination` gets it even if it has no delivery yet, or if the study is silent.
    """
    if not study.reports:
        raise CadnodeError("The study has no report yet.")
    names = [configured.name for configured in settings.destinations]
    if destination is not None and destination not in names:
        raise CadnodeError(f"There is no destination {destination}. The settings have: {', '.join(names) or 'none'}.")
    existing_deliveries = session.scalars(
        select(Delivery).filter_by(report_id=study.reports[-1].id, is_cancelled=False)
    )
    requested_names = [destination] if destination else names
    deliveries = [delivery for delivery in existing_deliveries if delivery.destination in requested_names]
    if destination is None and (study.is_silent or not deliveries):
        raise CadnodeError("The study is silent, or its report went to no destination. Name one to send it there.")
    for delivery in deliveries:
        delivery.delivered_at = None
        delivery.committed_at = None
    _enqueue_deliveries(session, settings, deliveries)
    if destination and not deliveries:
        study.requested_destinations = [*(study.requested_destinations or ()), destination]
        work.request_report(study)
    audit.record(session, Event.REQUESTED, study=study.uid, user=user, action="resend", destination=destination)
    return len({delivery.destination for delivery in deliveries}) or 1


def reprocess(session: Session, settings: Settings, user: str, study: Study) -> int:
    """Reads a study again, and rebuilds result files that are gone. Returns the number of objects to be read.

    An unchanged report makes no new revision, and is sent only to destinations that have no delivery of it.
    """
    required_instances = [
        instance
        for instance in study.instances
        if instance.reconciliation_status not in (ReconciliationStatus.SUPERSEDED, ReconciliationStatus.REJECTED)
    ]
    if any(
        instance.deleted_at
        for instance in required_instances
        if instance.reconciliation_status != ReconciliationStatus.TOO_OLD or not study.reports
    ):
        if not _has_missing_result_files(session, settings, study):
            raise CadnodeError("Retention has deleted images of this study. Send them again first.")
        required_instances = []  # the files are rebuilt from the stored readings
    study.is_reprocessed = True
    study.age_days = _get_age_days(study)  # so that today's studies keep a higher priority
    work.request_report(study)
    retained_instances = [instance for instance in required_instances if not (instance.deleted_at or instance.refusal)]
    for instance in retained_instances:
        if instance.reconciliation_status != ReconciliationStatus.TOO_OLD:
            work.request_reading(session, study, instance)
    if retained_instances:
        work.enqueue_old_instances(session, study)
    audit.record(session, Event.REQUESTED, study=study.uid, user=user, action="reprocess")
    return len(retained_instances)


def dismiss(session: Session, user: str, key: str) -> None:
    """Dismisses the failure `key`, and abandons a refused delivery. The report still lists an unread image."""
    _set_dismissed(session, user, key, is_dismissed=True)


def restore(session: Session, user: str, key: str) -> None:
    """Undoes the dismissal of the failure `key`."""
    _set_dismissed(session, user, key, is_dismissed=False)


def _set_dismissed(session: Session, user: str, key: str, is_dismissed: bool) -> None:
    rows = get_failure_rows(session, key)
    for row in rows:
        row.is_dismissed = is_dismissed
        if is_dismissed and isinstance(row, Delivery) and row.error_code in REFUSALS:
            row.is_abandoned = True
    first = rows[0]
    study = get_row_study(first)
    audit.record(
        session,
        Event.REQUESTED,
        study=study.uid if study else None,
        instance=first.sop_instance_uid if isinstance(first, Instance) else None,
        user=user,
        action="dismiss" if is_dismissed else "restore",
        stage=first.stage,
    )


def _get_age_days(study: Study) -> int:
    return work.compute_age_days(date.fromisoformat(study.study_date) if study.study_date else None)


def _has_missing_result_files(session: Session, settings: Settings, study: Study) -> bool:
    if not study.reports or study.state in IN_PROGRESS:
        return False
    report = study.reports[-1]
    directory = DataDirectory(settings.data_dir).get_results_directory(study.uid, report.revision)
    files = (
        [directory / "findings.json"]
        if report.is_withdrawal
        else [directory / "findings.json", directory / "cad_sr.dcm"]
    )
    delivered = session.scalars(select(Delivery.file).filter_by(report_id=report.id))
    files += [settings.data_dir / file for file in delivered]
    return not all(file.exists() for file in files)


def _enqueue_deliveries(session: Session, settings: Settings, deliveries: Sequence[Delivery]) -> None:
    """Enqueues a delivery job for each of `deliveries`. Their error_message stays set until it finishes."""
    names = {destination.name for destination in settings.destinations}
    for delivery in deliveries:
        delivery.is_abandoned = False
        delivery.is_dismissed = False
        if delivery.destination not in names:
            delivery.cancel()
    for study, name in {(delivery.report.study, delivery.destination) for delivery in deliveries}:
        if name in names:
            work.request_delivery(session, study, name)
        else:  # if it was only renamed, the report now goes to the new name
            work.request_report(study)
