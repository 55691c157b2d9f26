"""Starts and cancels retrievals. Each request is stored, and so works whether or not the node runs."""

import time
from collections.abc import Sequence
from datetime import date, timedelta

from sqlalchemy import insert
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.settings.sources import Source
from cadnode.store import audit, jobs
from cadnode.store.audit import Event
from cadnode.store.jobs import Job, Task
from cadnode.store.tables.retrieval import Retrieval, RetrievalSearch
from cadnode.store.text_normalization import sanitize_text

_EARLIEST_DAY = date(1980, 1, 1)  # before any PACS


def retrieve_days(session: Session, user: str, source: Source, since: date, until: date) -> Retrieval:
    """Starts a retrieval of the mammography exams from `since` to `until`, both included."""
    if since > until:
        raise CadnodeError(f"The first day, {since}, is after the last, {until}.")
    if not _EARLIEST_DAY <= since <= date.today():
        raise CadnodeError(f"The first day, {since}, must lie between {_EARLIEST_DAY} and today.")
    until = min(until, date.today())
    days = [since + timedelta(days=count) for count in range((until - since).days + 1)]
    retrieval = Retrieval(source=source.name, since=since.isoformat(), until=until.isoformat())
    _start(session, user, retrieval, [day.isoformat() for day in days])
    return retrieval


def retrieve_accession_numbers(session: Session, user: str, source: Source, numbers: Sequence[str]) -> Retrieval:
    """Starts a retrieval of the exams with the accession numbers `numbers`."""
    if not numbers:
        raise CadnodeError("The list holds no accession number.")
    retrieval = Retrieval(source=source.name)
    _start(session, user, retrieval, [sanitize_text(number) for number in numbers])
    return retrieval


def _start(session: Session, user: str, retrieval: Retrieval, terms: list[str]) -> None:
    retrieval.user_name = user
    retrieval.requested_at = time.time()
    session.add(retrieval)
    session.flush()
    session.execute(insert(RetrievalSearch), [{"retrieval_id": retrieval.id, "term": term} for term in terms])
    jobs.request(session, Job(Task.RETRIEVE, retrieval.id))
    audit.record(
        session,
        Event.REQUESTED,
        user=user,
        action="retrieve",
        retrieval=retrieval.id,
        source=retrieval.source,
        since=retrieval.since,
        until=retrieval.until,
        accession_numbers=None if retrieval.since else len(terms),
    )


def find_retrieval(session: Session, number: int) -> Retrieval:
    """Returns the retrieval with the id `number`, or raises CadnodeError."""
    retrieval = session.get(Retrieval, number)
    if retrieval is None:
        raise CadnodeError(f"The node has no retrieval {number}.")
    return retrieval


def cancel(session: Session, user: str, retrieval: Retrieval) -> None:
    """Cancels `retrieval`. Exams that were already received are still read."""
    if retrieval.ended_at is not None:
        raise CadnodeError(f"Retrieval {retrieval.id} has ended already.")
    retrieval.is_cancelled = True
    retrieval.ended_at = time.time()
    retrieval.waits_for = None
    retrieval.error_message = None
    audit.record(session, Event.REQUESTED, user=user, action="cancel retrieval", retrieval=retrieval.id)
