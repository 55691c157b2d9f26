"""Streams the objects of a WADO-RS response to disk, so memory use is constant."""

from collections.abc import Iterable

import requests
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from cadnode.intake.header import read_partial_header
from cadnode.node.receiver.incoming_object import SpoolFile, StoreRejectedError
from cadnode.node.retrieval.archive import ObjectSink, RequestFailedError

_CHUNK_BYTES = 1 << 20
_DICOM_MEDIA_TYPES = (b"application/dicom", b"application/octet-stream")


def store_response(response: requests.Response, sink: ObjectSink) -> None:
    """Passes each complete object in `response` to `sink`. Raises RequestFailedError or requests.RequestException."""
    media_type, parameters = parse_options_header(response.headers.get("Content-Type"))
    if media_type == b"multipart/related":
        media_type = parameters.get(b"type", _DICOM_MEDIA_TYPES[0]).partition(b";")[0].strip().lower()
    if media_type not in _DICOM_MEDIA_TYPES:
        raise RequestFailedError(
            f"The source answered with HTTP {response.status_code} and a Content-Type other than application/dicom."
        )
    writer = _PartWriter(sink)
    chunks = response.iter_content(_CHUNK_BYTES)
    try:
        if b"boundary" in parameters:
            _parse_multipart(chunks, parameters[b"boundary"], writer)
        else:
            for chunk in chunks:
                writer.file.write(chunk)
            writer.finish_part()
    except StoreRejectedError as refusal:
        raise RequestFailedError(f"The node refused an object. {refusal}") from None
    except FormParserError:
        raise RequestFailedError("The source's multipart response is malformed.") from None
    finally:
        writer.file.discard()


class _PartWriter:
    """Writes each part of a response to a SpoolFile of its own."""

    def __init__(self, sink: ObjectSink) -> None:
        self._sink = sink
        self.file = SpoolFile(sink.data_directory, sink.settings)

    def write_range(self, chunk: bytes, start: int, end: int) -> None:
        self.file.write(chunk[start:end])

    def finish_part(self) -> None:
        if self.file.size:
            path, sha256 = self.file.finish()
            self._sink.store_object(path, sha256, read_partial_header(path).sop_instance_uid)
        self.file.discard()
        self.file = SpoolFile(self._sink.data_directory, self._sink.settings)


def _parse_multipart(chunks: Iterable[bytes], boundary: bytes, writer: _PartWriter) -> None:
    parser = MultipartParser(boundary, {"on_part_data": writer.write_range, "on_part_end": writer.finish_part})
    for chunk in chunks:
        parser.write(chunk)
    parser.finalize()
    if writer.file.size:
        raise RequestFailedError("The source's multipart response ends within an object.")
