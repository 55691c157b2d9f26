"""Checks the table of destinations' responses against the code."""

from cadnode.node.sender.responses import RESPONSE_CLASSES, CodeType, find_response_class
from tests.docs.test_manual import read_table_rows

CLASS_NAMES = {
    None: "Stored",
    "outage": "Temporary: outage",
    "deferred": "Temporary: deferred",
    "refused": "Refused",
    "sop_class_refused": "Refused",
    "study_refused": "Refused: this study",
    "lost": "Lost",
}


def test_every_code_is_documented_with_its_class():
    documented = {
        (CodeType(code_type), code): class_name
        for code_type, codes, class_name, *_ in read_table_rows("responses", "Responses")
        for code in codes.split()
    }
    assert {key: CLASS_NAMES[find_response_class(*key).error_code] for key in documented} == documented
    assert {(row.code_type, code) for row in RESPONSE_CLASSES for code in row.patterns.split()} <= set(documented)
