"""Sends DICOM files by DICOMweb STOW-RS (PS3.18 10.5), with one result per file."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import requests
from pydicom.filereader import dcmread, read_file_meta_info
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from urllib3.exceptions import ProtocolError, ReadTimeoutError

from cadnode.intake.header import read_header
from cadnode.node.http_session import PeerSession, translate_request_error
from cadnode.node.sender.responses import NO_HTTP_RESPONSE
from cadnode.node.sender.send_result import PeerUnavailableError, SendResult
from cadnode.node.sender.stow_response import classify_response, is_ambiguous, lists_instance
from cadnode.settings import Destination

_MAX_RESPONSE_BYTES = 1 << 20


def post_files(destination: Destination, files: Sequence[Path]) -> Iterator[SendResult]:
    """Posts each file separately, so that a refusal does not stop the others, and yields their results in order."""
    sent_count = 0
    try:
        with connect(destination) as session:
            for file in files:
                yield _post_file(destination, session, file)
                sent_count += 1
    except PeerUnavailableError as error:
        yield from [error.to_send_result()] * (len(files) - sent_count)


@contextmanager
def connect(destination: Destination) -> Iterator[PeerSession]:
    """Yields a session with `destination`, and converts network errors to PeerUnavailableError."""
    with PeerSession(destination) as session:
        session.headers["Accept"] = "application/dicom+json"
        try:
            yield session
        except requests.RequestException as error:
            raise translate_request_error(destination.url, error) from None


def request_studies(
    destination: Destination, session: PeerSession, method: str, path: str = "", **options: Any
) -> requests.Response:
    """Sends a request for `path` under /studies of `destination`. A redirect is returned, not followed."""
    url = f"{session.base_url}/studies{path}"
    try:
        return session.request(method, url, timeout=destination.timeout_seconds, **options)
    except requests.TooManyRedirects as error:
        assert error.response is not None
        return error.response


def _post_file(destination: Destination, session: PeerSession, file: Path) -> SendResult:
    boundary = secrets.token_hex(16)
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n"
    tail = f"\r\n--{boundary}--\r\n"
    content = file.read_bytes() if destination.deflate else _read_inflated(file)
    body = BytesIO(head.encode() + content + tail.encode())  # with bytes, the timeout would limit the whole upload
    headers = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'}
    try:
        response = request_studies(destination, session, "POST", data=body, headers=headers, stream=True)
        response_body = _read_body(response)
    except requests.RequestException as error:
        if isinstance(error.__context__, ProtocolError | ReadTimeoutError):  # the connection was established
            return NO_HTTP_RESPONSE
        raise
    status = response.status_code
    meta = read_file_meta_info(file)
    result = classify_response(status, response_body, meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID)
    if is_ambiguous(status, result) and _is_stored(destination, session, file):
        return SendResult(result.status)
    return result


def _is_stored(destination: Destination, session: PeerSession, file: Path) -> bool:
    """Returns whether a QIDO-RS query finds the object in `file`."""
    header = read_header(file)
    path = f"/{header.study_instance_uid}/series/{header.series_instance_uid}/instances"
    query = {"SOPInstanceUID": header.sop_instance_uid}
    try:
        response = request_studies(destination, session, "GET", path, params=query, stream=True)
        return lists_instance(_read_body(response), header.sop_instance_uid)
    except requests.RequestException:
        return False


def _read_body(response: requests.Response) -> bytes:
    """Returns the body of a streamed `response`, or b"" if it exceeds _MAX_RESPONSE_BYTES."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > _MAX_RESPONSE_BYTES:
                return b""
    return bytes(body)


def _read_inflated(file: Path) -> bytes:
    if read_file_meta_info(file).get("TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        return file.read_bytes()
    content = dcmread(file)
    content.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    buffer = BytesIO()
    content.save_as(buffer)
    return buffer.getvalue()
