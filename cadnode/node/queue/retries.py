"""The retry policy: when a job is retried, and when it is abandoned."""

import errno
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from cadnode.errors import UnreadableImageError, format_exception_location
from cadnode.store import jobs
from cadnode.store.jobs import MAX_DELAY_SECONDS, Job, Task

logger = logging.getLogger(__name__)

# A report has more attempts than an image, since the crashes of an image end a report beside it too.
MAX_FAILURE_COUNTS = {Task.READ: 3, Task.REPORT: 6, Task.DELIVER: 10, Task.RETRIEVE: 10}


@dataclass(frozen=True)
class Retry:
    """The result of an attempt that did not finish its job."""

    reason: str | None = None  # None if the job has recorded its own errors, or has none
    counts: bool = True  # towards the failure limit. An outage does not, nor does waiting.
    is_permanent: bool = False  # so that it is abandoned at once
    delay_seconds: float | None = None  # overrides the backoff


CRASHED = Retry("The worker crashed, hung or was stopped while it was at work on it.", delay_seconds=0)


@dataclass(frozen=True)
class JobHandler:
    """The callbacks and options for the jobs of one task."""

    run: Callable[[Job], Retry | None]  # None once the job is done
    record_failure: Callable[[Session, Job, str | None, bool], None]  # gets the reason, and whether it is abandoned
    concurrency: int = 1  # in each queue
    peers: Sequence[str | None] = (None,)  # that have a queue each
    may_crash: bool = False  # it decodes untrusted files, so a crash counts against it


def run_job(handler: JobHandler, job: Job) -> Retry | None:
    """Runs one attempt of `job`. An exception is returned as a Retry."""
    try:
        return handler.run(job)
    except Exception as error:
        logger.error("The job %s %d met %s", job.task, job.subject_id, format_exception_location(error))
        if isinstance(error, UnreadableImageError):
            return Retry(f"A stored file is unusable. {error}")
        is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        is_outage = is_disk_full or isinstance(error, OperationalError)
        return Retry(f"It met {format_exception_location(error)}.", counts=not is_outage)


def schedule_retry(session: Session, handler: JobHandler, job: Job, retry: Retry, workflow_id: str) -> None:
    """Enqueues the next attempt of `job`, or abandons it if `retry` is permanent or MAX_FAILURE_COUNTS is reached."""
    if jobs.is_replaced(session, job, workflow_id):
        return
    failures = job.failures + 1 if retry.counts else job.failures
    is_abandoned = retry.is_permanent or (retry.counts and failures >= MAX_FAILURE_COUNTS[job.task])
    if retry.reason or is_abandoned:
        handler.record_failure(session, job, retry.reason, is_abandoned)
    if not is_abandoned:
        again = replace(job, tries=job.tries + 1, failures=failures, is_isolated=job.is_isolated or retry is CRASHED)
        delay_seconds = compute_backoff_seconds(again.tries) if retry.delay_seconds is None else retry.delay_seconds
        jobs.request(session, again, delay_seconds)


def compute_backoff_seconds(attempt_count: int) -> int:
    """Returns the delay after `attempt_count` attempts: 1, 2, 4 and so on, up to MAX_DELAY_SECONDS."""
    return min(MAX_DELAY_SECONDS, 1 << min(attempt_count - 1, 16))
