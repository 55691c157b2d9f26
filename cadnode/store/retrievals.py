"""Queries on retrievals: their progress, and the studies that belong to them."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, aliased

from cadnode.store.tables.retrieval import ExamState, Retrieval, RetrievalExam, RetrievalSearch
from cadnode.store.tables.studies import IN_PROGRESS, Study
from cadnode.store.text_normalization import sanitize_text

_LAST_TRANSFER_SECONDS = 600  # for the exam that is in transfer when a retrieval is cancelled
_STORED_STATES = (ExamState.FETCHED, ExamState.PARTIAL, ExamState.HELD)


class RetrievalPhase(StrEnum):
    """The current phase of a retrieval."""

    SEARCHING = "searching"
    FETCHING = "fetching"
    READING = "reading"  # all has been fetched
    FINISHED = "finished"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Progress:
    """The counts of a retrieval's searches and exams."""

    number: int
    source: str
    since: str | None  # None for a list of accession numbers
    until: str | None
    requested_at: float
    stage: RetrievalPhase
    waits_for: str | None
    error_message: Annotated[str | None, Field(serialization_alias="problem")]
    searches: int  # days or accession numbers
    searched: int
    not_found: int  # accession numbers without an exam, and searches that failed
    found: int  # exams
    fetched: int  # completely or partly, or stored already
    partial: int
    failed: int  # no instance was received
    without_mammogram: int
    other_model: int  # from a modality, and not read again
    read: int  # exams with a score
    not_read: int  # received, but without a readable image

    @property
    def is_active(self) -> bool:
        """Whether it is neither finished nor cancelled."""
        return self.stage not in (RetrievalPhase.FINISHED, RetrievalPhase.CANCELLED)

    @property
    def finished_count(self) -> int:
        """The number of exams without pending work."""
        return self.read + self.not_read + self.failed + self.without_mammogram + self.other_model


class MissingItem(NamedTuple):
    """A requested day, accession number or study that was not retrieved completely."""

    subject: str  # a day, an accession number or a Study Instance UID
    reason: str
    is_failure: bool  # rather than something that the source does not have


def list_retrieval_progress(session: Session) -> list[Progress]:
    """Returns the progress of every retrieval, oldest first."""
    retrievals = session.scalars(select(Retrieval).order_by(Retrieval.id)).all()
    return [get_retrieval_progress(session, retrieval) for retrieval in retrievals]


def get_retrieval_progress(session: Session, retrieval: Retrieval) -> Progress:
    """Counts the searches and exams of `retrieval` by state."""
    retrieval_filter = RetrievalExam.retrieval_id == retrieval.id
    by_state = select(RetrievalExam.state, func.count()).where(retrieval_filter).group_by(RetrievalExam.state)
    exams = Counter(dict(session.execute(by_state).all()))

    def count_searches(*conditions: ColumnElement[bool]) -> int:
        searches = select(func.count()).where(RetrievalSearch.retrieval_id == retrieval.id, *conditions)
        return session.execute(searches).scalar_one()

    def count_studies(*conditions: ColumnElement[bool]) -> int:
        studies = select(func.count()).select_from(RetrievalExam).join(Study, Study.uid == RetrievalExam.study_uid)
        fetched = RetrievalExam.state.in_(_STORED_STATES)
        return session.execute(studies.where(retrieval_filter, fetched, *conditions)).scalar_one()

    searches = count_searches()
    searched = count_searches(RetrievalSearch.is_done.is_(True))
    fetched = sum(exams[state] for state in _STORED_STATES)
    being_read = count_studies(Study.state.in_(IN_PROGRESS))
    read = count_studies(Study.state.not_in(IN_PROGRESS), Study.score.is_not(None))
    return Progress(
        number=retrieval.id,
        source=retrieval.source,
        since=retrieval.since,
        until=retrieval.until,
        requested_at=retrieval.requested_at,
        stage=_get_phase(retrieval, searched < searches, being_read > 0),
        waits_for=retrieval.waits_for,
        error_message=retrieval.error_message,
        searches=searches,
        searched=searched,
        not_found=count_searches(RetrievalSearch.is_done.is_(True), RetrievalSearch.error_message.is_not(None)),
        found=exams.total(),
        fetched=fetched,
        partial=exams[ExamState.PARTIAL],
        failed=exams[ExamState.FAILED],
        without_mammogram=exams[ExamState.NO_MAMMOGRAM],
        other_model=exams[ExamState.OTHER_MODEL],
        read=read,
        not_read=fetched - being_read - read,
    )


def _get_phase(retrieval: Retrieval, is_searching: bool, is_reading: bool) -> RetrievalPhase:
    if retrieval.is_cancelled:
        return RetrievalPhase.CANCELLED
    if retrieval.ended_at is None:
        return RetrievalPhase.SEARCHING if is_searching else RetrievalPhase.FETCHING
    return RetrievalPhase.READING if is_reading else RetrievalPhase.FINISHED


def list_missing_items(session: Session, retrieval: Retrieval) -> list[MissingItem]:
    """Lists the empty, truncated or failed searches of `retrieval`, and then its incomplete exams."""
    searches = select(RetrievalSearch).filter_by(retrieval_id=retrieval.id, is_done=True).order_by(RetrievalSearch.id)
    listed = [
        MissingItem(search.term, str(search.error_message), is_failure=not search.is_not_found)
        for search in session.scalars(searches.where(RetrievalSearch.error_message.is_not(None)))
    ]
    exams = select(RetrievalExam).filter_by(retrieval_id=retrieval.id).order_by(RetrievalExam.id)
    has_error = (RetrievalExam.state != ExamState.WAITING) & RetrievalExam.error_message.is_not(None)
    listed += [
        MissingItem(
            exam.accession_number or exam.study_uid,
            str(exam.error_message),
            is_failure=exam.state in (ExamState.PARTIAL, ExamState.FAILED),
        )
        for exam in session.scalars(exams.where(has_error))
    ]
    return listed


def is_retrieved(session: Session, study_uid: str, is_moved_for_node: bool) -> bool:
    """Returns whether an object of this study that arrives now belongs to a retrieval, and so is silent.

    That holds permanently, since a PACS may send what it was asked for days later. The exception is an exam of today or
    yesterday: once it has been fetched, a modality may still send it for a report.
    """
    if is_moved_for_node and session.scalar(select(Retrieval.id).filter_by(ended_at=None)):
        return True  # whatever its study, since a PACS may change the UID as it sends
    yesterday = f"{date.today() - timedelta(days=1):%Y%m%d}"
    is_past_exam = RetrievalExam.study_date < yesterday
    return _has_started_exam(session, study_uid, _is_in_transfer() | is_past_exam)


def is_being_fetched(session: Session, study_uid: str) -> bool:
    """Returns whether a retrieval has requested this study, and awaits its objects."""
    return _has_started_exam(session, study_uid, _is_in_transfer())


def _is_in_transfer() -> ColumnElement[bool]:
    is_open = Retrieval.ended_at.is_(None) | (Retrieval.ended_at > time.time() - _LAST_TRANSFER_SECONDS)
    return (RetrievalExam.state == ExamState.WAITING) & is_open


def _has_started_exam(session: Session, study_uid: str, condition: ColumnElement[bool]) -> bool:
    exams = select(RetrievalExam.id).filter_by(study_uid=sanitize_text(study_uid)).join(Retrieval)
    return session.scalar(exams.where(RetrievalExam.started_at.is_not(None), condition)) is not None


def list_incomplete_studies(session: Session) -> dict[str, str | None]:
    """Maps the UID of each study that its latest retrieval has not fetched completely to its error message, if any."""
    later = aliased(RetrievalExam)
    is_completed = exists().where(
        later.study_uid == RetrievalExam.study_uid,
        later.id >= RetrievalExam.id,
        later.state.in_((ExamState.FETCHED, ExamState.HELD, ExamState.OTHER_MODEL)),
    )
    incomplete_exams = select(RetrievalExam).where(RetrievalExam.started_at.is_not(None), ~is_completed)
    return {exam.study_uid: exam.error_message for exam in session.scalars(incomplete_exams.order_by(RetrievalExam.id))}
