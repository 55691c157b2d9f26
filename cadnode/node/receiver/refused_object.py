"""The records of objects that are not stored. Their field names are JSON keys in the data directory."""

from dataclasses import dataclass

from pydantic import ConfigDict, with_config
from pydicom.uid import UID

from cadnode.node.receiver.partial_header import extract_header


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True)
class RefusedObject:
    """A refused or interrupted object."""

    header_file: bytes  # a DICOM file with as much of the header as has arrived
    sop_instance_uid: str  # as the request names it
    reason: str
    calling_ae_title: str
    association: str
    previous_study_uid: str | None = None  # of the object before it in the association


@dataclass(frozen=True)
class TransferOrigin:
    """The C-STORE request and the caller of an object in transfer."""

    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax: str
    calling_ae_title: str
    association: str
    previous_study_uid: str | None

    @property
    def uids(self) -> tuple[UID, UID, UID]:
        """The SOP class, SOP instance and transfer syntax, for the file meta information."""
        return UID(self.sop_class_uid), UID(self.sop_instance_uid), UID(self.transfer_syntax)

    def to_refused_object(self, first_bytes: bytes, reason: str) -> RefusedObject:
        """Returns the record of this object, with the attributes in `first_bytes`."""
        return RefusedObject(
            extract_header(first_bytes, *self.uids),
            self.sop_instance_uid,
            reason,
            self.calling_ae_title,
            self.association,
            self.previous_study_uid,
        )


def describe_interruption(cause: str) -> str:
    """Returns the RefusedObject.reason for a transfer that `cause`, a sentence, has interrupted."""
    return f"Its transfer was interrupted. {cause} Send it again."
