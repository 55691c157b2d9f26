"""The Storage and Verification SCP, which also receives storage commitment results."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event as DicomEvent

from cadnode.errors import CadnodeError, format_exception_location
from cadnode.node.pynetdicom_patches import PDU_BYTES
from cadnode.node.receiver import negotiation
from cadnode.node.receiver.access_control import AccessControl
from cadnode.node.receiver.association_log import AssociationLog
from cadnode.node.receiver.incoming_association import IncomingAssociation
from cadnode.node.receiver.incoming_object import to_store_error
from cadnode.node.receiver.ingest import ReceivedObject, ingest_object
from cadnode.node.receiver.refusal_journal import RefusalJournal
from cadnode.node.receiver.server import Server
from cadnode.node.receiver.study_completion import Traffic
from cadnode.node.receiver.transfer import Transfer
from cadnode.node.sender.storage_commitment import record_commitment_result
from cadnode.settings import Destination, ReceiverSettings
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database

_SUCCESS = 0x0000
_UNRECOGNIZED_OPERATION = 0x0211
_CALLER_NOT_RECOGNISED = (1, 1, 3)  # the result, source and reason of an A-ASSOCIATE-RJ (PS3.8 9.3.4)
_SETTING_BY_REJECTION_REASON: dict[int | None, str] = {2: "max_associations", 3: "callers", 7: "ae_title"}
_DRAIN_SECONDS = 20
_NEGOTIATION_SECONDS = 30


class Receiver:
    """Serves associations, each in a thread of its own."""

    def __init__(
        self,
        settings: ReceiverSettings,
        database: Database,
        data_directory: DataDirectory,
        on_stored: Callable[[], None] = lambda: None,
        destinations: Sequence[Destination] = (),
    ) -> None:
        self._on_stored = on_stored
        self._settings = settings
        self._database = database
        self._data_directory = data_directory
        self._access_control = AccessControl(settings, destinations, database)
        self._log = AssociationLog(database)
        self._states: dict[Association, IncomingAssociation] = {}
        self._refusal_journal = RefusalJournal(database, data_directory, settings)
        self._ae = AE(settings.ae_title)
        self._ae.require_called_aet = True
        self._ae.maximum_pdu_size = PDU_BYTES
        self._ae.maximum_associations = settings.max_associations
        self._ae.network_timeout = settings.timeout_seconds
        self._ae.acse_timeout = min(_NEGOTIATION_SECONDS, settings.timeout_seconds)
        negotiation.add_supported_contexts(self._ae)

    def start(self) -> int:
        """Starts to listen, and returns the port."""
        handlers = [
            (evt.EVT_CONN_OPEN, self._on_opened),
            (evt.EVT_REQUESTED, self._on_requested),
            (evt.EVT_ACCEPTED, self._on_accepted),
            (evt.EVT_REJECTED, self._on_rejected),
            (evt.EVT_C_STORE, self._on_store),
            (evt.EVT_N_EVENT_REPORT, self._on_commitment),
            (evt.EVT_N_ACTION, lambda event: (_UNRECOGNIZED_OPERATION, None)),
        ]
        host = self._settings.host
        port = self._settings.port
        try:
            server = self._ae.make_server(
                (host, port),
                evt_handlers=handlers,  # type: ignore[arg-type]
                server_class=Server,
                tls=self._settings.create_server_context() if self._settings.certificate_file else None,
                get_rejection_reason=self._access_control.get_rejection_reason,
                log=self._log,
            )
        except (OSError, UnicodeError) as error:
            raise CadnodeError(f"Cannot listen on {host}:{port} (receiver.host and receiver.port): {error}.") from error
        self._server = cast(Server, server)
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        return int(server.server_address[1])

    def stop(self) -> None:
        """Stops listening, and aborts the associations that are still open after _DRAIN_SECONDS."""
        self._server.stop_listening()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for association in self._server.active_associations:
            association.join(max(0, deadline - time.monotonic()))
        for state in list(self._states.values()):
            state.upper_layer.set_termination("The node was stopped.", is_failure=False)
        for association in self._server.active_associations:
            self._server.abort_association(association)
        for association in list(self._states):
            self._states.pop(association).close()
        self._refusal_journal.close()
        self._log.record_summaries(is_final=True)

    def poll_traffic(self) -> Traffic:
        """Returns the transfers in progress, and releases the state of associations that have ended."""
        self._log.record_summaries()
        open_studies = set()
        incoming = []
        for association, state in list(self._states.items()):
            if state.upper_layer.has_ended:
                self._states.pop(association).close()
                continue
            study_uid = state.study_uid
            if transfer := state.get_incoming_transfer():
                incoming.append(transfer)
                study_uid = transfer.study_uid or study_uid
            if study_uid:
                open_studies.add(study_uid)
        return Traffic(sorted(open_studies), incoming)

    def record_refusals(self) -> None:
        """Stores the refused and interrupted objects. If that raises, they stay pending for the next call."""
        self._refusal_journal.flush()

    @property
    def is_full(self) -> bool:
        """Whether receiver.max_associations is reached."""
        return len(self._server.active_associations) >= self._settings.max_associations

    def _on_opened(self, event: DicomEvent) -> None:
        self._states[event.assoc] = IncomingAssociation(
            event.assoc, self._settings, self._data_directory, self._refusal_journal, self._log
        )

    def _on_requested(self, event: DicomEvent) -> None:
        peer = event.assoc.requestor
        assert peer.primitive
        peer.ae_title = peer.primitive.calling_ae_title
        if self._access_control.is_caller_allowed(peer.ae_title, peer.address):
            negotiation.restrict_commitment_context(event.assoc, self._access_control)
        else:
            event.assoc.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            self._on_rejected(event)
            event.assoc.kill()

    def _on_accepted(self, event: DicomEvent) -> None:
        peer = event.assoc.requestor
        state = self._states[event.assoc]
        rejections = negotiation.describe_rejections(event.assoc)
        if event.assoc.accepted_contexts:
            remark = None if rejections.is_failure else rejections.description
            self._log.record_acceptance(peer.address, peer.ae_title, state.id, remark)
        if rejections.is_failure:
            state.record_failure(str(rejections.description))

    def _on_rejected(self, event: DicomEvent) -> None:
        peer = event.assoc.requestor
        response = event.assoc.acceptor.primitive
        assert peer.primitive and response
        reason = f"{response.reason_str} (receiver.{_SETTING_BY_REJECTION_REASON[response.diagnostic]})."
        self._log.record_failure(peer.address, reason, peer.ae_title, peer.primitive.called_ae_title)

    def _on_commitment(self, event: DicomEvent) -> tuple[int, None]:
        state = self._states[event.assoc]
        try:
            status, reply = record_commitment_result(self._database, event)
        except Exception as error:
            state.record_failure(f"A Storage Commitment result cannot be recorded: {format_exception_location(error)}.")
            raise
        if status != _SUCCESS:
            state.record_failure("A Storage Commitment result has an unknown Transaction UID.")
        return status, reply

    def _on_store(self, event: DicomEvent) -> int:
        state = self._states[event.assoc]
        request = cast(C_STORE, event.request)
        transfer = cast(Transfer, request.DataSet)
        try:
            file, sha256 = transfer.finish()
            received = ReceivedObject(
                file,
                sha256,
                str(request.AffectedSOPInstanceUID),
                state.calling_ae_title,
                state.id,
                is_silent=self._settings.is_silent(state.calling_ae_title),
                is_moved_for_node=request.MoveOriginatorApplicationEntityTitle == self._settings.ae_title,
            )
            ingest_object(self._database, self._data_directory, received, self._settings, state.set_study_uid)
        except Exception as error:
            refusal = to_store_error(error)
            state.record_refusal(transfer, f"Refused with status {refusal.status:04X}. {refusal}")
            with suppress(Exception):  # the journal keeps the record
                self.record_refusals()
            return refusal.status
        finally:
            state.end_transfer(transfer)
        self._on_stored()
        return _SUCCESS
