"""Forwards the audit log over syslog with TLS (PS3.15 A.6, RFC 5425)."""

import os
import socket
import ssl
from contextlib import suppress
from xml.etree.ElementTree import tostring

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.node.sender.audit_message import build_audit_message
from cadnode.options import NodeRole
from cadnode.settings import Settings, SyslogSettings
from cadnode.store.audit import Outcome
from cadnode.store.database import Database
from cadnode.store.heartbeat import list_live_processes
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.processes import Variable
from cadnode.store.tables.studies import Instance, Study
from cadnode.version import PRODUCT

_CURSOR = "forwarded_event"
_BATCH_SIZE = 2000
_TIMEOUT_SECONDS = 30
_REFUSAL_SECONDS = 1  # for a refusal to cross the network
_SECURITY_WARNING = 84  # facility 10, severity 4
_SECURITY_NOTICE = 85
_XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'  # without a line break, which rsyslog would store as #012


def forward_events(settings: Settings, database: Database, process_id: str) -> bool:
    """Sends a batch of new events if this process is the first sender, and returns whether more may be left.

    An event may be sent twice, but is not skipped.
    """
    assert settings.syslog
    with database.read() as session:
        senders = [
            process.id
            for process in list_live_processes(session, settings.database)
            if NodeRole.SENDER in process.roles
        ]
        if senders[:1] != [process_id]:
            return False
        cursor = session.get(Variable, _CURSOR)
        unsent = select(AuditEvent).where(AuditEvent.id > (int(cursor.value) if cursor else 0))
        events = session.scalars(unsent.order_by(AuditEvent.id).limit(_BATCH_SIZE)).all()
        if not events:
            return False
        frames = [_build_frame(event, settings.receiver.ae_title, _find_patient_id(session, event)) for event in events]
    _send_frames(settings.syslog, b"".join(frames))
    with database.write() as session:
        session.merge(Variable(name=_CURSOR, value=str(events[-1].id)))
    return len(events) == _BATCH_SIZE


def _find_patient_id(session: Session, event: AuditEvent) -> str | None:
    """Returns the Patient ID in the latest copy of the event's object, or else that of its study."""
    if event.study_instance_uid is None:
        return None
    study_filter = Study.uid == event.study_instance_uid
    copies = (
        select(Instance.patient_id).filter_by(sop_instance_uid=event.sop_instance_uid).join(Study).where(study_filter)
    )
    instance_patient_id = session.scalar(copies.order_by(Instance.id.desc())) if event.sop_instance_uid else None
    return instance_patient_id or session.scalar(select(Study.patient_id).where(study_filter))


def _build_frame(event: AuditEvent, ae_title: str, patient_id: str | None) -> bytes:
    priority = _SECURITY_WARNING if event.outcome == Outcome.FAILURE else _SECURITY_NOTICE
    header = f"<{priority}>1 {event.time} {socket.gethostname()} {PRODUCT} - DICOM+RFC3881 - \ufeff"
    xml = tostring(build_audit_message(event, ae_title, patient_id), "unicode")
    message = f"{header}{_XML_DECLARATION}{xml}".encode()
    return b"%d %b" % (len(message), message)


def _send_frames(server: SyslogSettings, frames: bytes) -> None:
    """Sends `frames`, or raises CadnodeError. Syslog has no acknowledgement, so only a clean close shows success."""
    try:
        with (
            socket.create_connection((server.host, server.port), _TIMEOUT_SECONDS) as tcp_socket,
            server.create_client_context().wrap_socket(tcp_socket, server_hostname=server.host) as connection,
        ):
            connection.sendall(frames)
            _require_open_connection(connection)
            _close_gracefully(connection)
    except (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError):
        error_message = "It closed the connection early. It may not accept the node's certificate."
        raise CadnodeError(f"{server.host}:{server.port}: {error_message}") from None
    except OSError as error:
        raise CadnodeError(f"{server.host}:{server.port}: {error}") from None


def _require_open_connection(connection: ssl.SSLSocket) -> None:
    """Raises an error if the server closes first, which is how rsyslog refuses a certificate after the handshake."""
    connection.settimeout(_REFUSAL_SECONDS)
    with suppress(TimeoutError):
        if not connection.recv(1):
            raise ConnectionResetError
    connection.settimeout(_TIMEOUT_SECONDS)


def _close_gracefully(connection: ssl.SSLSocket) -> None:
    """Closes, and raises an error if the server resets the connection, as it does when bytes are left unread."""
    with suppress(ssl.SSLEOFError):  # rsyslog does not answer a close_notify with its own
        connection.unwrap()
    error_number = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    if error_number:
        raise OSError(error_number, os.strerror(error_number))
