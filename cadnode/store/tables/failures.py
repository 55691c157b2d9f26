"""The columns that record a row's failure."""

from enum import StrEnum

from sqlalchemy import false
from sqlalchemy.orm import Mapped, mapped_column


class FailureStage(StrEnum):
    """The processing stage at which an object or a study failed."""

    RECEIPT = "receipt"  # an object cannot be assigned to a study
    TRANSFER = "transfer"  # an object was refused, or its transfer was interrupted
    READING = "reading"
    IDENTITY = "identity"  # an image is another patient's, or shares its UID with a different one
    UNREAD = "unread"  # none of a study's mammograms is of a kind that is read
    REPORT = "report"
    ROUTING = "routing"
    DELIVERY = "delivery"
    MISFILED = "misfiled"  # a destination holds results that were made for the wrong patient or order
    TOO_OLD = "too_old"
    SKIPPED = "skipped"  # some of a study's images are of a kind that is not read


LEFT_OUT = (FailureStage.TOO_OLD, FailureStage.SKIPPED)  # by design, so they are shown but are no failures


class FailureMixin:
    """Columns of a row that appears in the failure list while `stage` is set."""

    stage: Mapped[str | None] = mapped_column(index=True)
    error_message: Mapped[str | None] = mapped_column("problem")
    is_dismissed: Mapped[bool] = mapped_column(default=False, server_default=false())

    def set_failure(self, stage: FailureStage, error_message: str) -> None:
        """Records a failure at `stage`. A dismissal is reset if `error_message` has changed."""
        if error_message != self.error_message:
            self.is_dismissed = False
        self.stage = stage
        self.error_message = error_message

    def clear_failure(self) -> None:
        """Removes the row from the failure list."""
        self.stage = None
        self.error_message = None
        self.is_dismissed = False
