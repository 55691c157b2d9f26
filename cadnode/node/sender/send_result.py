"""The result of sending an object to a destination, in any protocol."""

from typing import NamedTuple

from cadnode.store.tables.deliveries import REFUSALS, DeliveryErrorCode


class SendResult(NamedTuple):
    """The outcome of sending one object."""

    status: str | None = None  # the peer's own code, if it gave one
    error_message: str | None = None  # None if the peer has stored the object
    error_code: DeliveryErrorCode | None = None
    may_be_stored: bool = False  # despite error_message, so that a withdrawal is necessary

    @property
    def is_refusal(self) -> bool:
        """Whether the failure is permanent, and so counts towards the retry limit."""
        return self.error_code in REFUSALS


CLASS_REFUSED = SendResult(
    error_message="The destination does not accept this SOP class. Take it out of its objects.",
    error_code=DeliveryErrorCode.SOP_CLASS_REFUSED,
)
FILE_MISSING = SendResult(
    error_message="Its file was deleted. Reprocess the study to rebuild it.", error_code=DeliveryErrorCode.STUDY_REFUSED
)
WRONG_FILE = SendResult(
    error_message="Its file is corrupt, or has another UID than the one that was recorded. "
    "Delete the revision's directory under results, and reprocess the study to rebuild it.",
    error_code=DeliveryErrorCode.STUDY_REFUSED,
)


class PeerUnavailableError(Exception):
    """A peer is temporarily unavailable. The message gives the cause."""

    def to_send_result(self) -> SendResult:
        """Returns the result of an object that could not be sent because of this error."""
        return SendResult(error_message=str(self), error_code=DeliveryErrorCode.OUTAGE)
