"""Reads an A-ASSOCIATE-RQ (PS3.8 9.3.2), and tolerates the deviations that leave its meaning unambiguous."""

import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydicom.uid import UID
from pynetdicom.pdu_primitives import A_ASSOCIATE, MaximumLengthNotification, SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext

from cadnode.node.pynetdicom_patches import PDU_BYTES, IncompleteReadError, receive_bytes

REQUEST_PDU_TYPE = b"\x01"
_TLS_RECORD_TYPE = b"\x16"
_ABORT_PDU = bytes.fromhex("07 00 00000004 0000 00 00")
_UNSUPPORTED_VERSION_PDU = bytes.fromhex("03 00 00000004 00 01 02 02")  # an A-ASSOCIATE-RJ

_PDU_LENGTH = struct.Struct(">xI")  # follows the PDU type
_FIXED_FIELDS = struct.Struct(">H2x16s16s32x")  # the protocol version, and the called and calling AE titles
_ITEM_HEADER = struct.Struct(">BxH")  # type and length
_CONTEXT_HEADER_BYTES = 4
_PRESENTATION_CONTEXT = 0x20
_ABSTRACT_SYNTAX = 0x30
_TRANSFER_SYNTAX = 0x40
_USER_INFORMATION = 0x50
_MAXIMUM_LENGTH = 0x51
_ROLE_SELECTION = 0x54

_MAX_UID_LENGTH = 64
_MAX_AE_TITLE_LENGTH = 16
_MIN_PDU_BYTES = 7  # a PDV's header and one byte
_UNLIMITED = 0
_REPLACEMENT = "?"
_INVALID_CHARACTER = re.compile(r"[^ -~]|\\")


class InvalidRequestError(Exception):
    """A connection does not start with a usable A-ASSOCIATE-RQ. The message is the reason."""

    def __init__(self, reason: str, response_pdu: bytes = _ABORT_PDU) -> None:
        super().__init__(reason)
        self.response_pdu = response_pdu
        self.calling_ae_title: str | None = None
        self.called_ae_title: str | None = None


def read_request(connection: socket.socket, timeout_seconds: float) -> A_ASSOCIATE | None:
    """Returns the request, or None if the caller sends nothing, as a health probe does. Raises InvalidRequestError."""
    deadline = time.monotonic() + timeout_seconds
    try:
        pdu_type = receive_bytes(connection, 1, deadline)
    except IncompleteReadError:
        return None
    if pdu_type == _TLS_RECORD_TYPE:
        raise InvalidRequestError("The caller uses TLS, but receiver.certificate_file is not set.")
    if pdu_type != REQUEST_PDU_TYPE:
        raise InvalidRequestError("The caller sent no A-ASSOCIATE-RQ. It may use another protocol, such as HTTP.")
    try:
        [length] = _PDU_LENGTH.unpack(receive_bytes(connection, _PDU_LENGTH.size, deadline))
        if length > PDU_BYTES:
            raise InvalidRequestError(f"The A-ASSOCIATE-RQ is longer than {PDU_BYTES} bytes.")
        return decode_request(bytes(receive_bytes(connection, length, deadline)))
    except IncompleteReadError as error:
        cause = f"it timed out after {timeout_seconds:g} s" if error.is_timeout else "the connection was closed"
        raise InvalidRequestError(f"The A-ASSOCIATE-RQ is incomplete: {cause}.") from None


def decode_request(body: bytes) -> A_ASSOCIATE:
    """Decodes the bytes after the PDU length, and skips the items that the node ignores. Raises InvalidRequestError."""
    if len(body) < _FIXED_FIELDS.size:
        raise InvalidRequestError(f"The A-ASSOCIATE-RQ is shorter than its fixed fields, {_FIXED_FIELDS.size} bytes.")
    version, called_ae_title, calling_ae_title = _FIXED_FIELDS.unpack_from(body)
    request = A_ASSOCIATE()
    request.called_ae_title = normalize_ae_title(called_ae_title.decode("latin-1"))
    request.calling_ae_title = normalize_ae_title(calling_ae_title.decode("latin-1"))
    try:
        if not version & 1:  # each bit is one version
            raise InvalidRequestError(f"Protocol version {version:#06x} is not supported.", _UNSUPPORTED_VERSION_PDU)
        items = list(_split_items(body[_FIXED_FIELDS.size :]))
        request.presentation_context_definition_list = [
            _decode_context(value) for item_type, value in items if item_type == _PRESENTATION_CONTEXT
        ]
    except InvalidRequestError as error:
        error.calling_ae_title, error.called_ae_title = request.calling_ae_title, request.called_ae_title
        raise
    request.user_information = _decode_user_information(dict(items).get(_USER_INFORMATION, b""))
    return request


def normalize_ae_title(text: str) -> str:
    """Returns `text` as a valid AE title. See `_normalize_text`."""
    return _normalize_text(text, _MAX_AE_TITLE_LENGTH)


def _normalize_text(text: str, max_length: int) -> str:
    """Strips padding and all that follows a NUL terminator. _REPLACEMENT stands for an invalid character, or none."""
    unpadded = text.partition("\0")[0].strip(" \t\r\n")
    return _INVALID_CHARACTER.sub(_REPLACEMENT, unpadded[:max_length]) or _REPLACEMENT


def _decode_uid(value: bytes) -> UID:
    return UID(_normalize_text(value.decode("latin-1"), _MAX_UID_LENGTH))


def _split_items(encoded: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the type and value of each item. Raises InvalidRequestError if a context or a syntax is truncated."""
    offset = 0
    while offset + _ITEM_HEADER.size <= len(encoded):
        item_type, length = _ITEM_HEADER.unpack_from(encoded, offset)
        start = offset + _ITEM_HEADER.size
        offset = start + length
        # A truncated UID may equal another UID.
        if offset > len(encoded) and item_type in (_PRESENTATION_CONTEXT, _ABSTRACT_SYNTAX, _TRANSFER_SYNTAX):
            raise InvalidRequestError(
                f"The A-ASSOCIATE-RQ cannot be decoded: an item of type {item_type:02X}H is shorter than its length."
            )
        yield item_type, encoded[start:offset]


def _decode_context(value: bytes) -> PresentationContext:
    """A missing or invalid syntax matches no supported one, so negotiation rejects this context alone."""
    if len(value) < _CONTEXT_HEADER_BYTES:
        raise InvalidRequestError("The A-ASSOCIATE-RQ cannot be decoded: a presentation context is empty.")
    items = list(_split_items(value[_CONTEXT_HEADER_BYTES:]))
    transfer_syntaxes = [syntax for item_type, syntax in items if item_type == _TRANSFER_SYNTAX]
    context = PresentationContext()
    context.context_id = value[0]
    context.abstract_syntax = _decode_uid(dict(items).get(_ABSTRACT_SYNTAX, b""))
    context.transfer_syntax = [_decode_uid(syntax) for syntax in transfer_syntaxes or [b""]]
    return context


def _decode_user_information(encoded: bytes) -> list[Any]:
    """Returns the maximum PDU length and the role selections, as far as `encoded` can be decoded."""
    maximum_length = MaximumLengthNotification()
    maximum_length.maximum_length_received = _UNLIMITED
    roles = []
    with suppress(InvalidRequestError):
        for item_type, value in _split_items(encoded):
            if item_type == _MAXIMUM_LENGTH and len(value) == 4 and int.from_bytes(value) >= _MIN_PDU_BYTES:
                maximum_length.maximum_length_received = int.from_bytes(value)
            elif item_type == _ROLE_SELECTION and len(value) > 4:  # the UID's length, the UID, and two flags
                role = SCP_SCU_RoleSelectionNegotiation()
                role.sop_class_uid = _decode_uid(value[2:-2])
                role.scu_role, role.scp_role = map(bool, value[-2:])
                roles.append(role)
    return [maximum_length, *roles]
