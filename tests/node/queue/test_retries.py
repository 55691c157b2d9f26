"""When jobs are tried again and abandoned, on the real queue's tables."""

import errno

from cadnode.node.queue.retries import (
    MAX_FAILURE_COUNTS,
    JobHandler,
    Retry,
    compute_backoff_seconds,
    run_job,
    schedule_retry,
)
from cadnode.store import jobs
from cadnode.store.jobs import Job, Task

LAST_ATTEMPT = Job(Task.DELIVER, 1, "pacs", tries=50, failures=MAX_FAILURE_COUNTS[Task.DELIVER] - 1)


def count_waiting_jobs(database):
    with database.read() as session:
        return jobs.count_waiting(session)[Task.DELIVER]


def schedule_next_attempt(database, job, retry):
    """Returns what was recorded."""
    recorded = []
    handler = JobHandler(lambda job: None, lambda session, job, reason, is_abandoned: recorded.append(is_abandoned))
    with database.write() as session:
        schedule_retry(session, handler, job, retry, "this workflow")
    return recorded


def test_retries_back_off_to_five_minutes():
    assert [compute_backoff_seconds(tries) for tries in (1, 2, 3, 9, 10, 10**6)] == [1, 2, 4, 256, 300, 300]


def test_last_failure_abandons_job_and_outage_does_not(database):
    assert schedule_next_attempt(database, LAST_ATTEMPT, Retry("Refused.")) == [True]
    assert count_waiting_jobs(database) == 0
    assert schedule_next_attempt(database, LAST_ATTEMPT, Retry("Down.", counts=False)) == [False]
    assert count_waiting_jobs(database) == 1


def test_full_disk_does_not_count_as_failure():
    def raise_disk_full(job):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert not run_job(JobHandler(raise_disk_full, None), LAST_ATTEMPT).counts
    assert run_job(JobHandler(lambda job: 1 / 0, None), LAST_ATTEMPT).counts


def test_request_replaces_waiting_job_and_suppresses_retry_of_earlier_attempt(database):
    with database.write() as session:
        jobs.request(session, LAST_ATTEMPT, delay_seconds=300)
        jobs.request(session, Job(Task.DELIVER, 1, "pacs"))
    assert schedule_next_attempt(database, LAST_ATTEMPT, Retry("Refused.")) == []
    assert count_waiting_jobs(database) == 1


def test_job_is_rolled_back_with_its_transaction(database):
    with database.write() as session:
        jobs.request(session, LAST_ATTEMPT)
        session.rollback()
    assert count_waiting_jobs(database) == 0
