"""A node with some or all of the roles. It receives in this process, and keeps a process for the others running."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from cadnode.errors import CadnodeError, PortInUseError
from cadnode.node.receiver.scp import Receiver
from cadnode.node.receiver.study_completion import CompletionMonitor
from cadnode.node.supervisor.allocator import limit_caches
from cadnode.node.supervisor.periodic import ErrorSuppressor, start_periodic_task
from cadnode.node.supervisor.subprocesses import ChildProcess
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.store import audit, heartbeat
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.jobs import Task
from cadnode.store.migrations.backfill_0003 import describe_older_studies
from cadnode.store.migrations.backfill_0007 import backfill_image_scores
from cadnode.store.studies import retention
from cadnode.store.tables.processes import Process
from cadnode.version import __version__

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_CLEAN_UP_SECONDS = 60
_HOUR_SECONDS = 3600
_DAY_SECONDS = 86400
_MIN_RESTART_INTERVAL_SECONDS = 5
ENTRIES = {
    "cadnode.node.worker.process:run_worker": {NodeRole.WORKER, NodeRole.SENDER},
    "cadnode.console.server:run_console": {NodeRole.CONSOLE},
}


class Node:
    """Receives while it is entered; `run` completes studies and restarts dead processes."""

    port: int

    def __init__(self, settings: Settings, roles: Collection[NodeRole] = tuple(NodeRole)) -> None:
        self._settings = settings
        self._roles = set(roles)
        self._data_directory = DataDirectory(settings.data_dir)
        self.database = Database(settings.data_dir, settings.database)
        self.detail: dict[str, Any] = {}  # the children's start-up statuses
        self._children: list[ChildProcess] = []
        self._receiver: Receiver | None = None

    def __enter__(self) -> "Node":
        limit_caches()
        with ExitStack() as stack:
            stack.enter_context(self._lock_data_directory())
            self._data_directory.prepare()
            self.database.migrate()
            stack.callback(self.database.engine.dispose)
            self._delete_stale_heartbeats()
            self._start_children(stack)
            if NodeRole.RECEIVER in self._roles:
                self._start_receiver(stack)
            shared: dict[str, Any] = {name: self.detail.get(name) for name in ("model", "device")}
            self._audit(Event.NODE_STARTED, version=__version__, roles=sorted(self._roles), **shared)
            stack.callback(self._audit, Event.NODE_STOPPED)
            self._running = stack.pop_all()
        self._announce()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def run(self, stop: threading.Event) -> None:
        """Completes studies, cleans up, and restarts dead or unresponsive processes, until `stop` is set."""
        completing = self._start_periodic_tasks(stop) if self._receiver else None
        while not stop.wait(_TICK_SECONDS):
            for child in self._children:
                self._supervise_child(child)
        if completing:
            completing.join()

    def _start_periodic_tasks(self, stop: threading.Event) -> threading.Thread:
        """Returns the thread that completes studies."""
        retention_seconds = _DAY_SECONDS * (self._settings.retention_days or 1)
        start_periodic_task("Clearing up", self._clean_up, min(_CLEAN_UP_SECONDS, retention_seconds), stop)
        for backfill in (describe_older_studies, backfill_image_scores):
            start_periodic_task(
                "Completing the upgrade", partial(backfill, self.database, self._data_directory), _HOUR_SECONDS, stop
            )
        return start_periodic_task("Completing studies", self._complete_studies, _TICK_SECONDS, stop)

    def _complete_studies(self) -> None:
        assert self._receiver
        if self._data_directory.get_free_gb() < self._settings.receiver.min_free_gb:
            self._completion.reset_quiet_period()
        traffic = self._receiver.poll_traffic()
        detail: dict[str, Any] = {"is_full": self._receiver.is_full}
        if self.database.is_shared:
            detail["traffic"] = asdict(traffic)
        try:
            self._heartbeat.update(**detail)
            self._receiver.record_refusals()  # first, or a study could be reported as complete without them
            if self._completion.request_due_reports(traffic):
                self._notify_worker(Task.REPORT)
        except (DBAPIError, OSError):
            self._completion.reset_quiet_period()
            raise

    def _notify_worker(self, task: Task) -> None:
        for child in self._children:
            if NodeRole.WORKER in child.roles:
                child.announce(task)

    def _start_children(self, stack: ExitStack) -> None:
        for entry, roles in ENTRIES.items():
            if roles & self._roles:
                child = ChildProcess(entry, self._settings, roles & self._roles)
                self._children.append(child)
                stack.callback(child.stop)
        for child in list(self._children):
            try:
                self.detail |= child.wait_until_ready()
            except PortInUseError as error:
                if "port" in self._settings.console.model_fields_set or self._roles == {NodeRole.CONSOLE}:
                    raise
                logger.error("%s The node runs without a console.", error)  # console.port is the default
                self._children.remove(child)

    def _start_receiver(self, stack: ExitStack) -> None:
        self._heartbeat = heartbeat.Heartbeat(self.database, self._settings.database, [NodeRole.RECEIVER])
        self._completion = CompletionMonitor(self._settings, self.database, self._heartbeat.id)
        on_stored = partial(self._notify_worker, Task.READ)
        self._receiver = Receiver(
            self._settings.receiver, self.database, self._data_directory, on_stored, self._settings.destinations
        )
        self.port = self._receiver.start()
        stack.callback(self._delete_heartbeat, self._heartbeat.id)
        stack.callback(self._receiver.stop)

    def _announce(self) -> None:
        settings = self._settings
        detail = self.detail
        parts = []
        if self._receiver:
            parts.append(f"Listening as {settings.receiver.ae_title} on {settings.receiver.host}:{self.port}.")
        if "model" in detail:
            parts.append(f"Model {detail['model'][:12]} on {detail['device']}.")
        if NodeRole.SENDER in self._roles:
            targets = [*(destination.name for destination in settings.destinations), str(settings.data_dir / "results")]
            parts.append(f"Results go to {' and '.join(targets)}.")
        if "console" in detail:
            parts.append(f"The console is at {detail['console']}")
        logger.info("Ready. For research use only. %s", " ".join(parts))
        if detail.get("link"):
            logger.info("To make the first administrator, open this one-time link: %s", detail["link"])

    def _clean_up(self) -> bool:
        self._data_directory.prepare()
        return retention.delete_expired(self.database, self._data_directory, self._settings)

    def _supervise_child(self, child: ChildProcess) -> None:
        code = child.process.exitcode
        child.receive_messages(_TICK_SECONDS)
        if child.is_unresponsive:
            logger.error("The %s is frozen. Ending it.", child.name)
            child.kill()
        elif code is not None and time.monotonic() - child.started > _MIN_RESTART_INTERVAL_SECONDS:
            logger.error("The %s ended with code %d. Starting another. %s", child.name, code, child.last_error)
            child.stop()
            self._delete_heartbeat(child.id)
            self._audit(Event.WORKER_DIED, Outcome.FAILURE, exit_code=code, roles=child.roles)
            child.start()

    def _delete_heartbeat(self, process_id: str) -> None:
        with ErrorSuppressor("Ending a heartbeat"), self.database.write() as session:
            heartbeat.delete_process(session, process_id)

    def _delete_stale_heartbeats(self) -> None:
        """With SQLite each role runs once, so any other process of this node's roles is dead."""
        with self.database.translate_errors(), self.database.write() as session:
            for process in session.scalars(select(Process)):
                if not self.database.is_shared and self._roles & set(process.roles):
                    session.delete(process)

    def _audit(self, event: Event, outcome: Outcome = Outcome.SUCCESS, **detail: Any) -> None:
        with ErrorSuppressor("Writing to the audit log"), self.database.write() as session:
            audit.record(session, event, outcome, **detail)

    @contextmanager
    def _lock_data_directory(self) -> Iterator[None]:
        """Makes the directory, keeps new files private, and with SQLite keeps a second node out."""
        directory = self._settings.data_dir
        with ExitStack() as stack:
            stack.callback(os.umask, os.umask(0o077))
            try:
                directory.mkdir(parents=True, exist_ok=True)
                exclusive_roles = set() if self.database.is_shared else self._roles
                for role in exclusive_roles:
                    lock = stack.enter_context((directory / f"{role}.lock").open("w"))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CadnodeError(f"Another node is already using data_dir {directory}.") from None
            except OSError as error:
                raise CadnodeError(f"data_dir {directory} cannot be used: {error.strerror}.") from error
            yield
