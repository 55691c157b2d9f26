"""The query and retrieve interface that the DIMSE and DICOMweb clients implement."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Protocol

from cadnode.settings import ReceiverSettings
from cadnode.store.data_directory import DataDirectory

Keys = dict[str, str]  # attributes by keyword; in a query, an empty value is a return key
StoreCallback = Callable[[Path, str, str], None]  # receives a temporary file, its SHA-256 and its SOP Instance UID


@dataclass(frozen=True)
class ObjectSink:
    """Where the objects from C-GET and WADO-RS are written, within the limits of `settings`."""

    data_directory: DataDirectory
    settings: ReceiverSettings
    store_object: StoreCallback


class Level(StrEnum):
    """A level of the Study Root information model (PS3.4 C.6.2)."""

    STUDY = "STUDY"
    SERIES = "SERIES"
    IMAGE = "IMAGE"

    @property
    def unique_key(self) -> str:
        """The keyword of this level's unique key."""
        return {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}[self]


@dataclass(frozen=True)
class Matches:
    """The result of a query."""

    level: Level
    rows: list[Keys]  # a source may repeat a unique key, or leave it empty
    is_truncated: bool = False  # the source reported more matches
    is_fully_paged: bool = False  # disjoint pages were read up to an empty one

    @cached_property
    def found(self) -> dict[str, Keys]:
        """The rows that have a unique key, by that key."""
        return {row[self.level.unique_key]: row for row in self.rows if row[self.level.unique_key]}


@dataclass(frozen=True)
class RetrieveTarget:
    """A study, one of its series, or one of its images."""

    study_uid: str
    series_uid: str | None = None
    sop_instance_uid: str | None = None

    @property
    def level(self) -> Level:
        """The Query/Retrieve Level of its request."""
        if self.sop_instance_uid:
            return Level.IMAGE
        return Level.SERIES if self.series_uid else Level.STUDY

    @property
    def keys(self) -> Keys:
        """The unique keys of its level and of those above."""
        uids = (self.study_uid, self.series_uid, self.sop_instance_uid)
        return {level.unique_key: uid for level, uid in zip(Level, uids, strict=True) if uid}


class RequestFailedError(Exception):
    """An available source failed one request. The message gives the cause, without patient data."""


class ConnectionLostError(RequestFailedError):
    """A request was aborted or timed out. The next request opens a new connection."""


class QueryRetrieveClient(Protocol):
    """An open connection to a source. Each call may raise RequestFailedError or PeerUnavailableError."""

    def find(self, level: Level, keys: Keys) -> Matches:
        """Sends one query."""

    def get_retrieve_methods(self) -> list[Callable[[RetrieveTarget], None]]:
        """Returns the functions that retrieve a target, in order of preference."""
