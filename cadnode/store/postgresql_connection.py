"""A PostgreSQL connection whose statements time out in the client.

The server's statement_timeout and TCP keepalives do not cover a frozen backend, or a proxy that has stopped forwarding.
"""

import math
import time
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

_CANCEL_TIMEOUT_SECONDS = 2

_Result = TypeVar("_Result")


class TimeoutConnection(psycopg.Connection):
    """Closes itself and raises OperationalError when the server takes longer than `timeout_seconds` to answer."""

    timeout_seconds: float = math.inf

    def wait(self, gen: PQGen[_Result], *arguments: Any, **keywords: Any) -> _Result:
        """Runs one exchange with the server. psycopg passes every statement, commit and rollback through here."""
        try:
            return super().wait(_limit_duration(gen, self.timeout_seconds), *arguments, **keywords)
        except TimeoutError:
            if psycopg.capabilities.has_cancel_safe():  # an older libpq cancels without a timeout
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=_CANCEL_TIMEOUT_SECONDS)
            self.close()
            message = f"No answer within database.query_timeout_seconds, {self.timeout_seconds:g}."
            raise psycopg.OperationalError(message) from None


def _limit_duration(exchange: PQGen[_Result], timeout_seconds: float) -> PQGen[_Result]:
    """Raises TimeoutError past the deadline. psycopg resumes the generator several times a second, ready or not."""
    deadline = time.monotonic() + timeout_seconds
    try:
        awaited_events = next(exchange)
        while True:
            ready_events = yield awaited_events
            if not ready_events and time.monotonic() > deadline:
                raise TimeoutError
            awaited_events = exchange.send(ready_events)
    except StopIteration as end:
        return end.value
