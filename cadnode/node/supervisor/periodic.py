"""Periodic tasks that continue through an outage of the database, the disk or a peer."""

import logging
import threading
from collections.abc import Callable
from types import TracebackType

from cadnode.errors import CadnodeError, format_exception_location

logger = logging.getLogger(__name__)

_BATCH_INTERVAL_SECONDS = 0.05  # between batches, for other writers
_OUTAGE_SECONDS = 1


class ErrorSuppressor:
    """Suppresses exceptions, and logs the first failure and the recovery."""

    def __init__(self, task_name: str) -> None:
        self._task_name = task_name
        self.is_failing = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, Exception) and not self.is_failing:
            cause = error if isinstance(error, CadnodeError) else format_exception_location(error)
            logger.error("%s fails for now: %s", self._task_name, cause)
        elif self.is_failing and not error:
            logger.info("%s works again.", self._task_name)
        self.is_failing = isinstance(error, Exception)
        return self.is_failing


def start_periodic_task(
    task_name: str, work: Callable[[], bool | None], interval_seconds: float, stop: threading.Event
) -> threading.Thread:
    """Calls `work` every `interval_seconds` in a new thread until `stop` is set, or sooner if it returns True."""

    def run_loop() -> None:
        suppressor = ErrorSuppressor(task_name)
        while not stop.is_set():
            has_more = None
            with suppressor:
                has_more = work()
            if suppressor.is_failing:
                stop.wait(max(interval_seconds, _OUTAGE_SECONDS))
            else:
                stop.wait(_BATCH_INTERVAL_SECONDS if has_more else interval_seconds)

    thread = threading.Thread(target=run_loop, name=task_name, daemon=True)
    thread.start()
    return thread
