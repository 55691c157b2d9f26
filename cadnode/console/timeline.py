"""Summarize a study's history from audit records."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cadnode.admin.audit.records import AuditRecord
from cadnode.store.audit import Event, Outcome

_CATEGORIES = ("Arrived from", "Read by", "Reported", "Sent", "Looked at by", "Listed to")
_GROUPING_PERIOD = timedelta(minutes=5)


@dataclass
class EventGroup:
    """The time of an event, with the objects of the consecutive events that are grouped with it."""

    time: str
    objects: set[str] = field(default_factory=set)


def summarize_timeline(oldest_first: list[AuditRecord]) -> dict[str, dict[str, list[EventGroup]]]:
    """Group the audit records by category, and within a category by description."""
    summary: dict[str, dict[str, list[EventGroup]]] = {category: {} for category in _CATEGORIES}
    for record in oldest_first:
        if classification := _classify_record(record):
            category, description = classification
            _add_to_groups(summary[category].setdefault(description, []), record)
    return summary


def _classify_record(record: AuditRecord) -> tuple[str, str] | None:
    row = record.row
    detail = row["detail"]
    if row["event"] == Event.RECEIVED:
        return "Arrived from", row["ae_title"]
    if row["event"] == Event.REPORTED and "revision" in detail:
        return "Reported", record.description
    if row["outcome"] != Outcome.SUCCESS:
        return None
    if row["event"] == Event.READ and "model" in detail:
        return "Read by", f"Model {detail['model'][:12]}"
    if row["event"] == Event.DELIVERED:
        return "Sent", f"Revision {detail['revision']} to {detail['destination']}"
    if row["event"] == Event.SEARCHED:
        return "Listed to", row["user_name"]
    if record.viewing_session:
        return "Looked at by", row["user_name"]
    if record.is_data_access:
        return "Looked at by", f"{row['user_name']} ({detail.get('what', 'export')})"
    return None


def _add_to_groups(groups: list[EventGroup], record: AuditRecord) -> None:
    """Add `record` to the last group, or start a new group if it is too late or repeats an object."""
    time = record.row["time"]
    uid = None if record.viewing_session else record.row["sop_instance_uid"]
    if not (uid and groups and _is_continuation(groups[-1], uid, time)):
        groups.append(EventGroup(time))
    if uid:
        groups[-1].objects.add(uid)


def _is_continuation(group: EventGroup, uid: str, time: str) -> bool:
    is_within_period = datetime.fromisoformat(time) - datetime.fromisoformat(group.time) < _GROUPING_PERIOD
    return is_within_period and uid not in group.objects
