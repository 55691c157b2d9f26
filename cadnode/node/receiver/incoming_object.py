"""The temporary file of an incoming object, and the reasons for which an object is refused."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

from cadnode.errors import format_exception_location
from cadnode.settings import ReceiverSettings
from cadnode.store.data_directory import DataDirectory

# Statuses of C-STORE (PS3.4 B.2.3).
OUT_OF_RESOURCES = 0xA700  # a modality retries
LIMIT_EXCEEDED = 0xC001  # a modality does not retry
_DISK_CHECK_BYTES = 32 << 20
_WRITEBACK_BYTES = 2 << 20


class StoreRejectedError(Exception):
    """An object is not stored. `status` is the C-STORE status, and the message is the reason."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class SpoolFile:
    """The temporary file of an incoming object. It enforces receiver.max_object_mb and receiver.min_free_gb."""

    def __init__(self, data_directory: DataDirectory, settings: ReceiverSettings) -> None:
        self.path: Path | None = None  # until the first write
        self.size = 0
        self._data_directory = data_directory
        self._settings = settings
        self._digest = hashlib.sha256()
        self._next_disk_check = 0
        self._writeback_offset = 0
        self._file: BinaryIO | None = None

    def write(self, chunk: bytes) -> None:
        """Appends `chunk`. Raises StoreRejectedError or OSError."""
        self.size += len(chunk)
        if self.size > self._settings.max_object_mb << 20:
            raise StoreRejectedError(
                LIMIT_EXCEEDED, f"It is larger than receiver.max_object_mb, {self._settings.max_object_mb}."
            )
        if self.size >= self._next_disk_check:
            self._next_disk_check = self.size + _DISK_CHECK_BYTES
            if self._data_directory.get_free_gb() < self._settings.min_free_gb:
                raise StoreRejectedError(OUT_OF_RESOURCES, "Free disk space is below receiver.min_free_gb.")
        if self._file is None:
            self._file, self.path = self._data_directory.create_temporary_file()
        self._digest.update(chunk)
        self._file.write(chunk)
        self._file.flush()  # for readers of the partial header
        dirty_bytes = self.size - self._writeback_offset
        if dirty_bytes >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # Starts the writeback now, which shortens the final fsync.
            os.posix_fadvise(self._file.fileno(), self._writeback_offset, dirty_bytes, os.POSIX_FADV_DONTNEED)
            self._writeback_offset = self.size

    def finish(self) -> tuple[Path, str]:
        """Closes the file, and returns its path and its SHA-256. Raises StoreRejectedError if nothing was written."""
        if not (self._file and self.path):
            raise StoreRejectedError(LIMIT_EXCEEDED, "The request has no object.")
        self._file.close()
        return self.path, self._digest.hexdigest()

    def discard(self) -> None:
        """Deletes the file, unless it was committed."""
        if self.path:
            self.path.unlink(missing_ok=True)
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # without a flush, which a full disk would fail
            self._file = None


def to_store_error(error: Exception) -> StoreRejectedError:
    """Returns `error` as a StoreRejectedError, by default with the status OUT_OF_RESOURCES."""
    if isinstance(error, StoreRejectedError):
        return error
    return StoreRejectedError(OUT_OF_RESOURCES, f"It cannot be stored: {format_exception_location(error)}.")
