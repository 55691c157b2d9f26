"""Streams the C-STORE sub-operations of a C-GET to disk, so memory use is constant."""

from functools import partial
from typing import cast

from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event as DicomEvent

from cadnode.node.receiver.incoming_object import to_store_error
from cadnode.node.receiver.refused_object import TransferOrigin
from cadnode.node.receiver.store_request import repair_store_request
from cadnode.node.receiver.transfer import Transfer
from cadnode.node.receiver.upper_layer import UpperLayer
from cadnode.node.retrieval.archive import ObjectSink
from cadnode.settings.sources import Source

_SUCCESS = 0x0000


class SubOperationReceiver:
    """The event handlers that pass each object of an association to `sink`."""

    def __init__(self, source: Source, sink: ObjectSink) -> None:
        self.refusal: str | None = None  # the reason for the last one
        self._source = source
        self._sink = sink
        self._transfers: list[Transfer] = []

    def on_connection(self, event: DicomEvent) -> None:
        """Handles EVT_CONN_OPEN."""
        begin_transfer = partial(self._begin_transfer, event.assoc)
        UpperLayer(event.assoc, self._source.timeout_seconds, begin_transfer, on_abandoned=Transfer.delete_files)

    def on_store(self, event: DicomEvent) -> int:
        """Handles EVT_C_STORE, and returns the status."""
        request = cast(C_STORE, event.request)
        transfer = cast(Transfer, request.DataSet)
        try:
            self._sink.store_object(*transfer.finish(), str(request.AffectedSOPInstanceUID))
        except Exception as error:
            refusal = to_store_error(error)
            self.refusal = str(refusal)
            return refusal.status
        finally:
            transfer.delete_files()
            self._transfers.remove(transfer)
        return _SUCCESS

    def discard_transfers(self) -> None:
        """Deletes the files of the objects that were not stored."""
        while self._transfers:
            self._transfers.pop().delete_files()

    def _begin_transfer(self, association: Association, message: DIMSEMessage) -> Transfer:
        build_origin = partial(self._build_origin, association)
        # After a crash the retrieval requests the object again, so it must not be listed as interrupted.
        transfer = Transfer(message, build_origin, self._sink.data_directory, self._sink.settings, has_marker=False)
        self._transfers.append(transfer)
        return transfer

    def _build_origin(self, association: Association, message: DIMSEMessage) -> TransferOrigin | None:
        request = repair_store_request(association, message)
        return request and TransferOrigin(*request, self._source.ae_title, "retrieval", previous_study_uid=None)
