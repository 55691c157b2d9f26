"""Patches for every association. They use pynetdicom's private state, which is why its minor version is pinned.

By itself pynetdicom waits indefinitely on a stalled peer, reads a PDU of any length, and aborts on invalid
values that the node does not use.
"""

import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

from pynetdicom import _config, fsm
from pynetdicom.association import Association
from pynetdicom.pdu_items import PDU_ITEM_TYPES, UserInformationItem

_config.LOG_HANDLER_LEVEL = "none"  # otherwise pynetdicom formats a log message for every PDU
_config.VALIDATORS["UI"] = lambda uid: (True, "")  # otherwise a UID of over 64 characters aborts the association

PDU_BYTES = 1 << 20
_MAX_PDU_BYTES = 4 * PDU_BYTES  # some peers exceed the negotiated maximum
_MIN_TIMEOUT_SECONDS = 0.001  # 0 would make the socket non-blocking


class IncompleteReadError(OSError):
    """A connection ended or timed out after the bytes `received`."""

    def __init__(self, received: bytes, is_timeout: bool) -> None:
        super().__init__()
        self.received = received
        self.is_timeout = is_timeout


def _decode_valid_sub_items(item: UserInformationItem, encoded: bytes) -> list[Any]:
    """Skips the unknown and invalid sub-items of an A-ASSOCIATE-AC, such as a version name of over 16 characters."""
    sub_items = []
    with suppress(Exception):  # the last one is truncated
        for item_type, encoded_sub_item in item._generate_items(encoded):
            with suppress(Exception):
                sub_item: Any = PDU_ITEM_TYPES[item_type]()
                sub_item.decode(encoded_sub_item)
                sub_item.to_primitive()
                sub_items.append(sub_item)
    return sub_items


UserInformationItem._wrap_generate_items = _decode_valid_sub_items  # type: ignore[assignment, method-assign]


def _discard_message(upper_layer: Any) -> str:
    """Drops a response that its handler finished after a release or an abort began, and keeps the state."""
    upper_layer.to_provider_queue.get(False)
    return str(upper_layer.state_machine.current_state)


# Without these transitions, that P-DATA request (Evt9) ends the association's thread, and the release times out.
fsm.ACTIONS["DISCARD"] = ("Discard a P-DATA request", _discard_message, [])  # type: ignore[assignment]
for _state in ("Sta1", "Sta7", "Sta9", "Sta10", "Sta11", "Sta12", "Sta13"):
    fsm.TRANSITION_TABLE["Evt9", _state] = "DISCARD"


def set_socket_limits(association: Association, timeout_seconds: float) -> None:
    """Sets `timeout_seconds` on the socket of `association`, and limits PDUs to _MAX_PDU_BYTES."""
    wrapper: Any = association.dul.socket
    wrapper.socket.settimeout(timeout_seconds)
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    wrapper.recv = partial(receive_bytes, wrapper.socket)


def reserve_responses(association: Association) -> None:
    """Keeps the reactor thread of `association` from taking the response to an outstanding request.

    pynetdicom pauses that thread for each request, but the thread can miss a pause that closely follows another.
    """
    dimse: Any = association.dimse
    get_message = dimse.get_msg

    def get_unreserved_message(block: bool = False) -> Any:
        if block:  # the requesting thread
            return get_message(block)
        with dimse.msg_queue.mutex:  # no response can arrive between the check and the removal
            if dimse.msg_queue.queue and association._reactor_checkpoint.is_set():
                return dimse.msg_queue.queue.popleft()
        return None, None

    dimse.get_msg = get_unreserved_message


def receive_bytes(connection: socket.socket, byte_count: int, deadline: float | None = None) -> bytearray:
    """Reads `byte_count` bytes, before the time.monotonic() value `deadline` if given. Raises IncompleteReadError.

    It replaces AssociationSocket.recv, which accepts any `byte_count` and reads 4 kB per system call.
    """
    if byte_count > _MAX_PDU_BYTES:
        raise OSError(f"The PDU length {byte_count} exceeds {_MAX_PDU_BYTES}.")
    buffer = bytearray(byte_count)
    unfilled = memoryview(buffer)
    try:
        while unfilled:
            if deadline is not None:
                connection.settimeout(max(deadline - time.monotonic(), _MIN_TIMEOUT_SECONDS))
            received_count = connection.recv_into(unfilled)
            if not received_count:
                raise ConnectionResetError
            unfilled = unfilled[received_count:]
        if hasattr(socket, "TCP_QUICKACK"):  # otherwise a peer with Nagle's algorithm waits 40 ms per message
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
    except OSError as error:
        received = bytes(buffer[: byte_count - len(unfilled)])
        raise IncompleteReadError(received, isinstance(error, TimeoutError)) from error
    return buffer
