"""The queue finds jobs without a notification, such as those from the console or from another machine."""

import time
from queue import SimpleQueue

import pytest
from sqlalchemy import select

from cadnode.node.queue import workflows
from cadnode.node.queue.retries import JobHandler
from cadnode.settings import DatabaseSettings
from cadnode.store import jobs
from cadnode.store.jobs import Job, Task


def test_next_jobs_query_returns_only_due_jobs(database):
    due = Job(Task.DELIVER, 1, "due")
    delayed = Job(Task.DELIVER, 1, "delayed")
    with database.write() as session:
        jobs.request(session, due)
        jobs.request(session, delayed, delay_seconds=100)
        query = jobs.build_next_jobs_query(session, [delayed.queue, due.queue, jobs.get_queue_name(Task.READ, None)])
        assert list(map(bool, session.execute(query).one())) == [False, True, False]


@pytest.mark.slow
def test_job_starts_before_dbos_polls_its_queue(database, monkeypatch):
    monkeypatch.setattr(workflows, "_POLL_SECONDS", 3600)
    done = SimpleQueue()
    handlers = {Task.DELIVER: JobHandler(done.put, lambda *_: None, peers=["first", "second"])}
    queue = workflows.JobQueue(DatabaseSettings(), database, "worker", handlers)
    queue.start()
    try:
        for job in (Job(Task.DELIVER, 1, "second"), Job(Task.DELIVER, 1, "first")):
            with database.write() as session:
                jobs.request(session, job)
            assert done.get(timeout=30) == job
    finally:
        queue.close()


def test_end_delays_ends_only_longer_delays(database):
    with database.write() as session:
        jobs.request(session, Job(Task.DELIVER, 1, "pacs"), delay_seconds=100)
        jobs.request(session, Job(Task.DELIVER, 2, "pacs"), delay_seconds=300)
    jobs.end_delays(database.engine, longer_than_seconds=200)
    with database.read() as session:
        deadlines_ms = session.scalars(select(jobs._get_workflow_table(session).c.delay_until_epoch_ms)).all()
    assert sorted(deadline_ms <= 1000 * time.time() for deadline_ms in deadlines_ms) == [False, True]
