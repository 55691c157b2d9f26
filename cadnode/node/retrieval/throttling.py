"""Delays a retrieval for the source's hours and rate limit, live studies, the read queue or disk space."""

import time
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cadnode.settings import Settings
from cadnode.settings.sources import Source
from cadnode.store.data_directory import DataDirectory
from cadnode.store.tables.retrieval import Retrieval
from cadnode.store.tables.studies import Instance, Study

_MAX_QUEUED_IMAGES = 16  # enough to keep a GPU busy, and under a gigabyte
_RESERVED_GB = 1  # kept free for today's patients
_SHORT_DELAY_SECONDS = 0.5
_LONG_DELAY_SECONDS = 30


class Delay(NamedTuple):
    """A wait before the next step."""

    seconds: float
    reason: str | None = None
    is_error: bool = False


def get_search_delay(source: Source, now: datetime) -> Delay | None:
    """Returns a Delay if the local time `now` is outside source.hours."""
    if source.hours and now.time() not in source.hours:
        return Delay(_LONG_DELAY_SECONDS, f"It runs only in the source's hours, {source.hours}.")
    return None


def get_fetch_delay(session: Session, settings: Settings, source: Source) -> Delay | None:
    """Returns the Delay before the next exam, if any."""
    if DataDirectory(settings.data_dir).get_free_gb() < settings.receiver.min_free_gb + _RESERVED_GB:
        return Delay(_LONG_DELAY_SECONDS, "The disk is nearly full. Make room in data_dir.", is_error=True)

    unread = select(Study.is_retrieved, func.count()).join(Instance).where(Instance.status.is_(None))
    waiting = dict(session.execute(unread.group_by(Study.is_retrieved)).all())
    if waiting.get(False):
        return Delay(_SHORT_DELAY_SECONDS, "Today's images are read first.")
    if waiting.get(True, 0) >= _MAX_QUEUED_IMAGES:
        return Delay(_SHORT_DELAY_SECONDS, "It keeps pace with the reading.")

    last_exam_at = session.scalar(select(func.max(Retrieval.last_exam_at)).filter_by(source=source.name))
    if source.exams_per_hour and last_exam_at:
        interval = 3600 / source.exams_per_hour
        elapsed = time.time() - last_exam_at  # below zero after the clock was set back
        if 0 <= elapsed < interval:
            return Delay(interval - elapsed, f"It keeps to exams_per_hour, {source.exams_per_hour:g}.")
    return None
