"""Consumes the job queue. Each attempt of a job is one DBOS workflow."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from dbos import DBOS, DBOSConfig
from pydantic import TypeAdapter
from sqlalchemy import Select, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from cadnode.node.queue.retries import CRASHED, JobHandler, Retry, run_job, schedule_retry
from cadnode.node.supervisor.periodic import start_periodic_task
from cadnode.settings import DatabaseSettings
from cadnode.store import audit, heartbeat, jobs
from cadnode.store.audit import Event, Outcome
from cadnode.store.database import Database
from cadnode.store.jobs import Job, Task
from cadnode.store.tables.processes import Process

SWEEP_SECONDS = 3
_WATCH_SECONDS = 0.1
_POLL_SECONDS = 1  # DBOS polls each queue separately, so a shorter interval costs too much idle CPU time
_WAKE_SECONDS = 0.01  # DBOS counts a job as running until a little after its end
_DRAIN_SECONDS = 10
_BATCH_SIZE = 500

_JOB = TypeAdapter(Job)
_Result = TypeVar("_Result")


class _CrashIsolation:
    """Runs a job exclusively after a crash, since a crash counts against all running jobs."""

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._free_slots = threading.Semaphore(slot_count)
        self._acquire_lock = threading.Lock()

    @contextmanager
    def acquire_slots(self, is_exclusive: bool) -> Iterator[None]:
        """Holds one slot during the block, or all slots if `is_exclusive`."""
        required_count = self._slot_count if is_exclusive else 1
        with self._acquire_lock:
            for _ in range(required_count):
                self._free_slots.acquire()
        try:
            yield
        finally:
            self._free_slots.release(required_count)


class JobQueue:
    """Runs the jobs of some tasks in this process, from when it is started until it is closed."""

    def __init__(
        self, settings: DatabaseSettings, database: Database, executor_id: str, handlers: Mapping[Task, JobHandler]
    ) -> None:
        self._settings = settings
        self._database = database
        self._id = executor_id
        self._handlers = handlers
        self._isolation = _CrashIsolation(
            sum(handler.concurrency for handler in handlers.values() if handler.may_crash)
        )
        self._swept_at = time.monotonic()
        self._started = threading.Event()
        self._closed = threading.Event()
        queues = _get_queue_concurrency(handlers)
        DBOS(config=self._build_config())

        @DBOS.step()
        def step(job: Job) -> None:
            self._run_attempt(job, str(DBOS.workflow_id))

        @DBOS.workflow(name=jobs.WORKFLOW, max_recovery_attempts=None)
        def workflow(fields: dict[str, Any]) -> None:
            job = _JOB.validate_python(fields)
            step(job)
            if job.task is Task.REPORT:
                self.wake(Task.DELIVER)
            threading.Timer(_WAKE_SECONDS, self._wake, [job.queue]).start()

        DBOS.listen_queues(list(queues))
        DBOS.launch()
        logging.getLogger("dbos").setLevel(logging.CRITICAL)  # it prints a traceback for each poll without a database
        for name, concurrency in queues.items():
            DBOS.register_queue(
                name, worker_concurrency=concurrency, polling_interval_sec=_POLL_SECONDS, on_conflict="always_update"
            )

    def _build_config(self) -> DBOSConfig:
        config: DBOSConfig = {
            "name": jobs.APPLICATION,
            "system_database_url": self._database.queue_url,
            "application_version": jobs.APPLICATION_VERSION,
            "executor_id": self._id,
            "log_level": "ERROR",
            "use_listen_notify": False,
        }
        if self._database.is_shared:
            connect = self._database.connect_postgresql
            config["db_engine_kwargs"] = {"pool_size": 4, "max_overflow": 8, "creator": connect}
        return config

    def start(self) -> None:
        """Unblocks the jobs, which DBOS dequeues as soon as it is launched."""
        self._started.set()
        queues = [jobs.get_queue_name(task, peer) for task, handler in self._handlers.items() for peer in handler.peers]
        with Session(self._database.engine) as session:
            first_jobs = jobs.build_next_jobs_query(session, queues)
        start_periodic_task(
            "Watching the queue", partial(self._watch, queues, first_jobs), _WATCH_SECONDS, self._closed
        )

    def _watch(self, queues: list[str], first_jobs: Select) -> None:
        """Wakes each of `queues` that has a due job, using the single query `first_jobs`."""
        with self._database.read() as session:
            workflow_ids = session.execute(first_jobs).one()
        for queue, workflow_id in zip(queues, workflow_ids, strict=True):
            if workflow_id:
                self._wake(queue)

    def _run_attempt(self, job: Job, workflow_id: str) -> None:
        self._started.wait()
        handler = self._handlers[job.task]
        if not handler.may_crash:
            retry = run_job(handler, job)
        elif _retry_transaction(self._database.read, lambda session: jobs.was_interrupted(session, workflow_id)):
            retry = CRASHED
        else:
            with self._isolation.acquire_slots(is_exclusive=job.is_isolated):
                retry = run_job(handler, job)
        if isinstance(retry, Retry):
            _retry_transaction(
                self._database.write, lambda session: schedule_retry(session, handler, job, retry, workflow_id)
            )

    def _wake(self, queue: str) -> None:
        if not self._closed.is_set():
            DBOS.wake_queue(queue)

    def wake(self, task: Task) -> None:
        """Polls the queues of `task` immediately, if this process has a handler for it."""
        if handler := self._handlers.get(task):
            for peer in handler.peers:
                self._wake(jobs.get_queue_name(task, peer))

    def sweep(self) -> None:
        """Recovers dead processes' workflows, ends delays after a clock change, and deletes finished workflows."""
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        seconds_since_last = time.monotonic() - self._swept_at
        self._swept_at = time.monotonic()
        if seconds_since_last > 3 * SWEEP_SECONDS:  # an outage has stopped the others' heartbeats too
            return
        with self._database.write() as session:
            alive = {process.id for process in heartbeat.list_live_processes(session, self._settings)} | {self._id}
            for gone in session.scalars(select(Process).where(Process.id.not_in(alive))):
                session.delete(gone)
                audit.record(session, Event.WORKER_DIED, Outcome.FAILURE, host=gone.host, roles=gone.roles)
        jobs.end_delays(self._database.engine)
        DBOS.recover_workflows(list({str(workflow.executor_id) for workflow in running} - alive))
        while ended := DBOS.list_workflows(
            status=["SUCCESS", "ERROR", "CANCELLED"], limit=_BATCH_SIZE, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([workflow.workflow_id for workflow in ended])

    def close(self) -> None:
        """Stops dequeuing, and waits up to _DRAIN_SECONDS for running jobs."""
        self._closed.set()
        DBOS.destroy(workflow_completion_timeout_sec=_DRAIN_SECONDS)


def _get_queue_concurrency(handlers: Mapping[Task, JobHandler]) -> dict[str, int]:
    """Returns the worker concurrency of each queue, by its name."""
    queues = {}
    for task, handler in handlers.items():
        for peer in handler.peers:
            queues[jobs.get_queue_name(task, peer)] = handler.concurrency
        if handler.may_crash:
            queues[jobs.get_queue_name(task, None, is_isolated=True)] = 1
    return queues


def _retry_transaction(transaction: Callable[[], Any], work: Callable[[Session], _Result]) -> _Result:
    """Repeats `work` in a new `transaction` after each OperationalError, since a workflow that raises loses its job."""
    while True:
        try:
            with transaction() as session:
                return work(session)
        except OperationalError:
            time.sleep(1)
