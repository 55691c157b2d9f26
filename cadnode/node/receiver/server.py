"""The receiver's listening socket. It passes a connection to pynetdicom once the association request has arrived."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from types import SimpleNamespace
from typing import Any, cast

from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from cadnode.node.receiver.association_log import AssociationLog
from cadnode.node.receiver.association_request import REQUEST_PDU_TYPE, InvalidRequestError, read_request

_REQUEST_RECEIVED = "Evt6"  # PS3.8 9.2

# pynetdicom raises on an even presentation context ID. The standard forbids it, but it is unambiguous.
PresentationContext.context_id = property(  # type: ignore[assignment, method-assign]
    lambda context: context._context_id, lambda context, context_id: setattr(context, "_context_id", context_id)
)


class _SharedContexts(list):
    """pynetdicom copies the supported contexts for each association, though it only reads them."""

    def __deepcopy__(self, _: object) -> list:
        return self


class _DecodedRequestHandler(RequestHandler):
    """Starts an association as though pynetdicom had read `association_request`."""

    def __init__(self, association_request: A_ASSOCIATE, *arguments: Any) -> None:
        self._association_request = association_request
        super().__init__(*arguments)

    def _create_association(self) -> Association:
        association = super()._create_association()
        pdu: Any = SimpleNamespace(protocol_version=1, to_primitive=lambda: self._association_request)
        association.dul._recv_pdu.put(pdu)
        association.dul.event_queue.put(_REQUEST_RECEIVED)
        return association


class Server(ThreadedAssociationServer):
    """Rejects disallowed addresses before reading, and runs each handshake in its connection's thread."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        *arguments: Any,
        tls: ssl.SSLContext | None,
        get_rejection_reason: Callable[[str, int], str | None],
        log: AssociationLog,
        **options: Any,
    ) -> None:
        self._tls = tls
        self._get_rejection_reason = get_rejection_reason
        self._log = log
        self._handshaking_sockets: set[socket.socket] = set()
        super().__init__(*arguments, **options)
        self.contexts = _SharedContexts(self.contexts)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Returns whether a new connection is served."""
        connection_count = len(self._handshaking_sockets) + len(self.active_associations)
        if reason := self._get_rejection_reason(client_address[0], connection_count):
            self._log.record_failure(client_address[0], reason)
            return False
        self._handshaking_sockets.add(request)
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Performs the TLS handshake, if configured, reads the association request, and starts the association."""
        timeout_seconds = cast(float, self.ae.acse_timeout)
        connection = request
        try:
            request.settimeout(timeout_seconds)
            if first_byte := _peek_first_byte(request):
                connection = _start_tls(self._tls, request, first_byte) if self._tls else request
                if association_request := read_request(connection, timeout_seconds):
                    _DecodedRequestHandler(association_request, connection, client_address, self)
                    return
        except InvalidRequestError as error:
            self._log.record_failure(client_address[0], str(error), error.calling_ae_title, error.called_ae_title)
            with suppress(OSError):
                connection.sendall(error.response_pdu)
        finally:
            self._handshaking_sockets.discard(request)
        self.shutdown_request(connection)

    def stop_listening(self) -> None:
        """Closes the listening socket. Open connections continue."""
        BaseServer.shutdown(self)
        self.server_close()

    def abort_association(self, association: Association) -> None:
        """Aborts `association`, even if it is blocked in the middle of a PDU."""
        with suppress(OSError, AttributeError):  # it may end meanwhile
            self.shutdown_request(association.dul.socket.socket)  # type: ignore[union-attr, arg-type]
        association.abort()


def _peek_first_byte(connection: socket.socket) -> bytes:
    """Returns b"" if the caller sends nothing, as a health probe does."""
    try:
        return connection.recv(1, socket.MSG_PEEK)
    except OSError:
        return b""


def _start_tls(context: ssl.SSLContext, connection: socket.socket, first_byte: bytes) -> ssl.SSLSocket:
    if first_byte == REQUEST_PDU_TYPE:
        raise InvalidRequestError("The TLS handshake failed: the caller sent an unencrypted A-ASSOCIATE-RQ.")
    try:
        return context.wrap_socket(connection, server_side=True)
    except OSError as error:
        cause = getattr(error, "reason", None) or type(error).__name__
        raise InvalidRequestError(f"The TLS handshake failed: {cause}.") from None
