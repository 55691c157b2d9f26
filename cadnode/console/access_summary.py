"""Summarize access to a patient's data from audit records."""

from collections.abc import Iterable
from dataclasses import dataclass

from cadnode.admin.audit.records import AuditRecord
from cadnode.store.audit import Event


@dataclass
class UserAccessSummary:
    """How often one user saw a patient's data."""

    user_name: str
    first_time: str
    last_time: str
    viewing_session_count: int = 0
    listings: int = 0
    exports: int = 0
    timelines: int = 0


def summarize_access(records: Iterable[AuditRecord]) -> list[UserAccessSummary]:
    """Count each user's accesses in `records`, most recent user first."""
    summaries: dict[str, UserAccessSummary] = {}
    for record in records:
        if not record.is_data_access:
            continue
        name = record.row["user_name"]
        time = record.row["time"]
        user = summaries.setdefault(name, UserAccessSummary(name, time, time))
        user.first_time = min(user.first_time, time)
        user.last_time = max(user.last_time, time)
        if record.viewing_session:
            user.viewing_session_count += 1
        elif record.row["event"] == Event.SEARCHED:
            user.listings += 1
        elif record.row["event"] == Event.EXPORTED:
            user.exports += 1
        else:
            user.timelines += 1
    return sorted(summaries.values(), key=lambda user: user.last_time, reverse=True)
