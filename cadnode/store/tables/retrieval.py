"""The tables of retrievals, their searches and their exams."""

from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column

from cadnode.store.tables.base import Base


class ExamState(StrEnum):
    """The state of one exam of a retrieval."""

    WAITING = "waiting"  # for its first attempt, or for another
    FETCHED = "fetched"
    PARTIAL = "partial"  # the source did not send all of it
    FAILED = "failed"  # the source sent none of it
    HELD = "held"  # the node had it already
    OTHER_MODEL = "other_model"  # the node had it from a modality, with a reading by another model
    NO_MAMMOGRAM = "no_mammogram"


class Retrieval(Base):
    """One `cadnode retrieve` request: a date range, or without `since` a list of accession numbers."""

    __tablename__ = "retrievals"

    id: Mapped[int] = mapped_column(primary_key=True)
    source: Mapped[str]
    since: Mapped[str | None]  # YYYY-MM-DD
    until: Mapped[str | None]
    user_name: Mapped[str]
    requested_at: Mapped[float]
    ended_at: Mapped[float | None]  # when nothing was left to fetch, or it was cancelled
    is_cancelled: Mapped[bool] = mapped_column(default=False)
    waits_for: Mapped[str | None]  # the reason for a normal delay
    error_message: Mapped[str | None] = mapped_column("problem")  # why it is stalled
    last_exam_at: Mapped[float | None]  # when the latest transfer began
    failures_in_a_row: Mapped[int] = mapped_column(default=0)  # consecutive exams without any instance


class RetrievalSearch(Base):
    """One day or one accession number to search a source for."""

    __tablename__ = "retrieval_searches"
    __table_args__ = (Index("ix_retrieval_searches_retrieval_id", "retrieval_id", "is_done", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    retrieval_id: Mapped[int] = mapped_column(ForeignKey("retrievals.id"))
    term: Mapped[str]
    attempt_count: Mapped[int] = mapped_column("tries", default=0)
    is_done: Mapped[bool] = mapped_column(default=False)
    error_message: Mapped[str | None] = mapped_column("problem")  # why its result is empty or incomplete
    is_not_found: Mapped[bool] = mapped_column(default=False, server_default=false())  # the source has no such exam


class RetrievalExam(Base):
    """A study that a search found."""

    __tablename__ = "retrieval_exams"
    __table_args__ = (
        UniqueConstraint("study_uid", "retrieval_id"),
        Index("ix_retrieval_exams_retrieval_id", "retrieval_id", "state", "retry_at", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    retrieval_id: Mapped[int] = mapped_column(ForeignKey("retrievals.id"))
    study_uid: Mapped[str]
    accession_number: Mapped[str]
    study_date: Mapped[str]  # YYYYMMDD, or empty
    state: Mapped[str] = mapped_column(default=ExamState.WAITING)
    started_at: Mapped[float | None]  # when its images were first requested
    attempt_count: Mapped[int] = mapped_column("tries", default=0)
    retry_at: Mapped[float | None]
    error_message: Mapped[str | None] = mapped_column("problem")
