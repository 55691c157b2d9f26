"""Sends HL7 v2 messages by the Minimal Lower Layer Protocol, release 1 or 2, and reads their acknowledgements.

hl7.client.MLLPClient has no TLS, no IPv6 and no limit on the size of a response.
"""

import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hl7.client import CR, EB, SB

from cadnode.errors import CadnodeError
from cadnode.node.sender import responses
from cadnode.node.sender.hl7_acknowledgement import parse_acknowledgement
from cadnode.node.sender.hl7_message import get_control_id
from cadnode.node.sender.send_result import PeerUnavailableError, SendResult
from cadnode.settings import Destination

_MAX_RESPONSE_BYTES = 1 << 16
_COMMIT_ACK = b"\x06"
_COMMIT_NAK = b"\x15"
_COMMIT_ACCEPT = "CA"
_PADDING = b"\r\n\0 "
_HALF_CLOSE_SECONDS = 30  # after a full wait that ended without an application acknowledgement


@dataclass
class _ListenerHistory:
    """What followed the last commit of a listener."""

    sends_application_acks: bool = False
    last_commit_status: str | None = None  # of a commit that nothing followed
    half_close_until: float = 0  # a time.monotonic() value


_histories = defaultdict[tuple[str, int], _ListenerHistory](_ListenerHistory)


@contextmanager
def connect(destination: Destination) -> Iterator[socket.socket]:
    """Yields a connection to the listener, and converts network errors to PeerUnavailableError."""
    with ExitStack() as stack:
        try:
            address = (destination.host, destination.port)
            connection = stack.enter_context(socket.create_connection(address, destination.timeout_seconds))
            if destination.tls:
                secured = destination.create_client_context().wrap_socket(connection, server_hostname=destination.host)
                connection = stack.enter_context(secured)
            yield connection
        except CadnodeError as error:
            raise PeerUnavailableError(str(error)) from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            raise PeerUnavailableError(f"No answer from {destination.host}:{destination.port}: {cause}.") from None


def send_messages(destination: Destination, files: Sequence[Path]) -> Iterator[SendResult]:
    """Sends each stored message and yields one result for each, in order.

    Each has a connection of its own, since many listeners close it after one acknowledgement.
    """
    for file in files:
        message = file.read_bytes()
        try:
            with connect(destination) as connection:
                connection.sendall(SB + message + EB + CR)
                result = _receive_result(connection, destination, get_control_id(message))
        except PeerUnavailableError as error:
            result = error.to_send_result()
        yield result


def _receive_result(connection: socket.socket, destination: Destination, control_id: str) -> SendResult:
    """Reads blocks until one is the final acknowledgement of `control_id`. Without that, the last block applies."""
    reader = _BlockReader(connection, destination.timeout_seconds)
    result = responses.NO_ACKNOWLEDGEMENT
    history = _histories[destination.host, destination.port]
    is_release_2 = is_committed = is_final = is_half_closed = False
    while block := reader.read_block():
        if block in (_COMMIT_ACK, _COMMIT_NAK):
            is_release_2 = True
            result, is_final = responses.classify_commit_block(block), block == _COMMIT_NAK
        else:
            result, is_final = _classify_block(block, control_id)
            if is_release_2:  # the listener repeats its acknowledgement until that is committed too
                with suppress(OSError):
                    connection.sendall(SB + _COMMIT_ACK + EB + CR)
        if is_final:
            break
        is_committed |= result.error_message is None
        is_ack_expected = is_committed and history.sends_application_acks
        wait_seconds = destination.timeout_seconds if is_ack_expected else destination.application_ack_seconds
        reader.set_timeout(min(wait_seconds, destination.timeout_seconds))
        if result.status == history.last_commit_status and time.monotonic() < history.half_close_until:
            is_half_closed = True
            _half_close(connection)
    if is_committed and is_final:
        _histories[destination.host, destination.port] = _ListenerHistory(sends_application_acks=True)
    elif result.error_message is None and not (is_final or is_half_closed):
        half_close_until = time.monotonic() + _HALF_CLOSE_SECONDS
        _histories[destination.host, destination.port] = _ListenerHistory(False, result.status, half_close_until)
    return result


def _half_close(connection: socket.socket) -> None:
    """Sends FIN, so that a listener closes the connection once it has processed the message, and ends the wait."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_WR)  # SSLSocket.shutdown would stop decrypting


def _classify_block(block: bytes, control_id: str) -> tuple[SendResult, bool]:
    """Returns the result that `block` states, and whether no later block can change it."""
    acknowledgement = parse_acknowledgement(block)
    if acknowledgement is None:
        return responses.NOT_AN_ACKNOWLEDGEMENT, True
    result = responses.classify_acknowledgement(acknowledgement.code, acknowledgement.error_conditions)
    # A listener that cannot parse a message does not know its control ID.
    if acknowledgement.control_id == control_id or (result.error_message and not acknowledgement.control_id):
        return result, acknowledgement.code != _COMMIT_ACCEPT
    return responses.OTHER_CONTROL_ID, False


class _BlockReader:
    """Splits a response into blocks, up to a deadline and up to _MAX_RESPONSE_BYTES in all."""

    def __init__(self, connection: socket.socket, timeout_seconds: float) -> None:
        self._connection = connection
        self._buffer = b""
        self._received_count = 0
        self.set_timeout(timeout_seconds)

    def set_timeout(self, timeout_seconds: float) -> None:
        """Sets the deadline to `timeout_seconds` from now."""
        self._deadline = time.monotonic() + timeout_seconds

    def read_block(self) -> bytes:
        """Returns the content of the next block, or b"" at the end. The last block may lack its framing."""
        while True:
            while EB not in self._buffer and (chunk := self._receive_chunk()):
                self._buffer += chunk
            block, end_marker, self._buffer = self._buffer.partition(EB)
            content = block.rpartition(SB)[2].strip(_PADDING)
            if content or not end_marker:
                return content

    def _receive_chunk(self) -> bytes:
        """Returns b"" at the end of the response. Raises OSError if the connection fails before any response."""
        remaining_seconds = self._deadline - time.monotonic()
        if remaining_seconds <= 0 or self._received_count >= _MAX_RESPONSE_BYTES:
            return b""
        self._connection.settimeout(remaining_seconds)
        try:
            chunk = self._connection.recv(4096)
        except TimeoutError:
            return b""
        except OSError:
            if self._received_count:
                return b""
            raise
        self._received_count += len(chunk)
        return chunk
