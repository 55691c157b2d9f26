"""Limits the memory and time that parsing or decoding a file can take. Real files are far below each limit."""

import struct
import zlib
from contextlib import suppress
from io import BufferedReader

from pydicom import Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR

MAX_FILE_BYTES = 512 << 20  # of an image that is read, and of a deflated object once inflated
MAX_HEADER_BYTES = 16 << 20
MAX_SEQUENCE_BYTES = 1 << 20
MAX_NESTING_DEPTH = 32
EXCESSIVE_SEQUENCE_REASON = (
    f"Its header has a sequence past {MAX_NESTING_DEPTH} levels or {MAX_SEQUENCE_BYTES >> 20} MB."
)
_MAX_READ_COUNT = 300_000  # an element takes two or three
_INFLATION_STEP_BYTES = 1 << 14
_UNDEFINED_LENGTH = 0xFFFFFFFF
_JPEG_START = b"\xff\xd8"
_JPEG_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_JPEG_2000_SIZE_SEGMENT = b"\xff\x4f\xff\x51"


class LimitExceededError(Exception):
    """A file exceeds the limit that the message names."""


class HeaderFile(BufferedReader):
    """A file reader that limits the bytes and the read calls of a header parser."""

    _byte_count = 0
    _read_count = 0

    def read(self, size: int | None = -1, /) -> bytes:
        """Reads `size` bytes. Raises LimitExceededError beyond MAX_HEADER_BYTES or _MAX_READ_COUNT."""
        if size is None or size < 0:  # pydicom is about to inflate the rest
            deflated = super().read(MAX_FILE_BYTES)
            _check_inflated_size(deflated)
            return deflated
        self._byte_count += size
        self._read_count += 1
        if self._byte_count > MAX_HEADER_BYTES or self._read_count > _MAX_READ_COUNT:
            raise LimitExceededError(
                f"Its header is past the limit of {MAX_HEADER_BYTES >> 20} MB or 100,000 elements."
            )
        return super().read(size)


def _check_inflated_size(deflated: bytes) -> None:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    size = 0
    for start in range(0, len(deflated), _INFLATION_STEP_BYTES):
        size += len(inflater.decompress(deflated[start : start + _INFLATION_STEP_BYTES]))
        if size > MAX_FILE_BYTES:
            raise LimitExceededError(f"Inflated, it is past the limit of {MAX_FILE_BYTES >> 20} MB.")


def is_bulk_data(length: int) -> bool:
    """Returns whether an element's stated length is too large for a header."""
    return MAX_SEQUENCE_BYTES < length < _UNDEFINED_LENGTH


def drop_excessive_sequences(dataset: Dataset) -> str | None:
    """Deletes the sequences that are too deep or too long, and returns the reason if there were any."""
    excessive = [tag for tag in _list_sequence_tags(dataset) if _is_excessive(dataset, tag, 1)]
    for tag in excessive:
        del dataset[tag]
    return EXCESSIVE_SEQUENCE_REASON if excessive else None


def _list_sequence_tags(dataset: Dataset) -> list[int]:
    tags = dataset.keys()  # iterating over the data set itself would parse its elements
    return [tag for tag in tags if dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ"]


def _is_excessive(dataset: Dataset, tag: int, depth: int) -> bool:
    if depth > MAX_NESTING_DEPTH or is_bulk_data(getattr(dataset.get_item(tag), "length", 0)):
        return True
    with suppress(Exception):  # one that is merely corrupt reads as absent
        for item in dataset[tag].value:
            if any(_is_excessive(item, inner, depth + 1) for inner in _list_sequence_tags(item)):
                return True
    return False


def parse_frame_shape(frame: bytes) -> tuple[int, int, int]:
    """Returns the rows, columns and samples that a JPEG, JPEG-LS or JPEG 2000 decoder would allocate."""
    if not frame.startswith(_JPEG_START):
        position = frame.index(_JPEG_2000_SIZE_SEGMENT) + 8
        right, bottom, left, top, samples = struct.unpack_from(">4I16xH", frame, position)
        return bottom - top, right - left, samples
    position = len(_JPEG_START)
    while frame[position + 1] not in _JPEG_START_OF_FRAME:
        if frame[position + 1] == 0xFF:  # a fill byte
            position += 1
        else:
            position += 2 + int.from_bytes(frame[position + 2 : position + 4])
    return struct.unpack_from(">2HB", frame, position + 5)
