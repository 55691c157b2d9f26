"""Encodes PDUs by hand, for callers that deviate from the standard in ways that no DICOM library allows."""

import json
import socket
import struct
from contextlib import contextmanager

from pydicom.uid import DigitalMammographyXRayImageStorageForPresentation, ExplicitVRLittleEndian
from pynetdicom.dsutils import encode
from sqlalchemy import select

from cadnode.node.pynetdicom_patches import receive_bytes
from cadnode.node.receiver.scp import Receiver
from cadnode.store import audit
from cadnode.store.tables.audit import AuditEvent
from tests.support.database import create_sqlite_database
from tests.support.in_process_node import InProcessNode
from tests.support.peers import wait_until

MAMMOGRAM = DigitalMammographyXRayImageStorageForPresentation.encode()
EXPLICIT = ExplicitVRLittleEndian.encode()
ASSOCIATE_AC, ASSOCIATE_RJ, P_DATA_TF, RELEASE_RQ, ABORT = 2, 3, 4, 5, 7
DATA, LAST_DATA, LAST_COMMAND = 0, 2, 3  # message control headers


def encode_pdu(pdu_type, body=bytes(4)):
    return struct.pack(">BxI", pdu_type, len(body)) + body


def encode_item(item_type, value):
    return struct.pack(">BxH", item_type, len(value)) + value


def encode_context(abstract_syntax=MAMMOGRAM, transfer_syntaxes=(EXPLICIT,), context_id=1, extra=b""):
    syntaxes = encode_item(0x30, abstract_syntax) + b"".join(encode_item(0x40, uid) for uid in transfer_syntaxes)
    return encode_item(0x20, bytes([context_id, 0, 0, 0]) + syntaxes + extra)


def encode_role(sop_class, scu_role, scp_role):
    return encode_item(0x54, struct.pack(">H", len(sop_class)) + sop_class + bytes([scu_role, scp_role]))


def encode_user_information(*extra, maximum_length=16384, class_uid=b"2.25.1"):
    required = encode_item(0x51, struct.pack(">I", maximum_length)) + encode_item(0x52, class_uid)
    return encode_item(0x50, required + b"".join(extra))


APPLICATION_CONTEXT = encode_item(0x10, b"1.2.840.10008.3.1.1.1")
MAMMOGRAM_CONTEXT = encode_context()
USER_INFORMATION = encode_user_information()


def encode_request(
    called=b"CADNODE         ",
    calling=b"MAMMO1          ",
    version=1,
    application_context=APPLICATION_CONTEXT,
    contexts=MAMMOGRAM_CONTEXT,
    user_information=USER_INFORMATION,
):
    fixed_fields = struct.pack(">H2x16s16s32x", version, called, calling)  # short titles are padded with NUL
    return encode_pdu(1, fixed_fields + application_context + contexts + user_information)


def encode_pdv(control_header, fragment, context_id=1):
    return struct.pack(">IBB", len(fragment) + 2, context_id, control_header) + fragment


def encode_command(dataset, overrides=None):
    """Returns a C-STORE-RQ. `overrides` has the bytes of elements of group 0000 by number, or None to omit one."""
    elements = {
        0x0002: dataset.SOPClassUID.encode(),
        0x0100: b"\1\0",
        0x0110: b"\1\0",
        0x0700: b"\0\0",
        0x0800: b"\0\0",
        0x1000: dataset.SOPInstanceUID.encode(),
    } | (overrides or {})
    padded = {number: value + bytes(len(value) % 2) for number, value in elements.items() if value is not None}
    return b"".join(struct.pack("<HHI", 0, number, len(value)) + value for number, value in sorted(padded.items()))


def encode_data_set(dataset):
    return encode(dataset, is_implicit_vr=False, is_little_endian=True)


def encode_store(dataset, overrides=None, context_id=1):
    """Returns one P-DATA-TF with both the command and the data set."""
    command = encode_pdv(LAST_COMMAND, encode_command(dataset, overrides), context_id)
    return encode_pdu(P_DATA_TF, command + encode_pdv(LAST_DATA, encode_data_set(dataset), context_id))


def read_pdu(connection):
    """Returns the type and the body."""
    pdu_type, length = struct.unpack(">BxI", receive_bytes(connection, 6))
    return pdu_type, receive_bytes(connection, length)


def read_status(connection):
    pdu_type, body = read_pdu(connection)
    assert pdu_type == P_DATA_TF
    status_header = struct.pack("<HHI", 0, 0x0900, 2)
    return struct.unpack_from("<H", body, body.index(status_header) + len(status_header))[0]


class ListeningNode(InProcessNode):
    """An in-process node on SQLite, whose receiver listens on `port`."""

    def __init__(self, directory, receiver=None, **settings):
        super().__init__(
            create_sqlite_database(directory), directory, receiver={"port": 0} | (receiver or {}), **settings
        )
        self.receiver = Receiver(
            self.settings.receiver, self.database, self.data_directory, destinations=self.settings.destinations
        )
        self.port = self.receiver.start()
        self.skip_events()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.receiver.stop()
        self.database.engine.dispose()

    def connect(self, first_bytes=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(first_bytes)
        return connection

    @contextmanager
    def associate(self, is_released=False, **request_fields):
        with self.connect(encode_request(**request_fields)) as connection:
            assert read_pdu(connection)[0] == ASSOCIATE_AC
            yield connection
            if is_released:
                connection.sendall(encode_pdu(RELEASE_RQ))
                read_pdu(connection)

    def wait_until_idle(self):
        """Waits until every connection has ended and is recorded."""

        def is_idle():
            is_handshaking = self.receiver._server._handshaking_sockets
            self.receiver.poll_traffic()
            return not (is_handshaking or self.receiver._states)

        with self.connect(b"") as connection:  # earlier connections have been accepted once the node closes this one
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
        wait_until(is_idle)
        self.receiver.record_refusals()

    def skip_events(self):
        """Makes `list_events` ignore the events so far."""
        with self.database.read() as session:
            self._last_skipped_id = audit.get_checkpoint(session).id

    def list_events(self, **filters):
        """Returns each event's type, AE title and detail as one dictionary."""
        query = select(AuditEvent).filter_by(**filters).where(AuditEvent.id > self._last_skipped_id)
        with self.database.read() as session:
            events = session.scalars(query.order_by(AuditEvent.id)).all()
        return [{"event": event.event, "ae_title": event.ae_title} | json.loads(event.detail) for event in events]

    def list_failure_events(self):
        self.wait_until_idle()
        return self.list_events(outcome="failure")
