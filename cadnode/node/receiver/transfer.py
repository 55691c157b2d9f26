"""An incoming DIMSE message. The data set of a C-STORE is streamed to disk, so memory use is constant."""

import time
import weakref
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

from pynetdicom.dimse_messages import DIMSEMessage

from cadnode.intake.header import read_partial_header
from cadnode.node.receiver.incoming_object import SpoolFile, StoreRejectedError, to_store_error
from cadnode.node.receiver.partial_header import MAX_HEADER_BYTES, encode_file_meta
from cadnode.node.receiver.refused_object import RefusedObject, TransferOrigin
from cadnode.node.receiver.transfer_markers import TransferMarker
from cadnode.settings import ReceiverSettings
from cadnode.store.data_directory import DataDirectory


class Transfer(BytesIO):
    """Replaces pynetdicom's buffer for the data set of `message`. `build_origin` gives None except for a C-STORE."""

    def __init__(
        self,
        message: DIMSEMessage,
        build_origin: Callable[[DIMSEMessage], TransferOrigin | None],
        data_directory: DataDirectory,
        settings: ReceiverSettings,
        has_marker: bool = True,
    ) -> None:
        super().__init__()
        self.started_at = time.time()
        self._build_origin = build_origin
        self._data_directory = data_directory
        self._message = weakref.ref(message)  # it refers to this buffer, and a cycle would keep both alive
        self._origin: TransferOrigin | None = None
        self._has_marker = has_marker
        self._marker: TransferMarker | None = None
        self._first_bytes = bytearray()
        self._file = SpoolFile(data_directory, settings)
        self._study_uid: str | None = None
        self._size_at_last_parse = 0
        self._refusal: StoreRejectedError | None = None

    def write(self, chunk: Any, /) -> int:
        """Appends the fragment `chunk`."""
        if self.origin is None:
            return super().write(chunk)
        if header_chunk := chunk[: MAX_HEADER_BYTES - len(self._first_bytes)]:
            self._first_bytes += header_chunk
            if self._has_marker:
                self._marker = self._marker or TransferMarker(self._data_directory, self.origin)
                self._marker.append(header_chunk)
        if not self._refusal:
            try:
                self._file.write(chunk if self._file.size else encode_file_meta(*self.origin.uids) + chunk)
            except Exception as error:  # the rest is discarded, since the response must follow the whole message
                self._refusal = to_store_error(error)
                self._file.discard()
        return len(chunk)

    @property
    def origin(self) -> TransferOrigin | None:
        """The request and its caller, or None unless a complete C-STORE command has arrived."""
        if self._origin is None and (message := self._message()):
            self._origin = self._build_origin(message)
        return self._origin

    @property
    def study_uid(self) -> str | None:
        """The Study Instance UID, or None until it has been received."""
        if self._study_uid is None and self._file.path and self._file.size > self._size_at_last_parse:
            self._size_at_last_parse = self._file.size
            self._study_uid = read_partial_header(self._file.path).study_instance_uid or None
        return self._study_uid

    def to_refused_object(self, reason: str) -> RefusedObject:
        """Returns the record of this C-STORE, with the attributes that have arrived."""
        assert self.origin
        return self.origin.to_refused_object(bytes(self._first_bytes), reason)

    def finish(self) -> tuple[Path, str]:
        """Returns the temporary file and its SHA-256. Raises StoreRejectedError."""
        if self._refusal:
            raise self._refusal
        return self._file.finish()

    def delete_files(self) -> None:
        """Deletes the marker, and the temporary file unless it was committed."""
        if self._marker:
            self._marker.delete()
        self._file.discard()
