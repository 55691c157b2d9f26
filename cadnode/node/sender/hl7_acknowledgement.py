"""Parses an HL7 v2 acknowledgement (HL7 v2.5.1 2.9). Its free text is dropped, since it may name the patient."""

import re
from collections import defaultdict
from typing import NamedTuple

from cadnode.node.sender.hl7_message import parse_message

_NOT_ERRORS = ("W", "I")  # the severities warning and information, in ERR-4


class Acknowledgement(NamedTuple):
    """The codes of an acknowledgement."""

    code: str  # MSA-1
    control_id: str  # MSA-2
    error_conditions: list[str]  # of HL7 table 0357


def parse_acknowledgement(content: bytes) -> Acknowledgement | None:
    """Returns the acknowledgement in `content`, or None if it has no MSH or no MSA segment."""
    _, start, rest = content.partition(b"MSH")  # after any byte order mark or batch header
    message = parse_message(start + rest)
    if message is None:
        return None
    segments = [defaultdict(str, enumerate(str(field).strip() for field in segment)) for segment in message]
    msa = next((fields for fields in segments if fields[0] == "MSA"), None)
    if msa is None:
        return None
    _, _, repetition_separator, component_separator, _ = message.separators
    conditions = [msa[6]]
    for fields in segments:
        if fields[0] == "ERR" and fields[4] not in _NOT_ERRORS:
            conditions.append(fields[3])
            for repetition in fields[1].split(repetition_separator):  # before v2.5, component 4 of ERR-1 has the code
                conditions += repetition.split(component_separator)[3:4]
    codes = {match[0] for text in conditions if (match := re.match(r"[0-9]{1,3}\b", text))}
    return Acknowledgement(msa[1].upper(), msa[2], sorted(codes))
