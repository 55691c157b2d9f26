"""A DICOMweb client: QIDO-RS to search (PS3.18 10.6), and WADO-RS to retrieve (PS3.18 10.4)."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import requests
from pydicom.tag import Tag

from cadnode.intake.decoding import TRANSFER_SYNTAXES
from cadnode.node.http_session import PeerSession, translate_request_error
from cadnode.node.retrieval.archive import (
    ConnectionLostError,
    Keys,
    Level,
    Matches,
    ObjectSink,
    RequestFailedError,
    RetrieveTarget,
)
from cadnode.node.retrieval.wado_response import store_response
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings.sources import Source

_PAGE_SIZE = 100
_TAG = re.compile("[0-9A-Fa-f]{8}")  # a key in DICOM JSON (PS3.18 F.2.2)
_MORE_MATCHES_WARNING = re.compile("additional results", re.IGNORECASE)  # PS3.18 8.3.4.4
_RESOURCE_BY_LEVEL = {Level.STUDY: "studies", Level.SERIES: "series", Level.IMAGE: "instances"}
_SEARCH_ACCEPT_HEADER = "application/dicom+json, application/json"
_MULTIPART = 'multipart/related; type="application/dicom"'
# In order of preference. One request cannot offer them all, since some services parse only the first media type.
_RETRIEVE_ACCEPT_HEADERS = (
    f"{_MULTIPART}; transfer-syntax=*",  # as stored
    _MULTIPART,  # Explicit VR Little Endian (PS3.18 8.7.3.5.2)
    ", ".join(f"{_MULTIPART}; transfer-syntax={syntax}" for syntax in TRANSFER_SYNTAXES),  # it does not transcode
    "application/dicom; transfer-syntax=*",  # a single instance
    "application/dicom",
    "*/*",
)
# Azure's DICOM service responds with 400 to a transfer syntax that it does not support.
_NOT_ACCEPTABLE_STATUSES = (HTTPStatus.NOT_ACCEPTABLE, HTTPStatus.BAD_REQUEST, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
_INVALID_OFFSET_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
_OUTAGE_STATUSES = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
)
_NO_SEARCH_SERVICE_STATUSES = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


class _Page(NamedTuple):
    rows: list[Keys]
    has_more: bool  # according to the service


@contextmanager
def connect(source: Source, sink: ObjectSink) -> Iterator["DicomWebClient"]:
    """Yields a client for `source`, which passes each retrieved object to `sink`."""
    with PeerSession(source) as session:
        yield DicomWebClient(session, source.timeout_seconds, sink)


class DicomWebClient:
    """A session with a source."""

    def __init__(self, session: PeerSession, timeout_seconds: float, sink: ObjectSink) -> None:
        self._session = session
        self._timeout_seconds = timeout_seconds
        self._sink = sink

    def find(self, level: Level, keys: Keys) -> Matches:
        """Requests pages until one has no new match, since some services ignore the offset."""
        rows: list[Keys] = []
        uids: set[str] = set()
        has_more = False
        has_overlap = False  # the order changed between two pages, so a match may be in neither
        while page := self._search(level, keys, offset=len(rows)):
            if not page.rows:
                return Matches(level, rows, has_more or page.has_more, is_fully_paged=not has_overlap)
            page_uids = {row[level.unique_key] for row in page.rows}
            if page_uids <= uids:
                break
            has_overlap |= bool(page_uids & uids - {""})
            has_more = page.has_more
            rows += page.rows
            uids |= page_uids
        return Matches(level, rows, is_truncated=has_more)

    def get_retrieve_methods(self) -> list[Callable[[RetrieveTarget], None]]:
        """Returns WADO-RS, the only one."""
        return [self._retrieve]

    def _search(self, level: Level, keys: Keys, offset: int) -> _Page | None:
        """Returns one page of matches, or None if the service refuses `offset`."""
        parents = list(Level)[: list(Level).index(level)]
        path = f"{_build_path({parent.unique_key: keys[parent.unique_key] for parent in parents})}/"
        filters = [(keyword, text) for keyword, text in keys.items() if text and not parents]
        parameters = [*filters, *(("includefield", keyword) for keyword in keys), ("limit", _PAGE_SIZE)]
        # RFC 3986 allows * and / in a query. Orthanc 1.10 matches nothing if they are escaped.
        query = urlencode([*parameters, ("offset", offset)], safe="*/", quote_via=quote)
        try:
            response = self._send_request(f"{path}{_RESOURCE_BY_LEVEL[level]}?{query}", _SEARCH_ACCEPT_HEADER)
        except requests.ReadTimeout:
            raise ConnectionLostError("The search timed out.") from None
        except requests.TooManyRedirects:
            raise self._build_service_error() from None
        except requests.RequestException as error:
            raise translate_request_error(self._session.base_url, error) from None
        if offset and response.status_code in _INVALID_OFFSET_STATUSES:
            return None
        if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:  # too many matches
            return _Page([], has_more=True)
        self._check_status(response, _NO_SEARCH_SERVICE_STATUSES if level is Level.STUDY else ())
        try:
            rows = _parse_matches(response.content, keys)
        except (ValueError, AttributeError, TypeError):
            raise self._build_service_error() from None
        return _Page(rows, has_more=bool(_MORE_MATCHES_WARNING.search(response.headers.get("Warning", ""))))

    def _retrieve(self, target: RetrieveTarget) -> None:
        try:
            with self._negotiate_response(_build_path(target.keys)) as response:
                self._check_status(response)
                store_response(response, self._sink)
        except requests.RequestException as error:
            raise ConnectionLostError(f"The download failed: {type(error).__name__}.") from None
        if response.status_code == HTTPStatus.PARTIAL_CONTENT:
            raise RequestFailedError(f"The source answered with HTTP {response.status_code}.")

    def _negotiate_response(self, path: str) -> requests.Response:
        """Returns the streaming response to the first Accept header that is not refused, or else the last refusal."""
        for accept_header in _RETRIEVE_ACCEPT_HEADERS:
            response = self._send_request(path, accept_header, is_download=True)
            if response.status_code not in _NOT_ACCEPTABLE_STATUSES:
                break
            response.close()
        return response

    def _send_request(self, path: str, accept_header: str, is_download: bool = False) -> requests.Response:
        headers = {"Accept": accept_header}
        if is_download:  # otherwise Orthanc gzips a response of one object, which takes 2 s for a mammogram
            headers["Accept-Encoding"] = "identity"
        url = self._session.base_url + path
        return self._session.get(url, headers=headers, timeout=self._timeout_seconds, stream=is_download)

    def _build_service_error(self) -> PeerUnavailableError:
        return PeerUnavailableError(f"{self._session.base_url} does not answer as a DICOMweb service.")

    def _check_status(self, response: requests.Response, extra_outage_statuses: tuple[HTTPStatus, ...] = ()) -> None:
        status = response.status_code
        if status in _OUTAGE_STATUSES or status in extra_outage_statuses:
            raise PeerUnavailableError(
                f"{self._session.base_url} answered with HTTP {status}. Check its url and credentials."
            )
        if not response.ok:
            raise RequestFailedError(f"The source answered with HTTP {status}.")


def _build_path(unique_keys: Keys) -> str:
    """Returns the path of the study, series or instance that has `unique_keys`."""
    uids = {level: unique_keys[level.unique_key] for level in Level if level.unique_key in unique_keys}
    if any("/" in uid or not uid.strip(".") or not uid.isprintable() for uid in uids.values()):
        raise RequestFailedError("The source gave a UID that cannot stand in a URL.")
    return "".join(f"/{_RESOURCE_BY_LEVEL[level]}/{quote(uid)}" for level, uid in uids.items())


def _parse_matches(content: bytes, keys: Keys) -> list[Keys]:
    """Returns the values of `keys` in each match. Raises ValueError, AttributeError or TypeError unless DICOM JSON."""
    document = json.loads(content.decode("utf-8-sig", errors="replace")) if content.strip() else []
    matches = [document] if isinstance(document, dict) else document
    if not all(any(map(_TAG.fullmatch, match)) for match in matches if match):  # such as a gateway's error document
        raise ValueError("a match has no DICOM tag as a key")
    return [{keyword: _get_string(match, keyword) for keyword in keys} for match in matches if match]


def _get_string(match: dict[str, Any], keyword: str) -> str:
    tag = Tag(keyword).json_key
    attribute = match.get(tag) or match.get(tag.lower()) or {}
    return "\\".join(str(value).strip(" \0") for value in attribute.get("Value") or () if value is not None)
