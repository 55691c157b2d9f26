"""Classifies every response of a destination as stored, temporary or refused. docs/responses.md gives the sources."""

from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from pydicom.uid import KeyObjectSelectionDocumentStorage

from cadnode.node.sender.send_result import CLASS_REFUSED, SendResult
from cadnode.store.tables.deliveries import DeliveryErrorCode


class CodeType(StrEnum):
    """The field of a response that holds a code."""

    DICOM = "DICOM"  # a C-STORE status, or a STOW-RS Failure Reason or Warning Reason
    HTTP = "HTTP"
    COMMITMENT = "Commitment"  # a Failure Reason in a Storage Commitment result
    MLLP = "MLLP"  # the content of a release 2 commit block
    ACKNOWLEDGEMENT = "MSA"  # HL7 table 0008
    ERROR_CONDITION = "ERR"  # HL7 table 0357


class ResponseClass(NamedTuple):
    """Codes that have one meaning."""

    code_type: CodeType
    patterns: str  # separated by spaces; x matches any character
    error_code: DeliveryErrorCode | None  # None if the destination has the object
    meaning: str = ""  # for the error message


_STORED = None
_OUTAGE = DeliveryErrorCode.OUTAGE
_DEFERRED = DeliveryErrorCode.DEFERRED
_REFUSED = DeliveryErrorCode.REFUSED
_STUDY_REFUSED = DeliveryErrorCode.STUDY_REFUSED

# The first match applies.
RESPONSE_CLASSES = (
    # A result's UID is derived from its content, so an object with that UID is the same result.
    ResponseClass(CodeType.DICOM, "0111 B00E", _STORED),
    ResponseClass(CodeType.DICOM, "B00F", _DEFERRED, "another request is still storing the object"),
    ResponseClass(CodeType.DICOM, "0000 0001 0107 0116 Bxxx", _STORED),
    ResponseClass(CodeType.DICOM, "A770", _STUDY_REFUSED, "it has this rejection note already"),
    ResponseClass(CodeType.DICOM, "A771", _STUDY_REFUSED, "the object was rejected there earlier"),
    ResponseClass(CodeType.DICOM, "A772 A773", _STUDY_REFUSED, "it lacks an object that the rejection note references"),
    ResponseClass(CodeType.DICOM, "A774", _STUDY_REFUSED, "an object that the note references is already rejected"),
    ResponseClass(CodeType.DICOM, "A775 A776", _STUDY_REFUSED, "its retention policy forbids the rejection"),
    ResponseClass(CodeType.DICOM, "A777", _STUDY_REFUSED, "the Patient ID is missing, or its issuer is not trusted"),
    ResponseClass(CodeType.DICOM, "A778 A779", _STUDY_REFUSED, "it has other patient attributes for this study"),
    ResponseClass(CodeType.DICOM, "A77A", _DEFERRED, "it is deleting the study"),
    ResponseClass(CodeType.DICOM, "A77B", _STUDY_REFUSED, "it refuses the object"),
    ResponseClass(CodeType.DICOM, "A7xx 0213", _OUTAGE, "it is short of resources"),
    ResponseClass(CodeType.DICOM, "0122", DeliveryErrorCode.SOP_CLASS_REFUSED),
    ResponseClass(CodeType.DICOM, "0110", _REFUSED, "it failed while processing the object"),
    ResponseClass(CodeType.DICOM, "0124", _REFUSED, "the node is not authorised to store there"),
    ResponseClass(CodeType.DICOM, "A9xx", _REFUSED, "it finds that the object does not match its SOP class"),
    ResponseClass(CodeType.DICOM, "Cxxx", _REFUSED, "it cannot understand the object"),
    ResponseClass(CodeType.DICOM, "xxxx", _REFUSED),
    # Without a Failure Reason, and without a reference to the object as stored.
    ResponseClass(CodeType.HTTP, "2xx", _DEFERRED, "it did not list the object as stored"),
    ResponseClass(CodeType.HTTP, "400 409 413 415 422", _REFUSED),
    ResponseClass(CodeType.HTTP, "500", _DEFERRED),
    ResponseClass(CodeType.HTTP, "401 403", _OUTAGE, "it does not accept the credentials"),
    ResponseClass(CodeType.HTTP, "xxx", _OUTAGE),
    ResponseClass(CodeType.COMMITMENT, "0213 0131", _DEFERRED, "it cannot commit just now, and will be asked again"),
    ResponseClass(CodeType.COMMITMENT, "0122", _REFUSED, "it does not commit to objects of this SOP class"),
    ResponseClass(CodeType.COMMITMENT, "xxxx", DeliveryErrorCode.LOST, "it does not have the object"),
    ResponseClass(CodeType.MLLP, "06", _STORED),
    ResponseClass(CodeType.MLLP, "15", _DEFERRED, "it could not commit the message to storage"),
    ResponseClass(CodeType.ACKNOWLEDGEMENT, "AA CA", _STORED),
    ResponseClass(CodeType.ACKNOWLEDGEMENT, "AR", _DEFERRED, "a rejection"),
    ResponseClass(CodeType.ACKNOWLEDGEMENT, "CE", _DEFERRED, "an error"),
    ResponseClass(CodeType.ACKNOWLEDGEMENT, "AE", _REFUSED, "an error"),
    ResponseClass(CodeType.ACKNOWLEDGEMENT, "CR", _REFUSED, "a rejection"),
    # These override a negative acknowledgement code. Of several in one response, the first row applies.
    ResponseClass(CodeType.ERROR_CONDITION, "1xx 200 201 202 203", _REFUSED),
    ResponseClass(CodeType.ERROR_CONDITION, "204 205", _STUDY_REFUSED),
    ResponseClass(CodeType.ERROR_CONDITION, "206 207", _DEFERRED),
)

# Responses without a code. A PeerUnavailableError is an outage.
ABORTED = SendResult(
    error_message="The association was aborted or timed out.", error_code=_DEFERRED, may_be_stored=True
)
NO_HTTP_RESPONSE = SendResult(
    error_message="No answer to the request: the connection was closed or timed out.",
    error_code=_DEFERRED,
    may_be_stored=True,
)
NO_ACKNOWLEDGEMENT = SendResult(
    error_message="The destination closed the connection or timed out without an acknowledgement.", error_code=_DEFERRED
)
NOT_AN_ACKNOWLEDGEMENT = SendResult(
    error_message="The destination's answer is no HL7 acknowledgement. Check its port.", error_code=_OUTAGE
)
OTHER_CONTROL_ID = SendResult(
    error_message="The destination acknowledged another message than the one that was sent.", error_code=_DEFERRED
)
FAILED_WITHOUT_REASON = SendResult(
    error_message="The destination did not list the object as stored, but as failed, without a Failure Reason.",
    error_code=_REFUSED,
)

_DUPLICATE_REJECTION_NOTE = 0xA770
_BEING_STORED = 0xB00F
_INCONCLUSIVE_HTTP_STATUSES = (*range(200, 300), 500, 502, 504)


def find_response_class(code_type: CodeType, *codes: str) -> ResponseClass | None:
    """Returns the first of RESPONSE_CLASSES that matches any of `codes`."""
    for response_class in RESPONSE_CLASSES:
        patterns = response_class.patterns.replace("x", "?").split() if response_class.code_type is code_type else ()
        if any(fnmatchcase(code, pattern) for code in codes for pattern in patterns):
            return response_class
    return None


def classify_storage_status(status: int, sop_class: str) -> SendResult:
    """Returns the result of a C-STORE `status`, or of a STOW-RS reason, for an object of `sop_class`."""
    if status == _DUPLICATE_REJECTION_NOTE and sop_class == KeyObjectSelectionDocumentStorage:
        return SendResult(f"{status:04X}")
    return _classify_code(CodeType.DICOM, f"{status:04X}", "status")._replace(may_be_stored=status == _BEING_STORED)


def classify_http_status(status: int) -> SendResult:
    """Returns the result of a STOW-RS response that has no Failure Reason, and does not list the object as stored."""
    result = _classify_code(CodeType.HTTP, f"{status:03}", "HTTP")
    return result._replace(status=f"HTTP {status}", may_be_stored=status in _INCONCLUSIVE_HTTP_STATUSES)


def classify_commitment_failure(reason: int) -> SendResult:
    """Returns the result of the Failure Reason `reason` in a Storage Commitment result."""
    return _classify_code(CodeType.COMMITMENT, f"{reason:04X}", "the Storage Commitment failure reason")


def classify_commit_block(content: bytes) -> SendResult:
    """Returns the result of an MLLP release 2 commit block with the one-byte `content`."""
    return _classify_code(CodeType.MLLP, content.hex(), "the commit block")._replace(status=f"MLLP {content.hex()}")


def classify_acknowledgement(code: str, error_conditions: Sequence[str]) -> SendResult:
    """Returns the result of an HL7 acknowledgement with `code` in MSA-1, and the codes `error_conditions`."""
    response_class = find_response_class(CodeType.ACKNOWLEDGEMENT, code)
    if response_class is None:
        return NOT_AN_ACKNOWLEDGEMENT
    if response_class.error_code is _STORED:
        return SendResult(code)
    error_code = (find_response_class(CodeType.ERROR_CONDITION, *error_conditions) or response_class).error_code
    details = ", error code ".join([code, *error_conditions])
    error_message = f"The destination answered with {response_class.meaning} ({details}). Its own log says why."
    return SendResult(code, error_message, error_code)


def _classify_code(code_type: CodeType, code: str, label: str) -> SendResult:
    response_class = find_response_class(code_type, code)
    assert response_class, f"RESPONSE_CLASSES has no row for {code_type} {code}"
    if response_class.error_code is _STORED:
        return SendResult(code)
    if response_class.error_code is DeliveryErrorCode.SOP_CLASS_REFUSED:
        return CLASS_REFUSED._replace(status=code)
    meaning = f": {response_class.meaning}" if response_class.meaning else ""
    return SendResult(code, f"The destination answered with {label} {code}{meaning}.", response_class.error_code)
