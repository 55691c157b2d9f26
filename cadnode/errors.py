"""Exception classes, and formatting of exceptions for users and logs."""

import traceback
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class CadnodeError(Exception):
    """An error that the user can correct. Commands print each argument as a line, without a traceback."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class PortInUseError(CadnodeError):
    """Another program listens on a port that the node needs."""


class UnreadableImageError(Exception):
    """An image cannot be read. The message is stored as its `reason`, and must contain no patient data."""


class UnsupportedImageError(UnreadableImageError):
    """A valid object that the reader does not support. Its status becomes `skipped`."""


class CorruptFileError(UnreadableImageError):
    """An object cannot be parsed or decoded. Its status becomes `failed`."""


class NotDicomError(CorruptFileError):
    """A file has neither a DICOM preamble nor a leading DICOM element."""


def format_validation_error(error: "ValidationError") -> str:
    """Returns the path and the message of each invalid field in `error`, as one sentence."""
    messages = []
    for detail in error.errors():
        field = ".".join(str(part + 1 if isinstance(part, int) else part) for part in detail["loc"])
        is_unknown = detail["type"] == "extra_forbidden"
        message = "no such setting" if is_unknown else detail["msg"].removeprefix("Value error, ")
        messages.append(f"{field}: {message}" if field else message)
    return "; ".join(messages) + "."


def format_exception_location(error: BaseException) -> str:
    """Returns the type and the last three frames of `error`. Omits its message, which may quote patient data."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    locations = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return f"{type(error).__name__}{cause} at {locations}"
