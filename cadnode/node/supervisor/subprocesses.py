"""The processes that a node starts, and starts again when they die or freeze."""

import importlib
import logging
import multiprocessing
import selectors
import signal
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from cadnode.errors import CadnodeError
from cadnode.logs import configure_logging
from cadnode.node.supervisor.allocator import limit_caches
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.store.jobs import Task

_START_TIMEOUT_SECONDS = 300  # before the first heartbeat
_STOP_TIMEOUT_SECONDS = 25
_HEARTBEAT_INTERVAL_SECONDS = 0.5
# Below SQLite's busy timeout, so that a child which hangs in a write transaction makes no C-STORE fail.
_HEARTBEAT_TIMEOUT_SECONDS = 20


def send_status(node: Connection, status: dict[str, Any] | CadnodeError) -> None:
    """Sends `status` to the parent process, and starts the heartbeat thread unless it is a start-up error."""
    with suppress(OSError):
        node.send(status)
    if not isinstance(status, CadnodeError):
        threading.Thread(target=_send_heartbeats, args=(node,), daemon=True).start()


def receive_tasks(node: Connection) -> Iterator[Task | None]:
    """Yields the task of each job that the node announces, or None after a pause, until the node closes its pipe."""
    with suppress(EOFError, OSError):
        while True:
            yield node.recv() if node.poll(_HEARTBEAT_INTERVAL_SECONDS) else None


def _send_heartbeats(node: Connection) -> None:
    with suppress(OSError):
        while True:
            time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            node.send(None)


def _main(
    entry: str, node: Connection, settings: Settings, roles: list[NodeRole], process_id: str, log_level: int
) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the node stops it by closing the pipe, as the node's death does
    limit_caches()
    configure_logging(log_level)
    module, function = entry.split(":")
    try:
        getattr(importlib.import_module(module), function)(settings, node, roles, process_id)
    except CadnodeError as error:
        send_status(node, error)


class ChildProcess:
    """One process of the node, with some of its roles."""

    def __init__(self, entry: str, settings: Settings, roles: Collection[NodeRole]) -> None:
        """The entry is named rather than imported, which keeps the model and web server out of this process."""
        self._entry = entry
        self._settings = settings
        self.roles = sorted(roles)
        self.name = " and ".join(self.roles)
        self._pipe_lock = threading.Lock()  # so that no thread writes to a pipe that another is closing
        self.start()

    def start(self) -> None:
        """Starts the process, under a new id."""
        context = multiprocessing.get_context("spawn")
        log_level = logging.getLogger("cadnode").getEffectiveLevel()
        self._pipe, child_pipe = context.Pipe()
        self.id = uuid.uuid4().hex[:12]
        self.started = time.monotonic()
        self.last_error = ""  # why it could not start
        self._seconds_since_heartbeat: float = -_START_TIMEOUT_SECONDS
        arguments = (self._entry, child_pipe, self._settings, self.roles, self.id, log_level)
        self.process = context.Process(target=_main, args=arguments)
        self.process.start()
        child_pipe.close()

    def wait_until_ready(self) -> dict[str, Any]:
        """Returns the child's start-up status, or raises its start-up error."""
        try:
            status = self._pipe.recv()
        except (EOFError, OSError):
            raise CadnodeError(f"The {self.name} stopped while it was starting.") from None
        if isinstance(status, CadnodeError):
            raise status
        self._seconds_since_heartbeat = 0
        return dict(status)

    def receive_messages(self, seconds_since_last: float) -> None:
        """Reads the child's messages. The timeout counts `seconds_since_last`, since the host may be suspended."""
        self._seconds_since_heartbeat += seconds_since_last
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                message = self._pipe.recv()
                if isinstance(message, CadnodeError):
                    self.last_error = str(message)
                else:
                    self._seconds_since_heartbeat = 0

    def announce(self, task: Task) -> None:
        """Notifies the child of a new job of `task`, unless that would block. Its next poll finds the job anyway."""
        with self._pipe_lock, suppress(OSError, ValueError), selectors.PollSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_WRITE)
            if selector.select(timeout=0):
                self._pipe.send(task)

    @property
    def is_unresponsive(self) -> bool:
        """Whether the process is alive but its heartbeat has timed out."""
        limit = min(_HEARTBEAT_TIMEOUT_SECONDS, self._settings.database.takeover_seconds)
        return self.process.is_alive() and self._seconds_since_heartbeat > limit

    def kill(self) -> None:
        """Ends the process at once."""
        self.process.kill()
        self.process.join()

    def stop(self) -> None:
        """Asks the process to end, and kills it if it does not."""
        with self._pipe_lock:
            self._pipe.close()
        self.process.join(_STOP_TIMEOUT_SECONDS)
        self.kill()
