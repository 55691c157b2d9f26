"""The audit log: an append-only table in which each row's hash covers the previous row's."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.text_normalization import sanitize_text

COLUMNS = (
    "id",
    "time",
    "event",
    "outcome",
    "study_instance_uid",
    "sop_instance_uid",
    "ae_title",
    "detail",
    "user_name",
)
_SELECT_LAST = select(AuditEvent.id, AuditEvent.hash).order_by(AuditEvent.id.desc()).limit(1)
_INSERT = insert(AuditEvent)


class Event(StrEnum):
    """What an audit event records."""

    NODE_STARTED = "node_started"
    NODE_STOPPED = "node_stopped"
    WORKER_DIED = "worker_died"
    ASSOCIATION = "association"
    RECEIVED = "received"
    READ = "read"
    STUDY_COMPLETE = "study_complete"
    RECONCILED = "reconciled"
    REPORTED = "reported"
    DELIVERED = "delivered"
    COMMITMENT_REQUESTED = "commitment_requested"
    COMMITTED = "committed"
    RETRIEVED = "retrieved"
    DELETED = "deleted"
    REQUESTED = "requested"
    LOGIN = "login"
    LOGOUT = "logout"
    USER_CHANGED = "user_changed"
    VIEWED = "viewed"
    SEARCHED = "searched"
    FEEDBACK = "feedback"
    EXPORTED = "exported"


class Outcome(StrEnum):
    """How the recorded step ended."""

    SUCCESS = "success"
    SKIPPED = "skipped"
    FAILURE = "failure"


class Checkpoint(NamedTuple):
    """The id and hash of the last event. An external copy detects later truncation or rewriting of the log."""

    id: int
    hash: str


def format_timestamp(timestamp: datetime) -> str:
    """Formats `timestamp` as events store it: ISO 8601 in UTC."""
    return timestamp.astimezone(UTC).isoformat(timespec="milliseconds")


def get_checkpoint(session: Session) -> Checkpoint:
    """Returns the id and hash of the last event."""
    last = session.connection().execute(_SELECT_LAST).first()
    return Checkpoint(last.id, last.hash) if last else Checkpoint(0, "")


def record(
    session: Session,
    event: Event,
    outcome: Outcome = Outcome.SUCCESS,
    *,
    study: str | None = None,
    instance: str | None = None,
    ae_title: str | None = None,
    user: str | None = None,
    **detail: object,
) -> None:
    """Appends `event` in the write transaction of the change that it records. None values of `detail` are omitted."""
    last = get_checkpoint(session)
    names = {"study_instance_uid": study, "sop_instance_uid": instance, "ae_title": ae_title, "user_name": user}
    row: dict[str, Any] = {
        "id": last.id + 1,
        "time": format_timestamp(datetime.now(UTC)),
        "event": str(event),
        "outcome": str(outcome),
        "detail": json.dumps({name: value for name, value in detail.items() if value is not None}),
        **{name: text and sanitize_text(text) for name, text in names.items()},
    }
    session.connection().execute(_INSERT, row | {"hash": _compute_hash(last.hash, [row[name] for name in COLUMNS])})


def verify(session: Session, checkpoint: Checkpoint | None = None) -> int:
    """Returns the number of events, or raises CadnodeError with the id of the first altered or missing one."""
    count = 0
    previous_hash = ""
    query = select(AuditEvent.hash, *(getattr(AuditEvent, name) for name in COLUMNS)).order_by(AuditEvent.id)
    with session.connection().execute(query.execution_options(yield_per=2000)) as rows:
        for count, (stored_hash, *values) in enumerate(rows, 1):
            if values[0] != count:
                raise CadnodeError(f"The audit log is broken: event {count} is missing.")
            if stored_hash != _compute_hash(previous_hash, values):
                raise CadnodeError(f"The audit log is broken: event {count} was altered.")
            if checkpoint and checkpoint.id == count and checkpoint.hash != stored_hash:
                raise CadnodeError(f"The audit log is broken: it was rewritten at or before event {count}.")
            previous_hash = stored_hash
    if checkpoint and count < checkpoint.id:
        raise CadnodeError(f"The audit log is broken: events {count + 1} to {checkpoint.id} are missing from its end.")
    return count


def _compute_hash(previous_hash: str, values: Sequence[object]) -> str:
    """Hashes the `values` of COLUMNS. The last, user_name, is omitted if it is None."""
    hashed_values = values[:-1] if values[-1] is None else values
    return hashlib.sha256(json.dumps([previous_hash, *hashed_values]).encode()).hexdigest()
