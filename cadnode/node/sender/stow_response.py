"""Parses and classifies a STOW-RS response (PS3.18 I.1), in DICOM JSON or XML.

pydicom's parser rejects a whole response for one missing VR, and reads no XML.
"""

import json
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from xml.etree import ElementTree

from cadnode.node.sender.responses import FAILED_WITHOUT_REASON, classify_http_status, classify_storage_status
from cadnode.node.sender.send_result import SendResult

_SOP_INSTANCE_UID = "00080018"
_REFERENCED_SOP_INSTANCE_UID = "00081155"
_WARNING_REASON = "00081196"
_FAILURE_REASON = "00081197"
_FAILURE_SEQUENCES = ("00081198", "0008119A")  # Failed SOP Sequence, Other Failures Sequence
_PROCESSING_FAILURE = 0x0110
_ALREADY_STORED_REASONS = (0x0111, 0xA770, 0xB00E)

_Item = dict[str, list[Any]]  # the values of each attribute, by its tag


def classify_response(http_status: int, body: bytes, sop_class: str, sop_instance_uid: str) -> SendResult:
    """Returns the result of a request that held one object. A Failure Reason takes precedence over `http_status`."""
    stored_items, failed_items = [], []
    for item, is_failure in _walk_items(_parse_body(body)):
        uids = _get_strings(item, _REFERENCED_SOP_INSTANCE_UID) or _get_strings(item, _SOP_INSTANCE_UID)
        if is_failure or item.get(_FAILURE_REASON):
            if not uids or sop_instance_uid in uids:
                failed_items.append(item)
        elif sop_instance_uid in uids:
            stored_items.append(item)

    http_result = classify_http_status(http_status)
    if reasons := [reason for item in failed_items for reason in _get_codes(item, _FAILURE_REASON)]:
        if set(reasons) == {_PROCESSING_FAILURE} and http_status >= HTTPStatus.TOO_MANY_REQUESTS:
            return http_result  # which is more specific
        results = [_classify_failure_reason(reason, sop_class) for reason in reasons]
        return next((result for result in results if result.error_message), results[0])
    if http_status >= HTTPStatus.MULTIPLE_CHOICES:
        return http_result
    if failed_items and (not stored_items or any(any(item.values()) for item in failed_items)):
        return FAILED_WITHOUT_REASON._replace(status=http_result.status)
    if not stored_items:  # Orthanc returns 200 when its storage is full, and so does a login page
        return http_result
    warnings = [classify_storage_status(code, sop_class) for code in _get_codes(stored_items[0], _WARNING_REASON)]
    temporary_failures = (warning for warning in warnings if warning.error_message and not warning.is_refusal)
    return next(temporary_failures, SendResult(http_result.status))


def is_ambiguous(http_status: int, result: SendResult) -> bool:
    """Returns whether `result` is a failure without a specific reason in a 2xx or 409, as for a duplicate."""
    is_generic = result.status in (classify_http_status(http_status).status, f"{_PROCESSING_FAILURE:04X}")
    is_success_or_conflict = http_status < HTTPStatus.MULTIPLE_CHOICES or http_status == HTTPStatus.CONFLICT
    return bool(result.error_message) and is_generic and is_success_or_conflict


def lists_instance(body: bytes, sop_instance_uid: str) -> bool:
    """Returns whether the QIDO-RS response `body` has a match with `sop_instance_uid`."""
    return any(sop_instance_uid in _get_strings(match, _SOP_INSTANCE_UID) for match in _parse_body(body))


def _classify_failure_reason(reason: int, sop_class: str) -> SendResult:
    result = classify_storage_status(reason, sop_class)
    if result.error_message or reason in _ALREADY_STORED_REASONS:
        return result
    # As a C-STORE status it would be a success or a warning, but here the service lists the object as failed.
    error_message = f"The destination listed the object as failed, with Failure Reason {result.status}."
    return FAILED_WITHOUT_REASON._replace(status=result.status, error_message=error_message)


def _parse_body(body: bytes) -> list[_Item]:
    """Returns the data sets in `body`, or [] if it is neither DICOM JSON nor XML."""
    try:
        if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            return [_convert_xml(ElementTree.fromstring(body.lstrip()))]
        content = json.loads(body.decode("utf-8-sig", errors="replace"))
        return [_convert_json(value) for value in _to_list(content) if isinstance(value, dict)]
    except (ValueError, LookupError, RecursionError, ElementTree.ParseError):
        return []


def _convert_json(dataset: dict[str, Any]) -> _Item:
    return {
        tag.upper(): [
            _convert_json(value) if isinstance(value, dict) else value for value in _to_list(attribute.get("Value"))
        ]
        for tag, attribute in dataset.items()
        if isinstance(attribute, dict)
    }


def _to_list(value: Any) -> list[Any]:
    return [element for element in (value if isinstance(value, list) else [value]) if element not in (None, "")]


def _convert_xml(dataset: ElementTree.Element) -> _Item:
    """Converts an element of the Native DICOM Model (PS3.19 A.1), in any namespace."""
    return {
        attribute.get("tag", "").upper(): [
            *map(_convert_xml, attribute.iterfind("{*}Item")),
            *(value.text for value in attribute.iterfind("{*}Value") if value.text),
        ]
        for attribute in dataset.iterfind("{*}DicomAttribute")
    }


def _walk_items(values: list[Any], is_failure: bool = False) -> Iterator[tuple[_Item, bool]]:
    """Yields each item in `values` and in their sequences, and whether it is within one of _FAILURE_SEQUENCES."""
    for item in values:
        if isinstance(item, dict):
            yield item, is_failure
            for tag, nested_values in item.items():
                yield from _walk_items(nested_values, is_failure or tag in _FAILURE_SEQUENCES)


def _get_strings(item: _Item, tag: str) -> list[str]:
    return [str(value).strip(" \0\r\n\t") for value in item.get(tag, ()) if isinstance(value, str | int)]


def _get_codes(item: _Item, tag: str) -> list[int]:
    """Returns the US values of `tag`. Four characters with a leading zero or a letter are read as hexadecimal."""
    codes = []
    for text in _get_strings(item, tag):
        if re.fullmatch("0|[1-9][0-9]{0,4}", text) and int(text) <= 0xFFFF:
            codes.append(int(text))
        elif re.fullmatch("[0-9A-Fa-f]{4}", text):
            codes.append(int(text, 16))
    return codes
