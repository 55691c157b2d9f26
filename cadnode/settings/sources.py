"""The settings of the archives that exams are retrieved from."""

import re
from dataclasses import dataclass
from datetime import time
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from cadnode.settings.peer import Peer
from cadnode.settings.values import Amount, Seconds

_CLOCK_TIME = r"([01]?\d|2[0-4]):([0-5]\d)"
_HOURS = re.compile(rf"{_CLOCK_TIME}\s*[-\N{{EN DASH}}]\s*{_CLOCK_TIME}")


@dataclass(frozen=True)
class TimeWindow:
    """A daily interval in the node's local time. It may span midnight."""

    start: time
    end: time

    def __contains__(self, moment: time) -> bool:
        if self.start < self.end:
            return self.start <= moment < self.end
        return moment >= self.start or moment < self.end

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M}"


def _parse_hours(text: object) -> TimeWindow:
    match = _HOURS.fullmatch(str(text).strip())
    if not match:
        raise ValueError('give a start and an end on the 24-hour clock, such as "19:00-06:00"')
    start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
    return TimeWindow(time(start_hour % 24, start_minute), time(end_hour % 24, end_minute))


class RetrieveMethod(StrEnum):
    """The DIMSE service that retrieves a source's images."""

    AUTO = "auto"  # C-GET, and then C-MOVE for the instances still missing
    GET = "get"
    MOVE = "move"


class Source(Peer):
    """A Query/Retrieve SCP, or with a `url` a DICOMweb service."""

    method: RetrieveMethod = RetrieveMethod.AUTO
    exams_per_hour: Annotated[Amount, Field(gt=0)] | None = None
    hours: Annotated[TimeWindow, BeforeValidator(_parse_hours)] | None = None
    timeout_seconds: Seconds = 120  # an archive may first have to fetch an old exam from slow storage

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        if self.url:
            self._reject_keys("method", reason="not with a url")
        return self
