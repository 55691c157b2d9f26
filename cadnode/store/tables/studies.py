"""The tables of studies, their received objects and their reports."""

from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, String, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from cadnode.store.tables.base import Base
from cadnode.store.tables.failures import FailureMixin

_RETRIEVED_PRIORITY_OFFSET = 1_000_000


class StudyState(StrEnum):
    """The states of a study's lifecycle."""

    COLLECTING = "collecting"
    REPORTING = "reporting"
    REPORTED = "reported"
    WITHDRAWN = "withdrawn"  # all of its images were rejected
    UNROUTED = "unrouted"  # reported, but no destination takes the results of its callers
    FAILED = "failed"  # no report could be made
    TOO_OLD = "too_old"  # kept, but neither read nor reported


IN_PROGRESS = (StudyState.COLLECTING, StudyState.REPORTING)


class Study(FailureMixin, Base):
    """All that was received under one Study Instance UID."""

    __tablename__ = "studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    state: Mapped[str] = mapped_column(index=True)
    version: Mapped[int] = mapped_column(default=1, server_default="1")  # counts arrivals and requests
    last_received_at: Mapped[float] = mapped_column(index=True)
    age_days: Mapped[int] = mapped_column(server_default="0")  # when its work was requested
    is_silent: Mapped[bool] = mapped_column(default=False, server_default=false())  # its report is sent nowhere
    is_retrieved: Mapped[bool] = mapped_column(default=False, server_default=false())  # no modality sent an image
    # Reset by its next report.
    is_complete: Mapped[bool] = mapped_column(default=False, server_default=false())  # no more images are awaited
    is_reprocessed: Mapped[bool] = mapped_column(default=False, server_default=false())
    requested_destinations: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # by a user
    # For the worklist: from its first object, and then from its latest report.
    patient_id: Mapped[str | None]
    patient_name: Mapped[str | None]
    accession_number: Mapped[str | None]
    study_date: Mapped[str | None] = mapped_column(index=True)  # YYYY-MM-DD
    score: Mapped[float | None] = mapped_column(index=True)  # the highest of the images that were read
    is_fully_read: Mapped[bool] = mapped_column(default=False, server_default=false())  # its report is complete
    missing_views: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    triage: Mapped[str | None]
    triage_rank: Mapped[int | None]
    marks: Mapped[int | None]  # None with a score: the study is positive, and nothing is localized
    unread: Mapped[int | None]
    partly_searched: Mapped[int | None]  # images with hidden tissue, or without a search for some kind of lesion
    instances: Mapped[list["Instance"]] = relationship(back_populates="study", order_by="Instance.id")
    reports: Mapped[list["Report"]] = relationship(back_populates="study", order_by="Report.revision")

    @property
    def priority(self) -> int:
        """The priority of its jobs, lowest first. Younger studies go first, and retrieved ones last."""
        return self.age_days + _RETRIEVED_PRIORITY_OFFSET if self.is_retrieved else self.age_days


class Instance(FailureMixin, Base):
    """A received file, or the header of a refused one. One that cannot be assigned to a study has failed."""

    __tablename__ = "instances"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"), index=True)
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    sha256: Mapped[str] = mapped_column(String(64), unique=True)  # also names the file
    calling_ae_title: Mapped[str]
    is_silent: Mapped[bool] = mapped_column(default=False, server_default=false())  # as that caller sent it
    is_retrieved: Mapped[bool] = mapped_column(default=False, server_default=false())  # the node requested it
    later_callers: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # the live ones
    association: Mapped[str]
    # The study's version at receipt, so that the order depends on no clock.
    arrival_sequence: Mapped[int] = mapped_column("arrival", default=1, server_default="1")
    earlier_arrivals: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))  # of the same bytes
    refusal: Mapped[str | None]  # why only its header is stored
    received_at: Mapped[float] = mapped_column(index=True)
    deleted_at: Mapped[float | None] = mapped_column(index=True)  # by retention, which keeps the header
    patient_id: Mapped[str | None] = mapped_column(index=True)
    issuer: Mapped[str | None]  # of patient_id; None if a release up to 0.3.0 received it
    patient_name: Mapped[str | None]
    accession_number: Mapped[str | None] = mapped_column(index=True)
    station: Mapped[str | None]
    view: Mapped[str | None]
    status: Mapped[str | None] = mapped_column(index=True)  # none while it waits to be read
    model_checksum: Mapped[str | None]
    reading: Mapped[dict[str, Any] | None] = mapped_column(
        JSON(none_as_null=True), deferred=True
    )  # without the other views
    pixel_digest: Mapped[str | None]
    # From its study's latest report. Only a current copy that was read has marks and a score.
    reconciliation_status: Mapped[str | None] = mapped_column("standing")
    marks: Mapped[int | None]
    score: Mapped[float | None]
    study: Mapped[Study | None] = relationship(back_populates="instances")

    @property
    def live_callers(self) -> set[str]:
        """The AE titles that have sent it and are not silent."""
        first = [] if self.is_silent else [self.calling_ae_title]
        return {*first, *(self.later_callers or ())}


class Report(FailureMixin, Base):
    """One revision of a study's results."""

    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("study_id", "revision"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    revision: Mapped[int]
    patient_id: Mapped[str | None]
    fingerprint: Mapped[str]  # of its content
    basis: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))  # its inputs; None up to 0.2.0
    # See results.stored_result; None up to release 0.3.0.
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    is_withdrawal: Mapped[bool] = mapped_column(default=False, server_default=false())  # it has no results
    created_at: Mapped[float] = mapped_column(index=True)
    study: Mapped[Study] = relationship(back_populates="reports")
