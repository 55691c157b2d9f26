"""The tables of radiologists' feedback."""

from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from cadnode.store.tables.base import Base


class Feedback(Base):
    """One reader's verdict on a mark, a lesion that they drew, or their confirmation of a whole image."""

    __tablename__ = "feedback"

    id: Mapped[int] = mapped_column(primary_key=True)
    instance_id: Mapped[int] = mapped_column(ForeignKey("instances.id"), index=True)
    verdict: Mapped[str]
    mark: Mapped[str]  # a tracking UID, or the id of a drawn lesion; empty for a whole image
    kind: Mapped[str | None]
    box: Mapped[list[float] | None] = mapped_column(JSON(none_as_null=True))
    user_name: Mapped[str]
    created_at: Mapped[float]
    # Of a confirmation: the "labels" and the "marks" that it was given for, each with its kind and box.
    confirmed: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))


class FeedbackChange(Base):
    """A reader's feedback on a study before one of their actions, for undo."""

    __tablename__ = "feedback_changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    user_name: Mapped[str]
    action: Mapped[str]  # such as "accepting Mass 1"
    before: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
