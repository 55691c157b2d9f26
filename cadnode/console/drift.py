"""Marks and scores by station and week, to detect drift from a new modality or a software upgrade."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import date

from sqlalchemy import BigInteger, cast, func, select
from sqlalchemy.orm import Session

from cadnode.store.tables.studies import Instance, Study

WEEK_COUNT = 13
_WEEK_SECONDS = 7 * 86400
_MIN_IMAGE_COUNT = 50
_Z_THRESHOLD = 4  # in standard errors; the images of one patient are not independent
_MIN_VARIANCE = 0.1


@dataclass(frozen=True)
class Week:
    """A station's images of seven days, as their studies' latest reports have them."""

    ago: int
    first_day: str
    last_day: str
    images: int
    marks_per_image: float
    mean_score: float


@dataclass(frozen=True)
class Station:
    """One mammography modality."""

    name: str
    weeks: list[Week]  # oldest first
    notice: str | None


def list_stations(session: Session) -> list[Station]:
    """Returns each station's last weeks. Retrieved exams are left out, since they are not of the week they came in."""
    now = time.time()
    weeks_ago = cast(now - Instance.received_at, BigInteger) // _WEEK_SECONDS
    recent = (
        select(Instance.station, weeks_ago.label("ago"), Instance.marks, Instance.score)
        .join(Study)
        .where(Instance.received_at > now - WEEK_COUNT * _WEEK_SECONDS + 1, ~Study.is_retrieved)
        .where(Instance.marks.is_not(None))  # only the copy that the latest report read has marks
        .subquery()
    )
    averages = (
        select(recent.c.station, recent.c.ago, func.count(), func.avg(recent.c.marks), func.avg(recent.c.score))
        .group_by(recent.c.station, recent.c.ago)
        .order_by(recent.c.station, recent.c.ago.desc())
    )
    weeks = defaultdict(list)
    for name, ago, images, marks, score in session.execute(averages):
        first_day = date.fromtimestamp(now - (ago + 1) * _WEEK_SECONDS).isoformat()
        last_day = date.fromtimestamp(now - ago * _WEEK_SECONDS).isoformat()
        weeks[name].append(Week(ago, first_day, last_day, images, float(marks), score))
    return [Station(name, station_weeks, _detect_drift(station_weeks)) for name, station_weeks in weeks.items()]


def _detect_drift(weeks: list[Week]) -> str | None:
    """Return a notice if the station is new, or its marks per image changed significantly in the last week."""
    *earlier, last = weeks
    if last.ago > 0:
        return None
    if not earlier:
        return "New this week"
    earlier_image_count = sum(week.images for week in earlier)
    if min(earlier_image_count, last.images) < _MIN_IMAGE_COUNT:
        return None
    baseline = sum(week.marks_per_image * week.images for week in earlier) / earlier_image_count
    variance = max(baseline, _MIN_VARIANCE)  # of a Poisson count
    standard_error = math.sqrt(variance * (1 / last.images + 1 / earlier_image_count))
    if abs(last.marks_per_image - baseline) > _Z_THRESHOLD * standard_error:
        return f"Changed: {last.marks_per_image:.2f} marks per image, from {baseline:.2f}"
    return None
