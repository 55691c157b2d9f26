"""Liveness of the node's processes. Their hosts' clocks must agree within a few seconds."""

import socket
import time
import uuid
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, delete, inspect, select
from sqlalchemy.orm import Session

from cadnode.options import NodeRole
from cadnode.settings import DatabaseSettings
from cadnode.store.tables.processes import Process

if TYPE_CHECKING:
    from cadnode.store.database import Database

_BEATS_BEFORE_TAKEOVER = 6


class Heartbeat:
    """Periodically updates one process's row in `processes`."""

    def __init__(
        self, database: "Database", settings: DatabaseSettings, roles: Collection[NodeRole], name: str = ""
    ) -> None:
        self.id = name or uuid.uuid4().hex[:12]
        self._database = database
        self._roles = sorted(map(str, roles))
        self._interval = settings.takeover_seconds / _BEATS_BEFORE_TAKEOVER
        self._written_at = 0.0
        self._written_detail: dict[str, Any] | None = None

    def update(self, **detail: Any) -> None:
        """Writes the row if `detail` has changed, the interval has elapsed, or the clock was set back."""
        now = time.time()
        if detail == self._written_detail and abs(now - self._written_at) <= self._interval:
            return
        with self._database.write() as session:
            session.merge(Process(id=self.id, roles=self._roles, host=socket.gethostname(), seen_at=now, detail=detail))
        self._written_at = now
        self._written_detail = detail

    def end(self) -> None:
        """Removes the row."""
        with self._database.write() as session:
            delete_process(session, self.id)


def delete_process(session: Session, process_id: str) -> None:
    """Removes a process's row, so that its work is taken over at once."""
    session.execute(delete(Process).filter_by(id=process_id))


def list_live_processes(session: Session, settings: DatabaseSettings) -> Sequence[Process]:
    """Returns the processes with a recent heartbeat."""
    return session.scalars(select(Process).where(_build_liveness_filter(settings)).order_by(Process.id)).all()


def list_live_hosts(session: Session, settings: DatabaseSettings) -> list[str]:
    """Returns the hosts of the processes with a recent heartbeat. It works on the schema of every release."""
    if not inspect(session.connection()).has_table(Process.__tablename__):
        return []
    return sorted(set(session.scalars(select(Process.host).where(_build_liveness_filter(settings)))))


def _build_liveness_filter(settings: DatabaseSettings) -> ColumnElement[bool]:
    """A heartbeat from before the clock was set back is not recent."""
    now = time.time()
    return Process.seen_at.between(now - settings.takeover_seconds, now + settings.takeover_seconds)
