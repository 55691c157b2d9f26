"""The tables of deliveries and storage commitment requests."""

from enum import StrEnum

from sqlalchemy import ColumnElement, ForeignKey, false
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from cadnode.store.tables.base import Base
from cadnode.store.tables.failures import FailureMixin, FailureStage
from cadnode.store.tables.studies import Report


class WithdrawalReason(StrEnum):
    """Why a rejection note or an HL7 message withdraws earlier results."""

    SUPERSEDED = "superseded"  # by a later revision for the same patient and order
    REJECTED = "rejected"  # they cover an image that was rejected
    MISFILED = "misfiled"  # they were made for the wrong patient or order


class DeliveryErrorCode(StrEnum):
    """The class of a delivery's last error, which determines its retries and its effect on readiness."""

    OUTAGE = "outage"  # temporary, for every object
    DEFERRED = "deferred"  # temporary, and possibly for this object alone
    REFUSED = "refused"  # permanent, and possibly for every object
    SOP_CLASS_REFUSED = "sop_class_refused"
    STUDY_REFUSED = "study_refused"  # permanent, for a cause that affects no other study
    LOST = "lost"  # the destination stored the object, and then denied storage commitment


REFUSALS = (DeliveryErrorCode.REFUSED, DeliveryErrorCode.SOP_CLASS_REFUSED, DeliveryErrorCode.STUDY_REFUSED)


class Delivery(FailureMixin, Base):
    """One result object for one destination. An abandoned delivery waits for `cadnode retry`."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id"), index=True)
    destination: Mapped[str]
    kind: Mapped[str]
    sop_instance_uid: Mapped[str]
    file: Mapped[str]  # within the data directory
    delivered_at: Mapped[float | None] = mapped_column(index=True)
    committed_at: Mapped[float | None]
    tried_at: Mapped[float | None]
    error_code: Mapped[str | None]  # a DeliveryErrorCode, if error_message has one
    is_abandoned: Mapped[bool] = mapped_column("is_given_up", default=False, server_default=false())
    is_cancelled: Mapped[bool] = mapped_column(default=False, server_default=false())
    withdrawal_reason: Mapped[str | None]  # if it withdraws other deliveries
    withdrawn_by: Mapped[str | None]  # the sop_instance_uid of the delivery that withdraws it
    report: Mapped[Report] = relationship()

    @hybrid_property
    def is_pending(self) -> bool:
        """Whether it is neither delivered nor cancelled."""
        return self.delivered_at is None and not self.is_cancelled

    @is_pending.inplace.expression
    @classmethod
    def _build_pending_filter(cls) -> ColumnElement[bool]:
        return cls.delivered_at.is_(None) & ~cls.is_cancelled

    def set_failure(self, stage: FailureStage, error_message: str, error_code: str | None = None) -> None:
        """Records a failure at `stage`, and replaces the code of the previous one with `error_code`."""
        super().set_failure(stage, error_message)
        self.error_code = error_code

    def clear_failure(self) -> None:
        """Removes the delivery from the failure list."""
        super().clear_failure()
        self.error_code = None

    def cancel(self) -> None:
        """Marks the delivery as cancelled, and clears its failure."""
        self.is_cancelled = True
        self.clear_failure()


class Commitment(Base):
    """A request that a destination take responsibility for a report's objects."""

    __tablename__ = "commitments"

    transaction_uid: Mapped[str] = mapped_column(primary_key=True)
    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id"), index=True)
    destination: Mapped[str]
    requested_at: Mapped[float]
    answered_at: Mapped[float | None]
    report: Mapped[Report] = relationship()
