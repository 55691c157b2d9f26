"""Groups a user's consecutive accesses to a study's page and images into a viewing session."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.audit import AuditEvent, Unindexed

_IDLE_TIMEOUT = timedelta(hours=1)


@dataclass
class ViewingSession:
    """One user's consecutive accesses to one study."""

    study_instance_uid: str
    user_name: str
    opened_page: bool  # a program may fetch images alone
    revision: int = 0  # the latest that was shown
    times: dict[int, str] = field(default_factory=dict)  # of its events, by id, oldest first
    images: set[str] = field(default_factory=set)

    @property
    def last_time(self) -> str:
        """The time of its last event."""
        return next(reversed(self.times.values()))


def list_viewing_sessions(session: Session, study_uids: Collection[str]) -> list[ViewingSession]:
    """Returns the viewing sessions of `study_uids`, oldest first. Opening a study's page starts a new one."""
    view_events = select(AuditEvent.__table__).where(
        AuditEvent.study_instance_uid.in_(study_uids),
        Unindexed(AuditEvent.event) == Event.VIEWED,
        Unindexed(AuditEvent.outcome) == Outcome.SUCCESS,
    )
    viewing_sessions: list[ViewingSession] = []
    latest: dict[tuple[str, str, str | None], ViewingSession] = {}
    for view_event in sorted(session.execute(view_events), key=lambda row: row.id):
        detail = json.loads(view_event.detail)
        if detail.get("what") == "timeline":
            continue
        session_key = (view_event.study_instance_uid, view_event.user_name, detail.get("address"))
        viewing_session = latest.get(session_key)
        opened_page = detail.get("what") == "study"
        if viewing_session is None or opened_page or _has_timed_out(viewing_session, view_event.time):
            viewing_session = ViewingSession(view_event.study_instance_uid, view_event.user_name, opened_page)
            latest[session_key] = viewing_session
            viewing_sessions.append(viewing_session)
        viewing_session.times[view_event.id] = view_event.time
        viewing_session.revision = detail.get("revision") or viewing_session.revision
        if view_event.sop_instance_uid:
            viewing_session.images.add(view_event.sop_instance_uid)
    return viewing_sessions


def _has_timed_out(viewing_session: ViewingSession, time: str) -> bool:
    return datetime.fromisoformat(time) - datetime.fromisoformat(viewing_session.last_time) > _IDLE_TIMEOUT
