"""Reads the PDUs of an accepted association in place of pynetdicom, and records why the association ended.

pynetdicom holds each PDU and each object in memory, discards a truncated PDU, and reports no cause for an abort.
"""

import struct
from collections.abc import Callable
from io import BytesIO
from queue import Empty
from typing import Any, NamedTuple, cast

from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.fsm import TRANSITION_TABLE
from pynetdicom.pdu_primitives import P_DATA

from cadnode.errors import format_exception_location
from cadnode.node.pynetdicom_patches import PDU_BYTES, IncompleteReadError, set_socket_limits

_PDU_HEADER = struct.Struct(">BxI")  # type and length
_PDU_TYPES = range(1, 8)
_P_DATA_TF = 4
_PDV_LENGTH_BYTES = 4
_PDV_HEADER = struct.Struct(">IBB")  # length, presentation context ID and message control header
_COMMAND_BIT = 1
_LAST_FRAGMENT_BIT = 2
_MAX_COMMAND_BYTES = 1 << 16
_MAX_BUFFERED_BYTES = 4 << 20  # of a data set that stays in memory, such as a storage commitment result
_MESSAGE_WAIT_SECONDS = 0.05  # after which pynetdicom checks whether the association has ended

# States and events of PS3.8 9.2.
_ESTABLISHED = "Sta6"
_AWAITING_CLOSE = "Sta13"
_CONNECTION_CLOSED = "Evt17"
_INVALID_PDU = "Evt19"
_NO_EVENT = ""  # pynetdicom sleeps for a millisecond after a PDU that queues no event


class ProtocolError(Exception):
    """The caller has violated the protocol or a limit. The message is the reason."""


class Termination(NamedTuple):
    """Why an association ended."""

    reason: str
    is_failure: bool  # even if no request was in progress


CLOSED = "The connection was closed or reset."
_TERMINATION_BY_ACTION = {
    "AR-2": Termination("The caller released the association.", is_failure=False),
    "AA-1": Termination("The node aborted the association, since it cannot process a request.", is_failure=True),
    "AA-3": Termination("The caller aborted the association.", is_failure=False),
    "AA-4": Termination(CLOSED, is_failure=False),
    "AA-8": Termination("The caller sent an unexpected PDU or an invalid DIMSE message.", is_failure=True),
}


class UpperLayer:
    """Streams each message's data set to a buffer from `create_buffer`, which may raise ProtocolError.

    `on_abandoned` gets the buffer of a message that the caller has left incomplete to start another.
    """

    def __init__(
        self,
        association: Association,
        timeout_seconds: float,
        create_buffer: Callable[[DIMSEMessage], BytesIO],
        on_abandoned: Callable[[Any], None],
    ) -> None:
        self.termination: Termination | None = None
        self._association = association
        self._timeout_reason = f"Nothing arrived within receiver.timeout_seconds, {timeout_seconds:g}."
        self._create_buffer = create_buffer
        self._on_abandoned = on_abandoned
        self._dul = cast(Any, association.dul)
        self._dimse = cast(Any, association.dimse)
        set_socket_limits(association, timeout_seconds)
        self._receive_bytes = self._dul.socket.recv
        self._dul._read_pdu_data = self._read_pdu
        self._do_action = self._dul.state_machine.do_action
        self._dul.state_machine.do_action = self._handle_event
        self._get_message = self._dimse.get_msg
        self._dimse.get_msg = self._wait_for_message

    @property
    def has_ended(self) -> bool:
        """Whether both of the association's threads have run and exited."""
        return self._association.ident is not None and not (self._association.is_alive() or self._dul.is_alive())

    def set_termination(self, reason: str, is_failure: bool) -> None:
        """Sets `termination`, unless an earlier cause has set it."""
        self.termination = self.termination or Termination(reason, is_failure)

    def _handle_event(self, event: str) -> None:
        if event == _NO_EVENT:
            return
        action = TRANSITION_TABLE.get((event, self._dul.state_machine.current_state), "")
        if action == "AA-1" and self._dul.idle_timer_expired():
            self.set_termination(self._timeout_reason, is_failure=False)
        elif action in _TERMINATION_BY_ACTION:
            self.set_termination(*_TERMINATION_BY_ACTION[action])
        try:
            self._do_action(event)
        except Exception as error:  # such as a response that is due after an abort
            self.set_termination(f"The association failed with {format_exception_location(error)}.", is_failure=True)
            self._dul.kill_dul()

    def _wait_for_message(self, block: bool = False) -> Any:
        """Blocks during a partly received message, where pynetdicom would poll every millisecond."""
        if block or self._dimse.message is None:
            return self._get_message(block)
        try:
            return self._dimse.msg_queue.get(timeout=_MESSAGE_WAIT_SECONDS)
        except Empty:
            return None, None

    def _read_pdu(self) -> None:
        """Reads one PDU, and queues one event for the state machine."""
        header = b""
        event = _CONNECTION_CLOSED
        try:
            if self._dul.state_machine.current_state != _AWAITING_CLOSE:
                header = self._receive_bytes(_PDU_HEADER.size)
                event = self._read_pdu_body(header)
        except IncompleteReadError as error:
            reason = self._timeout_reason if error.is_timeout else CLOSED
            self.set_termination(reason, is_failure=bool(header or error.received))
        except ProtocolError as error:
            self.set_termination(str(error), is_failure=True)
            event = _INVALID_PDU
        except Exception as error:
            reason = f"A PDU or DIMSE command cannot be decoded: {format_exception_location(error)}."
            self.set_termination(reason, is_failure=True)
            event = _INVALID_PDU
        self._dul.event_queue.put(event)

    def _read_pdu_body(self, header: bytes) -> str:
        pdu_type, length = _PDU_HEADER.unpack(header)
        if pdu_type not in _PDU_TYPES:
            raise ProtocolError(f"The caller sent a PDU of the unknown type {pdu_type:02X}H.")
        if pdu_type == _P_DATA_TF and self._dul.state_machine.current_state == _ESTABLISHED:
            self._read_fragments(length)
            return _NO_EVENT
        if length > PDU_BYTES:
            raise ProtocolError(f"The caller sent a PDU of type {pdu_type:02X}H with more than {PDU_BYTES} bytes.")
        pdu, event = self._dul._decode_pdu(header + self._receive_bytes(length))
        self._dul._recv_pdu.put(pdu)
        return str(event)

    def _read_fragments(self, unread_count: int) -> None:
        """Reads the PDV items in the `unread_count` bytes of a P-DATA-TF (PS3.8 9.3.5), whatever their size."""
        while unread_count:
            if unread_count < _PDV_HEADER.size:
                raise ProtocolError("A P-DATA-TF ends within the header of a PDV item.")
            length, context_id, control_header = _PDV_HEADER.unpack(self._receive_bytes(_PDV_HEADER.size))
            item_bytes = _PDV_LENGTH_BYTES + length
            if not _PDV_HEADER.size <= item_bytes <= unread_count:
                raise ProtocolError("The length of a PDV item does not agree with that of its P-DATA-TF.")
            unread_count -= item_bytes
            self._read_fragment(context_id, control_header, item_bytes - _PDV_HEADER.size)

    def _read_fragment(self, context_id: int, control_header: int, byte_count: int) -> None:
        unfinished_header = control_header & ~_LAST_FRAGMENT_BIT
        try:
            while byte_count > PDU_BYTES:
                self._append_fragment(context_id, unfinished_header, self._receive_bytes(PDU_BYTES))
                self._dul._idle_timer.restart()
                byte_count -= PDU_BYTES
            fragment = self._receive_bytes(byte_count)
        except IncompleteReadError as error:  # the received part may identify the study
            self._append_fragment(context_id, unfinished_header, error.received)
            raise
        self._append_fragment(context_id, control_header, fragment)

    def _append_fragment(self, context_id: int, control_header: int, fragment: bytes) -> None:
        message = self._dimse.message
        if message and message.command_set and control_header & _COMMAND_BIT:
            self._on_abandoned(message.data_set)  # pynetdicom would concatenate the two data sets
            message = self._dimse.message = None
        if message is None and not fragment:
            return
        if not (control_header & _COMMAND_BIT or (message and message.command_set)):
            raise ProtocolError("The caller sent a data set without a complete DIMSE command.")
        if message is None:
            message = DIMSEMessage()
            message.data_set = self._create_buffer(message)
            self._dimse.message = message
        if message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
            raise ProtocolError(f"A DIMSE command is longer than {_MAX_COMMAND_BYTES} bytes.")
        if message.data_set.tell() > _MAX_BUFFERED_BYTES:
            raise ProtocolError(f"A data set that belongs to no C-STORE is longer than {_MAX_BUFFERED_BYTES} bytes.")
        primitive = P_DATA()
        primitive.presentation_data_value_list.append((context_id, bytes([control_header]) + fragment))
        self._dimse.receive_primitive(primitive)
