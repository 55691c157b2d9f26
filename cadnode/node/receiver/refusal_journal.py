"""Keeps refused objects until the database lists them, since an outage may be why they were refused."""

import logging
import threading
import time
import uuid
from collections import deque
from contextlib import suppress

from pydantic import TypeAdapter
from sqlalchemy import exc

from cadnode.errors import format_exception_location
from cadnode.node.receiver.refusals import record_refusal, record_refusal_by_uids
from cadnode.node.receiver.refused_object import RefusedObject
from cadnode.node.receiver.transfer_markers import claim_orphaned_markers, decode_marker
from cadnode.settings import ReceiverSettings
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database

logger = logging.getLogger(__name__)

_MAX_BUFFERED_BYTES = 256 << 20
_OUTAGE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError, OSError)
_REFUSED_OBJECT = TypeAdapter(RefusedObject)


class RefusalJournal:
    """A write-ahead log with one file per refused object. It buffers in memory only while the disk fails.

    Receivers that share a data directory share the log, so an object may be recorded more than once.
    """

    def __init__(self, database: Database, data_directory: DataDirectory, settings: ReceiverSettings) -> None:
        self._database = database
        self._data_directory = data_directory
        self._settings = settings
        self._buffer: deque[bytes] = deque()
        self._buffered_bytes = 0
        self._lost_count = 0  # not yet in the audit log
        self._buffer_lock = threading.RLock()  # never held while waiting for the database
        self._flush_lock = threading.Lock()

    def append(self, refused: RefusedObject) -> None:
        """Writes `refused` to disk, or else buffers it. Past _MAX_BUFFERED_BYTES, it is logged and counted as lost."""
        entry = _REFUSED_OBJECT.dump_json(refused)
        with self._buffer_lock:
            self._buffer.append(entry)
            self._buffered_bytes += len(entry)
            with suppress(OSError):
                self._write_buffer()
            if self._buffered_bytes > _MAX_BUFFERED_BYTES:
                self._buffered_bytes -= len(self._buffer.pop())
                self._count_lost(f"data_dir cannot be written to. It came from {refused.calling_ae_title!r}.")

    def _write_buffer(self) -> None:
        """Moves the buffered entries to disk. Raises OSError if any is left."""
        with self._buffer_lock:
            while self._buffer:
                path = self._data_directory.refusals / f"{time.time_ns()}-{uuid.uuid4().hex}.json"
                self._data_directory.write(path, self._buffer[0])
                self._buffered_bytes -= len(self._buffer.popleft())

    def flush(self) -> None:
        """Moves all entries to the database, oldest first. If one raises, it and the rest stay for the next call."""
        with self._flush_lock:
            self._append_orphaned_transfers()
            self._write_buffer()
            for path in sorted(self._data_directory.refusals.glob("*.json")):
                try:
                    entry = path.read_bytes()
                except FileNotFoundError:  # another receiver has recorded it
                    continue
                self._record_entry(entry)
                path.unlink(missing_ok=True)
            self._audit_lost_count()

    def close(self) -> None:
        """Flushes what it can, and logs how many entries are lost because neither disk nor database has them."""
        with suppress(Exception):
            self.flush()
        if self._buffer:
            logger.error(
                "The records of %d refused objects are lost: data_dir cannot be written to.", len(self._buffer)
            )

    def _append_orphaned_transfers(self) -> None:
        for content in claim_orphaned_markers(self._data_directory):
            try:
                self.append(decode_marker(content))
            except ValueError:
                self._count_lost("its transfer marker is corrupt.")

    def _record_entry(self, entry: bytes) -> None:
        try:
            refused = _REFUSED_OBJECT.validate_json(entry)
        except ValueError:
            self._count_lost("its journal entry is corrupt.")
            return
        try:
            record_refusal(self._database, self._data_directory, refused, self._settings)
        except _OUTAGE_ERRORS:
            raise
        except Exception as error:  # its header may be the cause, in which case retries would block every report
            logger.error("The header of a refused object cannot be recorded: %s", format_exception_location(error))
            record_refusal_by_uids(self._database, self._data_directory, refused)

    def _count_lost(self, cause: str) -> None:
        logger.error("The record of a refused object is lost: %s", cause)
        with self._buffer_lock:
            self._lost_count += 1

    def _audit_lost_count(self) -> None:
        if lost_count := self._lost_count:
            reason = f"The records of {lost_count} refused objects are lost. Their studies may lack an image."
            with self._database.write() as session:
                audit.record(session, Event.RECEIVED, Outcome.FAILURE, reason=reason)
            with self._buffer_lock:
                self._lost_count -= lost_count
