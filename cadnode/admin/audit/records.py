"""Joins audit events with their descriptions and exams."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cadnode.admin.audit.descriptions import describe_event, describe_viewing_session
from cadnode.admin.audit.patients import AuditedExam, list_exams
from cadnode.admin.audit.query import BATCH_SIZE, Row, Search
from cadnode.admin.audit.viewing_sessions import ViewingSession, list_viewing_sessions
from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.studies import Study


@dataclass(frozen=True)
class AuditRecord:
    """An event, or a whole viewing session represented by its first event."""

    row: Row
    exams: list[AuditedExam]  # its study; for a listing, the listed target studies
    description: str
    viewing_session: ViewingSession | None = None

    @property
    def is_data_access(self) -> bool:
        """Whether the event is a successful view, search or export."""
        is_shown = self.row["event"] in (Event.VIEWED, Event.SEARCHED, Event.EXPORTED)
        return is_shown and self.row["outcome"] == Outcome.SUCCESS


def generate_records(search: Search, rows: Iterator[Row], group_sessions: bool) -> Iterator[AuditRecord]:
    """Yields a record for each of `rows`, or with `group_sessions` a single record for each viewing session."""
    while batch := list(islice(rows, BATCH_SIZE)):
        uids = {row["study_instance_uid"] for row in batch}
        listed = {study_id for row in batch for study_id in search.get_listed_study_ids(row)}
        viewed = {row["study_instance_uid"] for row in batch if row["event"] == Event.VIEWED}
        with search.database.read() as session:
            exams = {exam.study_instance_uid: [exam] for exam in list_exams(session, Study.uid.in_(uids))}
            listed_exams = {exam.study_id: exam for exam in list_exams(session, Study.id.in_(listed))}
            viewing_sessions = list_viewing_sessions(session, viewed) if group_sessions else []
        sessions_by_event_id = {
            event_id: viewing_session for viewing_session in viewing_sessions for event_id in viewing_session.times
        }

        for row in batch:
            event_exams = exams.get(row["study_instance_uid"], [])
            event_exams = event_exams or [
                listed_exams[study_id] for study_id in sorted(search.get_listed_study_ids(row))
            ]
            viewing_session = sessions_by_event_id.get(row["id"])
            if not viewing_session:
                yield AuditRecord(row, event_exams, describe_event(row))
            elif row["id"] == _get_first_event_id(viewing_session, search.query.since):
                yield AuditRecord(row, event_exams, describe_viewing_session(viewing_session), viewing_session)


def _get_first_event_id(viewing_session: ViewingSession, since: str | None) -> int:
    """Returns the id of the first event of `viewing_session` at or after `since`."""
    return next(event_id for event_id, time in viewing_session.times.items() if not since or time >= since)
