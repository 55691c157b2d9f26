"""Enqueues jobs in the caller's transaction, so that a change and its job are committed together or not at all.

The queue is DBOS, whose tables are in the node's database. Each attempt of a job is one workflow. DBOS can enqueue in a
caller's transaction, but cannot query or cancel there, so this module alone accesses its workflow_status table.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Engine,
    Select,
    TableClause,
    case,
    column,
    exists,
    func,
    select,
    table,
    text,
    update,
)
from sqlalchemy.orm import Session

from cadnode.store.tables.deliveries import Commitment, Delivery
from cadnode.store.tables.retrieval import Retrieval
from cadnode.store.tables.studies import Instance, Report, Study, StudyState

if TYPE_CHECKING:
    from dbos import DBOSClient, EnqueueOptions

APPLICATION = "cadnode"
APPLICATION_VERSION = "3"  # DBOS runs only the workflows of its own version, so this changes only with a migration
WORKFLOW = "job"
MAX_DELAY_SECONDS = 300
_CLOCK_SLACK_SECONDS = 10
_COLUMNS = ("workflow_uuid", "status", "queue_name", "deduplication_id", "recovery_attempts", "priority", "created_at")


class Task(StrEnum):
    """The kinds of job, by what their subject is."""

    READ = "read"  # an instance
    REPORT = "report"  # a study
    DELIVER = "deliver"  # a study's results, to the peer
    RETRIEVE = "retrieve"  # a retrieval, one step at a time


@dataclass(frozen=True)
class Job:
    """A unit of work. It holds ids, never patient data, and is idempotent."""

    task: Task
    subject_id: int
    peer: str | None = None  # the name of a destination
    priority: int = 0  # the lowest goes first
    tries: int = 0  # the number of earlier attempts; a stored key
    failures: int = 0  # those of the attempts that count towards the failure limit
    is_isolated: bool = False  # it was in progress in a crash, and now runs alone

    @property
    def key(self) -> str:
        """The same for all attempts of the job."""
        return f"{self.task}:{self.subject_id}:{self.peer or ''}"

    @property
    def queue(self) -> str:
        """The name of its queue."""
        return get_queue_name(self.task, self.peer, self.is_isolated)


def get_queue_name(task: Task, peer: str | None, is_isolated: bool = False) -> str:
    """Returns the queue's name. Each peer has its own queue, so that an unavailable peer delays no other."""
    return f"{task}:isolated" if is_isolated else f"{task}:{peer or ''}"


def request(session: Session, job: Job, delay_seconds: float = 0) -> None:
    """Enqueues a job. It replaces a waiting job with the same key, and follows a running one."""
    from dbos import WorkflowSerializationFormat  # slow to import, and read-only commands do not need it

    workflows = _get_workflow_table(session)
    # DBOS has no call that releases the deduplication id of a running workflow.
    status = case((workflows.c.status == "PENDING", "PENDING"), else_="CANCELLED")
    session.execute(
        update(workflows).where(_build_key_filter(workflows, job)).values(status=status, deduplication_id=None)
    )
    options: EnqueueOptions = {
        "workflow_name": WORKFLOW,
        "app_version": APPLICATION_VERSION,
        "queue_name": job.queue,
        "deduplication_id": job.key,
        "priority": 1 + job.priority,
        "serialization_type": WorkflowSerializationFormat.PORTABLE,
    }
    if delay_seconds > 0:
        options["delay_seconds"] = min(delay_seconds, MAX_DELAY_SECONDS)
    _get_client(session.get_bind().engine).enqueue_in_transaction(session, options, asdict(job))


def is_replaced(session: Session, job: Job, workflow_id: str) -> bool:
    """Returns whether `job` was enqueued again while workflow `workflow_id` was running it."""
    workflows = _get_workflow_table(session)
    holder = session.scalar(select(workflows.c.workflow_uuid).where(_build_key_filter(workflows, job)))
    return holder not in (None, workflow_id)


def was_interrupted(session: Session, workflow_id: str) -> bool:
    """Returns whether workflow `workflow_id` was recovered from a dead process."""
    workflows = _get_workflow_table(session)
    starts = session.scalar(select(workflows.c.recovery_attempts).where(workflows.c.workflow_uuid == workflow_id))
    return (starts or 0) > 1


def count_waiting(session: Session) -> dict[str, int]:
    """Returns the number of each task's jobs that wait or are in progress."""
    workflows = _get_workflow_table(session)
    queues = select(workflows.c.queue_name, func.count()).where(workflows.c.deduplication_id.is_not(None))
    counts = Counter[str]()
    for name, count in session.execute(queues.group_by(workflows.c.queue_name)):
        counts[name.partition(":")[0]] += count
    return {task: counts[task] for task in Task}


def build_next_jobs_query(session: Session, queues: Sequence[str]) -> Select:
    """Returns a query for one row: the id of each queue's next workflow, or None if none is due."""
    workflows = _get_workflow_table(session)
    due = select(workflows.c.workflow_uuid).where(text("status = 'ENQUEUED'"))
    if session.get_bind().dialect.name == "sqlite":  # which uses a partial index only if its condition is repeated
        due = due.where(text("status IN ('ENQUEUED', 'PENDING')"))
    first = due.order_by(workflows.c.priority, workflows.c.created_at).limit(1)
    return select(*(first.where(workflows.c.queue_name == name).scalar_subquery() for name in queues))


def end_delays(engine: Engine, longer_than_seconds: float = MAX_DELAY_SECONDS + _CLOCK_SLACK_SECONDS) -> None:
    """Makes jobs due whose delay exceeds `longer_than_seconds`. The default catches a clock that was set back.

    DBOS writes in a transaction of its own, so the caller must not hold a write transaction.
    """
    limit_ms = int(1000 * (time.time() + longer_than_seconds))
    with Session(engine) as session:
        workflows = _get_workflow_table(session)
        delayed = select(workflows.c.workflow_uuid).where(workflows.c.status == "DELAYED")
        workflow_ids = session.scalars(delayed.where(workflows.c.delay_until_epoch_ms > limit_ms)).all()
    for workflow_id in workflow_ids:
        _get_client(engine).set_workflow_delay(workflow_id, delay_seconds=0)


def request_open_work(session: Session) -> None:
    """Enqueues a job for all unfinished work in the node's tables that has none."""
    unread = select(Instance.id, Study).join(Study).where(Instance.status.is_(None))
    open_work = [Job(Task.READ, unread_id, priority=study.priority) for unread_id, study in session.execute(unread)]
    for study in session.scalars(select(Study).filter_by(state=StudyState.REPORTING)):
        open_work.append(Job(Task.REPORT, study.id, priority=study.priority))
    is_requested = exists().where(
        Commitment.report_id == Delivery.report_id, Commitment.destination == Delivery.destination
    )
    is_open = Delivery.is_pending | (is_requested & Delivery.committed_at.is_(None) & ~Delivery.is_cancelled)
    deliveries = (
        select(Report.study_id, Delivery.destination, Study.age_days).select_from(Delivery).join(Report).join(Study)
    )
    for study_id, name, age_days in session.execute(deliveries.where(is_open, ~Delivery.is_abandoned).distinct()):
        open_work.append(Job(Task.DELIVER, study_id, name, age_days))
    for retrieval_id in session.scalars(select(Retrieval.id).filter_by(ended_at=None)):
        open_work.append(Job(Task.RETRIEVE, retrieval_id))
    keys = _get_workflow_table(session).c.deduplication_id
    enqueued_keys = set(session.scalars(select(keys).where(keys.is_not(None))))
    for job in open_work:
        if job.key not in enqueued_keys:
            request(session, job)


def _get_workflow_table(session: Session) -> TableClause:
    schema = "dbos" if session.get_bind().dialect.name == "postgresql" else None
    return table("workflow_status", *map(column, _COLUMNS), column("delay_until_epoch_ms", BigInteger), schema=schema)


def _build_key_filter(workflows: TableClause, job: Job) -> ColumnElement[bool]:
    """DBOS lets one workflow of a queue hold a key, and takes the key from it when it ends."""
    return (workflows.c.queue_name == job.queue) & (workflows.c.deduplication_id == job.key)


@lru_cache(maxsize=4)
def _get_client(engine: Engine) -> "DBOSClient":
    from dbos import DBOSClient

    return DBOSClient(system_database_engine=engine, application_name=APPLICATION, lazy=True)
