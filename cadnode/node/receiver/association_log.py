"""Audits associations, with rate limits that keep a port scanner or a health probe from flooding the log."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy.exc import DBAPIError

from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.database import Database

logger = logging.getLogger(__name__)

_MAX_AUDITED_REPEATS = 10  # of one _Failure, until it has been absent for _SUMMARY_INTERVAL_SECONDS
_SUMMARY_INTERVAL_SECONDS = 3600
_MAX_AUDITED_PER_WINDOW = 60  # of all failures
_WINDOW_SECONDS = 60


class _Failure(NamedTuple):
    address: str
    reason: str
    ae_title: str | None
    called_ae_title: str | None


@dataclass
class _Repeats:
    summarized_at: float
    last_seen_at: float = 0
    audited_count: int = 0
    suppressed_count: int = 0  # since summarized_at


class AssociationLog:
    """Writes the `association` events. Failures past a limit are counted, and audited later as one event."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._repeats: dict[_Failure, _Repeats] = {}
        self._window_started_at = time.monotonic()
        self._window_count = 0

    def record_acceptance(self, address: str, ae_title: str, association_id: str, reason: str | None) -> None:
        """Audits an accepted association. `reason` describes its rejected presentation contexts, if any."""
        self._audit(Outcome.SUCCESS, ae_title, address=address, association=association_id, reason=reason)

    def record_failure(
        self,
        address: str,
        reason: str,
        ae_title: str | None = None,
        called_ae_title: str | None = None,
        association_id: str | None = None,
    ) -> None:
        """Logs and audits a failed connection or association, or only counts it if it is past a limit."""
        failure = _Failure(address, reason, ae_title, called_ae_title)
        if self._count_failure(failure):
            logger.warning("An association from %r at %s failed. %s", ae_title or "", address, reason)
            self._audit(Outcome.FAILURE, **failure._asdict(), association=association_id)

    def record_summaries(self, is_final: bool = False) -> None:
        """Audits the counts of suppressed failures that are due, or all of them if `is_final`."""
        now = time.monotonic()
        due_counts = {}
        with self._lock:
            if now - self._window_started_at < _WINDOW_SECONDS and not is_final:
                return
            excess_count = self._window_count - _MAX_AUDITED_PER_WINDOW
            self._window_count = 0
            self._window_started_at = now
            for failure, repeats in list(self._repeats.items()):
                if repeats.suppressed_count and (is_final or now - repeats.summarized_at >= _SUMMARY_INTERVAL_SECONDS):
                    due_counts[failure] = repeats.suppressed_count
                    repeats.suppressed_count = 0
                    repeats.summarized_at = now
                if now - repeats.last_seen_at >= _SUMMARY_INTERVAL_SECONDS:
                    del self._repeats[failure]
        for failure, count in due_counts.items():
            self._audit(Outcome.FAILURE, **failure._asdict(), count=count)
        if excess_count > 0:
            reason = f"At most {_MAX_AUDITED_PER_WINDOW} per minute are audited individually."
            self._audit(Outcome.FAILURE, None, reason=reason, count=excess_count)

    def _count_failure(self, failure: _Failure) -> bool:
        """Returns whether `failure` is within both limits."""
        now = time.monotonic()
        with self._lock:
            repeats = self._repeats.get(failure) or _Repeats(summarized_at=now)
            repeats.last_seen_at = now
            if repeats.audited_count >= _MAX_AUDITED_REPEATS:
                repeats.suppressed_count += 1
                return False
            self._window_count += 1
            if self._window_count > _MAX_AUDITED_PER_WINDOW:
                return False
            repeats.audited_count += 1
            self._repeats[failure] = repeats
            return True

    def _audit(self, outcome: Outcome, ae_title: str | None, **detail: Any) -> None:
        # While the database is down, every object is refused anyway.
        with suppress(DBAPIError), self._database.write() as session:
            audit.record(session, Event.ASSOCIATION, outcome, ae_title=ae_title, **detail)
