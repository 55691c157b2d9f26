"""Undo history: a snapshot of a reader's feedback on a study before each action."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.store.tables.feedback import Feedback, FeedbackChange
from cadnode.store.tables.studies import Instance

_MAX_UNDO_STEP_COUNT = 20
_COLUMNS = [column.name for column in Feedback.__table__.columns if not column.primary_key]


def take_snapshot(session: Session, study_id: int, user_name: str) -> list[dict[str, Any]]:
    """Return a reader's feedback on a study as plain values."""
    return [
        {name: getattr(row, name) for name in _COLUMNS} for row in _list_user_feedback(session, study_id, user_name)
    ]


def record_change(session: Session, change: FeedbackChange) -> None:
    """Store `change`, and delete the oldest changes beyond `_MAX_UNDO_STEP_COUNT`."""
    session.add(change)
    for old in list_changes(session, change.study_id, change.user_name)[_MAX_UNDO_STEP_COUNT:]:
        session.delete(old)


def list_changes(session: Session, study_id: int, user_name: str) -> list[FeedbackChange]:
    """Return what a reader can undo in a study, the latest first."""
    query = select(FeedbackChange).filter_by(study_id=study_id, user_name=user_name)
    return list(session.scalars(query.order_by(FeedbackChange.id.desc())))


def undo_last_change(session: Session, study_id: int, user_name: str) -> str:
    """Undo a reader's latest action in a study, and return what it was. Other readers' feedback stays."""
    latest = next(iter(list_changes(session, study_id, user_name)), None)
    if latest is None:
        raise CadnodeError("There is nothing to undo in this study.")
    for row in _list_user_feedback(session, study_id, user_name):
        session.delete(row)
    session.add_all(Feedback(**values) for values in latest.before)
    session.delete(latest)
    return latest.action


def _list_user_feedback(session: Session, study_id: int, user_name: str) -> list[Feedback]:
    query = select(Feedback).join(Instance).where(Instance.study_id == study_id, Feedback.user_name == user_name)
    return list(session.scalars(query.order_by(Feedback.id)))
