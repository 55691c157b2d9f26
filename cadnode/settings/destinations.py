"""The settings of result destinations."""

from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from cadnode.options import DEFAULT_OBJECTS, ResultKind, Viewer
from cadnode.settings.peer import Peer
from cadnode.settings.values import AeTitle, Seconds

_Hl7Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
_DICOM_KEYS = (
    "ae_title",
    "url",
    "objects",
    "viewer",
    "deflate",
    "reject_superseded",
    "storage_commitment",
    "commitment_seconds",
)
_HL7_KEYS = ("sending_facility", "receiving_application", "receiving_facility", "application_ack_seconds")


class Protocol(StrEnum):
    """The transport protocol of a destination."""

    DICOM = "dicom"  # C-STORE
    DICOMWEB = "dicomweb"  # STOW-RS
    HL7 = "hl7"  # an ORU^R01 message over MLLP


class Destination(Peer):
    """A Storage SCP, a DICOMweb service or an HL7 v2 listener."""

    protocol: Protocol = Protocol.DICOM
    objects: frozenset[ResultKind] = DEFAULT_OBJECTS
    calling_ae_titles: frozenset[AeTitle] | None = Field(None, min_length=1)
    viewer: Viewer = Viewer.STANDARD
    deflate: bool = False
    reject_superseded: bool = True
    storage_commitment: bool = False
    commitment_seconds: Seconds = 600
    sending_facility: _Hl7Name = ""
    receiving_application: _Hl7Name = ""
    receiving_facility: _Hl7Name = ""
    application_ack_seconds: Seconds = 5

    @model_validator(mode="before")
    @classmethod
    def _apply_protocol_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if values.get("protocol") == Protocol.HL7:
            return {"objects": frozenset()} | values
        if values.get("url"):
            return {"protocol": Protocol.DICOMWEB} | values
        return values

    @model_validator(mode="after")
    def _validate_protocol_options(self) -> Self:
        if self.protocol is Protocol.HL7:
            self._reject_keys(*_DICOM_KEYS, reason='not with protocol = "hl7"')
            return self
        self._reject_keys(*_HL7_KEYS, reason='only with protocol = "hl7"')
        if not self.objects:
            raise ValueError("objects: name at least one")
        if self.protocol is Protocol.DICOM:
            self._reject_keys("url", reason='not with protocol = "dicom"')
        elif not self.url:
            raise ValueError('url: required with protocol = "dicomweb"')
        else:
            self._reject_keys("storage_commitment", reason="not with a url")
        return self

    def _get_address_keys(self) -> tuple[str, ...]:
        return ("host", "port") if self.protocol is Protocol.HL7 else super()._get_address_keys()

    def accepts_callers(self, callers: set[str]) -> bool:
        """Returns whether the destination gets the results of a study that the AE titles `callers` sent."""
        return self.calling_ae_titles is None or not self.calling_ae_titles.isdisjoint(callers)
