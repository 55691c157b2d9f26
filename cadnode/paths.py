"""Safe directory names for untrusted identifiers."""

import hashlib
import re


def get_directory_name(uid: str) -> str:
    """Returns `uid` if it consists of digits and dots, or else its digest, to prevent path traversal."""
    if re.fullmatch(r"[0-9][0-9.]{0,127}", uid):
        return uid
    return "invalid-uid-" + hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]
