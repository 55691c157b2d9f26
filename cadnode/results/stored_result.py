"""The form in which the node stores a revision's combined result. Files are output, and are not parsed back."""

from typing import Any, Literal

from pydantic import BaseModel

from cadnode.findings.readings import StudyReading


class StoredResult(BaseModel):
    """Renaming or removing a field of StudyReading, or of a class in it, needs a new version and a conversion."""

    format_version: Literal[1]
    reading: StudyReading


def dump_result(reading: StudyReading) -> dict[str, Any]:
    """Return `reading` as JSON values."""
    return StoredResult(format_version=1, reading=reading).model_dump(mode="json")


def load_result(content: dict[str, Any]) -> StudyReading:
    """Return the reading in `content`. Raises ValueError if it is corrupt or has an unknown format version."""
    return StoredResult.model_validate(content).reading


def parse_result(text: str) -> StudyReading:
    """Return the reading in the JSON `text`, faster than `json.loads` and `load_result` together."""
    return StoredResult.model_validate_json(text).reading
