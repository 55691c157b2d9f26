"""Distinguishes I/O errors from corrupt files. Only a corrupt file is a permanent failure of the object."""

import errno

from cadnode.errors import CorruptFileError


def describe_io_error(error: OSError) -> str:
    """Returns the reason that a file is not read, without its path."""
    return f"It cannot be opened: {error.strerror}."


def raise_if_io_error(error: BaseException) -> None:
    """Raises the operating system's error behind a parser's `error`, or CorruptFileError if that is a missing file.

    pydicom wraps such errors, and raises OSError without an errno for corrupt data. EINVAL is from a corrupt offset.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, FileNotFoundError):
            raise CorruptFileError(describe_io_error(cause)) from None
        if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
            raise cause from None
        cause = cause.__context__
