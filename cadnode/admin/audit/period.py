"""Parses the time bounds of an audit query."""

import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cadnode.store.audit import format_timestamp

_DAY_AND_TIME = re.compile(r"\d{4}-?\d\d-?\d\d(?:[T ](?P<time>[\d:.]+).*)?")
_MILLISECOND = timedelta(milliseconds=1)
_SPAN_BY_DIGITS = {0: timedelta(days=1), 2: timedelta(hours=1), 4: timedelta(minutes=1), 6: timedelta(seconds=1)}
_list_time_zones = cache(available_timezones)


def parse_time_zone(name: str) -> ZoneInfo:
    """Returns the IANA time zone `name`. Raises ValueError if it is unknown."""
    if name not in _list_time_zones():
        raise ValueError("give a time zone such as Europe/Oslo")
    return ZoneInfo(name)


def parse_time_span(text: str, zone: ZoneInfo) -> tuple[str, str]:
    """Returns the first and last timestamp of the day, hour, minute or second in `text`.

    `zone` applies unless `text` has a UTC offset.
    """
    error_message = "give a day or a time, such as 2027-01-31 or 2027-01-31T14:00"
    parts = _DAY_AND_TIME.fullmatch(text)
    if not parts:
        raise ValueError(error_message)
    digits = len((parts["time"] or "").replace(":", ""))
    try:
        first = datetime.fromisoformat(text)
        if not first.tzinfo:
            first = first.replace(tzinfo=zone)
        last = first + _SPAN_BY_DIGITS.get(digits, _MILLISECOND) - _MILLISECOND
        # A local time is ambiguous when daylight saving ends. The span includes both occurrences.
        return format_timestamp(first), max(format_timestamp(last), format_timestamp(last.replace(fold=1)))
    except (ValueError, OverflowError):
        raise ValueError(error_message) from None
