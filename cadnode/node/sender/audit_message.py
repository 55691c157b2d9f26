"""An event of the audit log as a DICOM audit message (PS3.15 A.5)."""

import base64
import json
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.audit import AuditEvent


class _Code(NamedTuple):
    value: str
    meaning: str
    scheme: str = "DCM"


_ACTIVITY = _Code("110100", "Application Activity")
_AUDIT_LOG_USED = _Code("110101", "Audit Log Used")
_ACCESSED = _Code("110103", "DICOM Instances Accessed")
_TRANSFERRED = _Code("110104", "DICOM Instances Transferred")
_EXPORT = _Code("110106", "Export")
_QUERY = _Code("110112", "Query")
_ALERT = _Code("110113", "Security Alert")
_AUTHENTICATION = _Code("110114", "User Authentication")

_APPLICATION = _Code("110150", "Application")
_LAUNCHER = _Code("110151", "Application Launcher")
_DESTINATION = _Code("110152", "Destination Role ID")
_SOURCE = _Code("110153", "Source Role ID")
_DESTINATION_MEDIA = _Code("110154", "Destination Media")

_UNKNOWN = "unknown"  # for an identifier that the standard requires and the node does not have
_MAX_DESCRIPTION_LENGTH = 2000  # rsyslog cuts a message at 8 kB by default, which would break its XML


class _EventMapping(NamedTuple):
    """The DICOM audit codes for one of the node's events."""

    event_id: _Code
    action: str  # to create, read, update, delete or execute
    event_type: _Code | None = None
    local_role: _Code | None = None
    peer_role: _Code | None = None


_STOPPED = _EventMapping(_ACTIVITY, "E", _Code("110121", "Application Stop"), _APPLICATION)
_MEANINGS: dict[str, _EventMapping] = {
    Event.NODE_STARTED: _EventMapping(_ACTIVITY, "E", _Code("110120", "Application Start"), _APPLICATION),
    Event.NODE_STOPPED: _STOPPED,
    Event.WORKER_DIED: _STOPPED,
    Event.ASSOCIATION: _EventMapping(_ALERT, "E", _Code("110126", "Node Authentication")),
    Event.USER_CHANGED: _EventMapping(_ALERT, "E", _Code("110137", "User security Attributes Changed")),
    Event.LOGIN: _EventMapping(_AUTHENTICATION, "E", _Code("110122", "Login")),
    Event.LOGOUT: _EventMapping(_AUTHENTICATION, "E", _Code("110123", "Logout")),
    Event.RECEIVED: _EventMapping(_TRANSFERRED, "C", local_role=_DESTINATION, peer_role=_SOURCE),
    Event.DELIVERED: _EventMapping(_TRANSFERRED, "R", local_role=_SOURCE, peer_role=_DESTINATION),
    Event.REPORTED: _EventMapping(_ACCESSED, "C"),
    Event.DELETED: _EventMapping(_ACCESSED, "D"),
    Event.SEARCHED: _EventMapping(_QUERY, "E", local_role=_DESTINATION, peer_role=_SOURCE),
    Event.EXPORTED: _EventMapping(_EXPORT, "R", local_role=_SOURCE, peer_role=_DESTINATION),
}


def build_audit_message(event: AuditEvent, ae_title: str, patient_id: str | None) -> Element:
    """Builds the message that PS3.15 A.5.3 defines for the event. It identifies a patient by ID, never by name."""
    detail = json.loads(event.detail)
    meaning = _get_event_mapping(event, detail)
    message = Element("AuditMessage")
    _add_identification(message, event, meaning)
    _add_participants(message, event, detail, meaning, ae_title)
    SubElement(message, "AuditSourceIdentification", AuditSourceID=ae_title)
    if meaning.event_id == _QUERY:
        _add_query(message, event)
    elif meaning.event_id == _AUDIT_LOG_USED:
        _add_audit_log(message, ae_title)
    elif event.study_instance_uid or meaning.event_id == _TRANSFERRED:
        _add_study(message, event)
        _add_patient(message, patient_id)
    return message


def _get_event_mapping(event: AuditEvent, detail: dict[str, Any]) -> _EventMapping:
    if detail.get("what") == "audit log":
        return _EventMapping(_AUDIT_LOG_USED, "R")
    if event.event == Event.SEARCHED and "source" in detail:  # the node asks an archive
        return _EventMapping(_QUERY, "E", local_role=_SOURCE, peer_role=_DESTINATION)
    if event.event in _MEANINGS:
        return _MEANINGS[event.event]
    if event.study_instance_uid:
        return _EventMapping(_ACCESSED, "R")
    if "refused" in detail:
        return _EventMapping(_ALERT, "E", _Code("110132", "Use of Restricted Function"))
    return _EventMapping(_ACTIVITY, "E", local_role=_APPLICATION, peer_role=_LAUNCHER)


def _add_identification(message: Element, event: AuditEvent, meaning: _EventMapping) -> None:
    identification = SubElement(
        message,
        "EventIdentification",
        EventActionCode=meaning.action,
        EventDateTime=event.time,
        EventOutcomeIndicator="4" if event.outcome == Outcome.FAILURE else "0",
    )
    _add_code(identification, "EventID", meaning.event_id)
    if meaning.event_type:
        _add_code(identification, "EventTypeCode", meaning.event_type)
    _add_code(identification, "EventTypeCode", _Code(event.event, event.event, "99CADNODE"))
    description = f"Event {event.id}, hash {event.hash}: {event.detail}"
    SubElement(identification, "EventOutcomeDescription").text = description[:_MAX_DESCRIPTION_LENGTH]


def _add_participants(
    message: Element, event: AuditEvent, detail: dict[str, Any], meaning: _EventMapping, ae_title: str
) -> None:
    was_called_by_node = "destination" in detail or "source" in detail
    is_peer_requestor = bool(event.user_name or (event.ae_title and not was_called_by_node))
    _add_participant(message, ae_title, not is_peer_requestor, meaning.local_role)

    names = (event.user_name, event.ae_title, detail.get("destination"), detail.get("source"), detail.get("address"))
    peer_name = next(filter(None, names), None)
    if peer_name or meaning.peer_role in (_SOURCE, _DESTINATION):
        peer = _add_participant(message, peer_name or _UNKNOWN, is_peer_requestor, meaning.peer_role)
        if "address" in detail:
            peer.set("NetworkAccessPointID", detail["address"])
            peer.set("NetworkAccessPointTypeCode", "2")  # an IP address
    if meaning.event_id == _EXPORT:
        media = _add_participant(message, str(detail.get("what", _UNKNOWN)), False, _DESTINATION_MEDIA)
        _add_code(SubElement(media, "MediaIdentifier"), "MediaType", _Code("110037", "URI"))


def _add_participant(message: Element, name: str, is_requestor: bool, role: _Code | None) -> Element:
    participant = SubElement(message, "ActiveParticipant", UserID=name, UserIsRequestor=str(is_requestor).lower())
    if role:
        _add_code(participant, "RoleIDCode", role)
    return participant


def _add_study(message: Element, event: AuditEvent) -> None:
    uid = event.study_instance_uid or _UNKNOWN
    study = _add_object(message, uid, _Code("110180", "Study Instance UID"), kind="2", role="3")  # a report
    SubElement(study, "ParticipantObjectName").text = uid
    if event.sop_instance_uid:
        SubElement(
            study, "ParticipantObjectDetail", type="SOPInstanceUID", value=_encode_base64(event.sop_instance_uid)
        )


def _add_patient(message: Element, patient_id: str | None) -> None:
    identifier = patient_id or _UNKNOWN
    patient = _add_object(message, identifier, _Code("2", "Patient Number", "RFC-3881"), kind="1", role="1")
    SubElement(patient, "ParticipantObjectName")


def _add_query(message: Element, event: AuditEvent) -> None:
    query = _add_object(message, f"event-{event.id}", _Code("10", "Search Criteria", "RFC-3881"), kind="2", role="3")
    SubElement(query, "ParticipantObjectQuery").text = _encode_base64(event.detail[:_MAX_DESCRIPTION_LENGTH])


def _add_audit_log(message: Element, ae_title: str) -> None:
    uri = f"urn:cadnode:{quote(ae_title)}:audit"
    log = _add_object(message, uri, _Code("12", "URI", "RFC-3881"), kind="2", role="13")  # a security resource
    SubElement(log, "ParticipantObjectName").text = "Security Audit Log"


def _add_object(message: Element, identifier: str, identifier_type: _Code, kind: str, role: str) -> Element:
    """Adds a participant object. Kind 1 is a person, and kind 2 a system object."""
    participant_object = SubElement(
        message,
        "ParticipantObjectIdentification",
        ParticipantObjectID=identifier,
        ParticipantObjectTypeCode=kind,
        ParticipantObjectTypeCodeRole=role,
    )
    _add_code(participant_object, "ParticipantObjectIDTypeCode", identifier_type)
    return participant_object


def _add_code(parent: Element, name: str, code: _Code) -> None:
    SubElement(parent, name, {"csd-code": code.value, "codeSystemName": code.scheme, "originalText": code.meaning})


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
