"""The UIDs of a C-STORE request, and the repair of a command set that pynetdicom would not process."""

from typing import NamedTuple

from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage

from cadnode.intake.attributes import get_single_string
from cadnode.node.receiver.association_request import normalize_ae_title
from cadnode.node.receiver.negotiation import STORAGE_CLASSES

_C_STORE_REQUEST = 0x0001
_PLACEHOLDER_UID = "0"  # an object is identified by the UIDs in its data set


class StoreRequest(NamedTuple):
    """The values for an object's file meta information."""

    sop_class_uid: UID
    sop_instance_uid: UID
    transfer_syntax: UID


def repair_store_request(association: Association, message: DIMSEMessage) -> StoreRequest | None:
    """Repairs the command set of `message`, and returns its UIDs. None unless it is a complete C-STORE request."""
    command = message.command_set
    if command.get("CommandField") != _C_STORE_REQUEST:
        return None
    contexts = association.accepted_contexts + association.rejected_contexts
    context = next((context for context in contexts if context.context_id == message.context_id), None)
    sop_class_uid = UID(get_single_string(command, "AffectedSOPClassUID") or _PLACEHOLDER_UID)
    if sop_class_uid not in STORAGE_CLASSES and context and context.abstract_syntax in STORAGE_CLASSES:
        sop_class_uid = context.abstract_syntax
    sop_instance_uid = UID(get_single_string(command, "AffectedSOPInstanceUID") or _PLACEHOLDER_UID)
    command.AffectedSOPClassUID = sop_class_uid
    command.AffectedSOPInstanceUID = sop_instance_uid
    command.MessageID = command.get("MessageID") or 0
    command.pop("Priority", None)
    if originator := command.get("MoveOriginatorApplicationEntityTitle"):
        command.MoveOriginatorApplicationEntityTitle = normalize_ae_title(str(originator))
    transfer_syntax = context.transfer_syntax[0] if context else ImplicitVRLittleEndian
    return StoreRequest(sop_class_uid, sop_instance_uid, transfer_syntax)
