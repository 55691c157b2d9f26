"""A locked file for each object in transfer. One that is not locked was left by a receiver that was killed."""

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import TypeAdapter

from cadnode.node.receiver.refused_object import RefusedObject, TransferOrigin, describe_interruption
from cadnode.store.data_directory import DataDirectory

_ORIGIN = TypeAdapter(TransferOrigin)
_local_paths: set[Path] = set()  # of this process's markers, since some network file systems lock per process


class TransferMarker:
    """A file with `origin` as a line of JSON, and then the first bytes of the data set.

    It is not synced, and an I/O error on it does not affect the object.
    """

    def __init__(self, data_directory: DataDirectory, origin: TransferOrigin) -> None:
        self._cleanup = ExitStack()
        self._file = None
        with suppress(OSError):
            file, temporary_path = data_directory.create_temporary_file()
            path = data_directory.transfers / uuid.uuid4().hex
            _local_paths.add(path)
            self._cleanup.callback(_local_paths.discard, path)
            self._cleanup.enter_context(file)
            self._cleanup.callback(temporary_path.unlink, missing_ok=True)
            self._cleanup.callback(path.unlink, missing_ok=True)  # before the lock is released
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_ORIGIN.dump_json(origin) + b"\n")
            file.flush()
            data_directory.transfers.mkdir(mode=0o700, exist_ok=True)
            temporary_path.replace(path)
            self._file = file

    def append(self, chunk: bytes) -> None:
        """Appends the next bytes of the data set."""
        if self._file:
            try:
                self._file.write(chunk)
                self._file.flush()
            except OSError:
                self._file = None

    def delete(self) -> None:
        """Deletes the marker. Call it once the object is stored, or its refusal is in the journal."""
        self._file = None
        with suppress(OSError):
            self._cleanup.close()


def claim_orphaned_markers(data_directory: DataDirectory) -> Iterator[bytes]:
    """Yields the content of each marker whose receiver has died, and deletes it when the iteration continues."""
    for path in sorted(data_directory.transfers.glob("*")):
        if path not in _local_paths:
            yield from _claim_marker(path)


def _claim_marker(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.stat()  # its receiver may have deleted and unlocked it since it was opened
        yield file.read()
        path.unlink()


def decode_marker(content: bytes) -> RefusedObject:
    """Returns the interrupted object that a marker's `content` describes. Raises ValueError if it is corrupt."""
    first_line, _, first_bytes = content.partition(b"\n")
    reason = describe_interruption("The receiver's process ended.")
    return _ORIGIN.validate_json(first_line).to_refused_object(first_bytes, reason)
