"""Enqueues a study's next step: a reading, a report or a delivery."""

import time
from datetime import date

from sqlalchemy.orm import Session

from cadnode.findings.readings import ReconciliationStatus
from cadnode.store import jobs
from cadnode.store.jobs import Job, Task
from cadnode.store.studies.lifecycle import StudyEvent, apply_event
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Study, StudyState


def compute_age_days(study_date: date | None) -> int:
    """Returns the days since `study_date`, or 0 if it is None or in the future."""
    return max(0, (date.today() - study_date).days) if study_date else 0


def reopen_study(study: Study) -> None:
    """Returns `study` to COLLECTING and increments its version, which invalidates a report in progress."""
    apply_event(study, StudyEvent.OPENED)
    study.version += 1
    study.last_received_at = time.time()


def request_report(study: Study) -> None:
    """Reopens `study` without a new image, so that it waits for more only if it was collecting already."""
    if study.state != StudyState.COLLECTING:
        study.is_complete = True
    reopen_study(study)


def request_reading(session: Session, study: Study, instance: Instance) -> None:
    """Enqueues a read job for `instance`. Its earlier reading and failure stay until the job finishes."""
    if instance.refusal:  # it has no pixels
        return
    instance.status = None
    session.flush()
    jobs.request(session, Job(Task.READ, instance.id, priority=study.priority))


def enqueue_old_instances(session: Session, study: Study) -> None:
    """Enqueues a read job for each retained TOO_OLD instance of `study`, which must have been reopened."""
    if study.stage == FailureStage.TOO_OLD:
        study.clear_failure()
    for instance in study.instances:
        if instance.reconciliation_status == ReconciliationStatus.TOO_OLD and not instance.deleted_at:
            instance.reconciliation_status = None
            request_reading(session, study, instance)


def request_delivery(session: Session, study: Study, destination: str) -> None:
    """Enqueues the pending deliveries of `study` to `destination`, with a new attempt count."""
    jobs.request(session, Job(Task.DELIVER, study.id, destination, study.priority))
