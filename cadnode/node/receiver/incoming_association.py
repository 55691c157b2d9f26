"""The requests in progress on one association, and the records of those that are not completed."""

import logging
import time
import uuid
from contextlib import suppress

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_ECHO_RQ, N_EVENT_REPORT_RQ, DIMSEMessage
from pynetdicom.events import Event as DicomEvent

from cadnode.node.receiver.association_log import AssociationLog
from cadnode.node.receiver.refusal_journal import RefusalJournal
from cadnode.node.receiver.refused_object import TransferOrigin, describe_interruption
from cadnode.node.receiver.store_request import repair_store_request
from cadnode.node.receiver.study_completion import IncomingTransfer
from cadnode.node.receiver.transfer import Transfer
from cadnode.node.receiver.upper_layer import CLOSED, ProtocolError, Termination, UpperLayer
from cadnode.settings import ReceiverSettings
from cadnode.store.data_directory import DataDirectory

logger = logging.getLogger(__name__)

_MAX_OUTSTANDING_REQUESTS = 8
_SLOW_TRANSFER_SECONDS = 0.5  # after which the partial header is parsed for the Study Instance UID
_UNKNOWN_TERMINATION = Termination("The association ended.", is_failure=False)


class IncomingAssociation:
    """The receiver's state for one association."""

    def __init__(
        self,
        association: Association,
        settings: ReceiverSettings,
        data_directory: DataDirectory,
        refusal_journal: RefusalJournal,
        log: AssociationLog,
    ) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.study_uid: str | None = None  # of its last object
        self.upper_layer = UpperLayer(association, settings.timeout_seconds, self._begin_transfer, self._on_abandoned)
        self._association = association
        self._settings = settings
        self._data_directory = data_directory
        self._refusal_journal = refusal_journal
        self._log = log
        self._transfers: list[Transfer] = []  # the incomplete message, and each C-STORE without a response
        self._request_count = 0
        self._response_count = 0
        association.bind(evt.EVT_DIMSE_RECV, self._on_message)
        association.bind(evt.EVT_DIMSE_SENT, self._on_response)

    @property
    def calling_ae_title(self) -> str:
        """The caller's AE title."""
        return self._association.requestor.ae_title

    def set_study_uid(self, study_uid: str) -> None:
        """Sets the study of the last object."""
        self.study_uid = study_uid

    def get_incoming_transfer(self) -> IncomingTransfer | None:
        """Returns the oldest transfer in progress, if any."""
        for transfer in self._transfers[:1]:
            is_slow = time.time() - transfer.started_at >= _SLOW_TRANSFER_SECONDS
            return IncomingTransfer(self.calling_ae_title, transfer.started_at, transfer.study_uid if is_slow else None)
        return None

    def record_failure(self, reason: str) -> None:
        """Audits a failure of this association."""
        address = self._association.requestor.address
        self._log.record_failure(address, reason, self.calling_ae_title, association_id=self.id)

    def record_refusal(self, transfer: Transfer, reason: str) -> None:
        """Logs and journals that the object of `transfer` is not stored."""
        logger.error("An object from %r: %s", self.calling_ae_title, reason)
        self._refusal_journal.append(transfer.to_refused_object(reason))

    def end_transfer(self, transfer: Transfer) -> None:
        """Deletes the temporary files of `transfer`."""
        with suppress(ValueError):  # the receiver has stopped during its C-STORE
            self._transfers.remove(transfer)
        transfer.delete_files()

    def close(self) -> None:
        """Records each interrupted object, or else the failure that ended the association, if any."""
        termination = self.upper_layer.termination or _UNKNOWN_TERMINATION
        if termination.is_failure and not self._transfers:
            self.record_failure(termination.reason)
        elif termination.reason == CLOSED and self.study_uid and not self._transfers:
            self.record_failure(f"{CLOSED} The caller had not released the association, and may have more objects.")
        for transfer in list(self._transfers):
            self._interrupt_transfer(transfer, termination.reason)

    def _interrupt_transfer(self, transfer: Transfer, cause: str) -> None:
        if transfer.origin:
            self.record_refusal(transfer, describe_interruption(cause))
        else:
            self.record_failure(f"A request was interrupted. {cause}")
        self.end_transfer(transfer)

    def _begin_transfer(self, message: DIMSEMessage) -> Transfer:
        if self._request_count - self._response_count >= _MAX_OUTSTANDING_REQUESTS:
            raise ProtocolError(f"The caller has more than {_MAX_OUTSTANDING_REQUESTS} outstanding requests.")
        transfer = Transfer(message, self._build_origin, self._data_directory, self._settings)
        self._transfers.append(transfer)
        return transfer

    def _build_origin(self, message: DIMSEMessage) -> TransferOrigin | None:
        request = repair_store_request(self._association, message)
        return request and TransferOrigin(*request, self.calling_ae_title, self.id, self.study_uid)

    def _on_abandoned(self, transfer: Transfer) -> None:
        self._interrupt_transfer(transfer, "The caller began another request.")

    def _on_message(self, event: DicomEvent) -> None:
        """Runs when a message is complete, before pynetdicom processes it."""
        message = event.message
        transfer = self._transfers[-1]
        self._request_count += 1
        if all(context.context_id != message.context_id for context in self._association.accepted_contexts):
            reason = f"The caller used presentation context {message.context_id}, which was not accepted."
            self.upper_layer.set_termination(reason, is_failure=True)  # pynetdicom aborts
        if not transfer.origin:
            self.end_transfer(transfer)
            if not isinstance(message, C_ECHO_RQ | N_EVENT_REPORT_RQ):
                name = type(message).__name__.replace("_", "-")
                self.record_failure(f"The caller sent {name}, which the node does not support.")

    def _on_response(self, _: DicomEvent) -> None:
        self._response_count += 1
