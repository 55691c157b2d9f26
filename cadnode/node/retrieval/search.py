"""Finds the mammography exams of a day, or the exams of an accession number, at a source."""

import string
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from pydicom.uid import generate_uid

from cadnode.node.retrieval.archive import Keys, Level, Matches, QueryRetrieveClient, RequestFailedError
from cadnode.node.retrieval.modalities import may_be_mammography_study
from cadnode.node.sender.send_result import PeerUnavailableError

_STUDY_KEYS = {"StudyInstanceUID": "", "StudyDate": "", "AccessionNumber": ""}
_MAX_ACCESSION_NUMBER_LENGTH = 16
_LAST_SECOND = 86399
_MIN_SPAN_SECONDS = 60
_MAX_QUERIES_PER_KEY = 1000
_LOWEST_LIKELY_CAP = 20
_TRUNCATED = "The source caps its answers, and may have kept exams back. Raise its limit, or use accession numbers."
_NO_STUDY_UID = "The source lists an exam without a Study Instance UID, which cannot be retrieved."

_Narrow = Callable[[Keys], list[Keys]]


@dataclass(frozen=True)
class SearchResult:
    """The studies that a search found."""

    rows: list[Keys]
    may_be_truncated: bool = False

    @property
    def studies(self) -> list[Keys]:
        """One row for each Study Instance UID."""
        return list(Matches(Level.STUDY, self.rows).found.values())

    @property
    def error_message(self) -> str | None:
        """Why `studies` may be incomplete, or None."""
        messages = [_TRUNCATED] if self.may_be_truncated else []
        if not all(row["StudyInstanceUID"] for row in self.rows):
            messages.append(_NO_STUDY_UID)
        return " ".join(messages) or None


def require_searchable(archive: QueryRetrieveClient) -> None:
    """Searches for a study that does not exist, and raises PeerUnavailableError if that request fails."""
    try:
        archive.find(Level.STUDY, {"StudyInstanceUID": generate_uid()})
    except RequestFailedError as error:
        raise PeerUnavailableError(f"{error} Check that the source lets the node search.") from None


def find_day(archive: QueryRetrieveClient, day: date) -> SearchResult:
    """Finds a day's studies that hold mammograms, or that may, since Modalities in Study is an optional key."""
    keys = _STUDY_KEYS | {"StudyDate": f"{day:%Y%m%d}"}
    try:
        # A return key only: as a matching key, it makes Orthanc silently apply its limit to series.
        found = _DaySearch(archive).run(keys | {"ModalitiesInStudy": ""})
    except RequestFailedError:
        found = _DaySearch(archive).run(keys)
    return SearchResult([row for row in found.rows if _may_be_mammography_of(row, day)], found.may_be_truncated)


def _may_be_mammography_of(study: Keys, day: date) -> bool:
    is_of_day = _parse_study_date(study) in (day, None)
    return is_of_day and may_be_mammography_study(study.get("ModalitiesInStudy", ""))


def _parse_study_date(study: Keys) -> date | None:
    """Returns the Study Date of `study`, with or without separators, or None if it is empty or invalid."""
    try:
        return date.fromisoformat("".join(filter(str.isdigit, study["StudyDate"]))[:8])
    except ValueError:
        return None


def find_accession_number(archive: QueryRetrieveClient, number: str) -> SearchResult:
    """Finds the studies of one accession number, also if a spreadsheet took its leading zeros or changed its case."""
    if any(character in number for character in "*?\\"):  # a source would take them as wild cards or as a list
        return SearchResult([])
    variants = [number, number.upper()]
    if number.isdecimal():
        variants += [number.zfill(length) for length in range(len(number), _MAX_ACCESSION_NUMBER_LENGTH + 1)]
    for variant in dict.fromkeys(variants):
        matches = archive.find(Level.STUDY, _STUDY_KEYS | {"AccessionNumber": variant})
        # Some sources also give the numbers that merely begin alike.
        studies = [study for study in matches.rows if study["AccessionNumber"].upper() == variant.upper()]
        if studies or matches.is_truncated:
            return SearchResult(studies, matches.is_truncated)
    return SearchResult([])


class _DaySearch:
    """Splits a query until no response can have been truncated.

    Many sources limit results without saying so. A response that is shorter than another was not truncated.
    """

    def __init__(self, archive: QueryRetrieveClient) -> None:
        self._archive = archive
        self._rows: dict[tuple[str, ...], Keys] = {}  # by Study Instance UID and Modalities in Study
        self._max_match_count = 0
        self._remaining_query_count = 0

    def run(self, keys: Keys) -> SearchResult:
        """Returns the studies that match `keys`, and whether that list may be truncated."""
        first = self._send_query(keys)
        may_be_truncated = not self._can_split(keys, first, _split_by_time) and self._may_be_truncated(keys, first)
        return SearchResult(list(self._rows.values()), may_be_truncated)

    def _may_be_truncated(self, keys: Keys, first: Matches) -> bool:
        """Continues the search without Study Time, which is absent, all alike or not a matching key."""
        three_days = self._find_adjacent_days(keys)
        self._add_rows([row for row in three_days.rows if row["StudyDate"] == keys["StudyDate"]])
        if not first.is_truncated and len(three_days.rows) > len(first.rows) and not self._has_extra_studies(first):
            return False
        # The last characters of an identifier tell studies apart.
        for keyword in ("AccessionNumber", "PatientID"):
            if self._can_split(keys, first, partial(_split_by_suffix, keyword)):
                return False
        if first.is_truncated or self._has_extra_studies(first) or three_days.found.keys() - first.found.keys():
            return True
        return len(first.rows) >= _LOWEST_LIKELY_CAP and not first.is_fully_paged

    def _can_split(self, keys: Keys, first: Matches, narrow: _Narrow) -> bool:
        self._remaining_query_count = _MAX_QUERIES_PER_KEY
        try:
            return self._find_all(keys, first, narrow) is not None
        except RequestFailedError:
            return False

    def _has_extra_studies(self, first: Matches) -> bool:
        return any(study_uid and study_uid not in first.found for study_uid, _ in self._rows)

    def _find_adjacent_days(self, keys: Keys) -> Matches:
        """Widens the query by a day on each side, with range matching of Study Date, which every source must have."""
        day = date.fromisoformat(keys["StudyDate"])
        date_range = f"{day - timedelta(days=1):%Y%m%d}-{day + timedelta(days=1):%Y%m%d}"
        try:
            return self._archive.find(Level.STUDY, keys | {"StudyDate": date_range})
        except RequestFailedError:
            return Matches(Level.STUDY, [])

    def _find_all(self, keys: Keys, response: Matches, narrow: _Narrow) -> set[str] | None:
        """Returns the UIDs of all studies that match `keys`, or None if `narrow` cannot establish that."""
        may_be_capped = response.is_truncated or len(response.rows) >= max(2, self._max_match_count)
        if not may_be_capped:
            return set(response.found)
        parts = narrow(keys)
        self._remaining_query_count -= len(parts)
        if not parts or self._remaining_query_count < 0:
            return None
        responses = [self._send_query(part) for part in parts]
        repeats = [
            part_response
            for part_response in responses
            if part_response.found and part_response.found.keys() == response.found.keys()
        ]
        if len(repeats) > 1:  # the source ignores the key
            return None
        uids: set[str] = set()
        for part, part_response in zip(parts, responses, strict=True):
            part_uids = self._find_all(part, part_response, narrow)
            if part_uids is None:
                return None
            uids |= part_uids
        is_covered = uids >= response.found.keys()  # a study without the key is in no part
        return uids if is_covered and (uids or any(part_response.rows for part_response in responses)) else None

    def _send_query(self, keys: Keys) -> Matches:
        response = self._archive.find(Level.STUDY, keys)
        self._add_rows(response.rows)
        self._max_match_count = max(self._max_match_count, len(response.rows))
        return response

    def _add_rows(self, rows: list[Keys]) -> None:
        self._rows |= {(row["StudyInstanceUID"], row.get("ModalitiesInStudy", "")): row for row in rows}


def _split_by_time(keys: Keys) -> list[Keys]:
    """Halves the range of Study Time. The halves share their boundary, so that no fraction of a second is lost."""
    start, end = map(_parse_time, keys["StudyTime"].split("-")) if "StudyTime" in keys else (0, _LAST_SECOND)
    if end - start <= _MIN_SPAN_SECONDS:
        return []
    middle = (start + end) // 2
    return [
        keys | {"StudyTime": f"{_format_time(low)}-{_format_time(high)}"}
        for low, high in ((start, middle), (middle, end))
    ]


def _split_by_suffix(keyword: str, keys: Keys) -> list[Keys]:
    """Matches one more character at the end of an attribute, where identifiers differ most."""
    ending = keys.get(keyword, "").removeprefix("*")
    return [keys | {keyword: f"*{character}{ending}"} for character in string.digits + string.ascii_uppercase]


def _format_time(seconds: int) -> str:
    return time.strftime("%H%M%S", time.gmtime(seconds))


def _parse_time(clock: str) -> int:
    return 3600 * int(clock[:2]) + 60 * int(clock[2:4]) + int(clock[4:])
