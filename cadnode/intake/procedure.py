"""Infers the laterality of an exam from its procedure code or description."""

import re
from collections.abc import Iterator, Sequence

from pydicom import Dataset

from cadnode.intake.attributes import get_single_string, get_values
from cadnode.intake.header import Header
from cadnode.intake.views import normalize_words

BOTH_SIDES = ("R", "L")

_CODE_SEQUENCES = ("ProcedureCodeSequence", "RequestedProcedureCodeSequence")
_DESCRIPTIONS = ("StudyDescription", "RequestedProcedureDescription", "PerformedProcedureStepDescription")
# LOINC, CPT and HCPCS codes, whose Code Meaning may be absent or in any language.
_TEXT_BY_CODE = (
    dict.fromkeys(("26176-8", "26347-5", "36627-8"), "LEFT")
    | dict.fromkeys(("26177-6", "26348-3", "37774-7"), "RIGHT")
    | dict.fromkeys(("77055", "77061", "77065", "G0206"), "UNILATERAL")
    | dict.fromkeys(("26175-0", "26346-7", "36626-0", "77056", "77062", "77066", "77067", "G0204"), "BILATERAL")
)
_SIDE_PATTERNS = {
    "R": re.compile(r"\b(RIGHT|RT|RECHTS|DROITE?|DERECHA|DESTRA)\b|\bR$"),
    "L": re.compile(r"\b(LEFT|LT|LINKS|GAUCHE|IZQUIERDA|SINISTRA)\b|\bL$"),
}
_UNILATERAL = re.compile(r"\b(UNI|UNILAT\w*|EINSEITIG|MONOLATERALE)\b")
_BILATERAL = re.compile(r"\b(BIL?|BILAT\w*|BOTH|BDS|BEIDSEIT\w*)\b")
# A side in such a text belongs to the history or the symptom, as in "screening, right lumpectomy".
_INDICATION = re.compile(r"ECTOM|\b(HISTORY|HX|S P|POST|PRIOR|PAIN|LUMP|MASS|PALPABLE|DISCHARGE|CANCER|CA)\b")


def get_requested_sides(images: Sequence[Header]) -> tuple[str, ...]:
    """Returns the sides that the procedure of `images` covers. That is both, unless it states one and none differs."""
    texts = {normalize_words(text).strip() for header in images for text in _list_procedure_texts(header.dataset)}
    if any(_BILATERAL.search(text) for text in texts):
        return BOTH_SIDES
    procedures = [text for text in texts if not _INDICATION.search(text)]
    named = {side for side, pattern in _SIDE_PATTERNS.items() if any(map(pattern.search, procedures))}
    if not (named or any(map(_UNILATERAL.search, texts))):
        return BOTH_SIDES
    sides = named | {header.laterality for header in images if header.laterality}
    return tuple(sides) if len(sides) == 1 else BOTH_SIDES


def _list_procedure_texts(dataset: Dataset) -> Iterator[str]:
    for source in (dataset, *get_values(dataset, "RequestAttributesSequence")):
        yield from (get_single_string(source, keyword) for keyword in _DESCRIPTIONS)
        for keyword in _CODE_SEQUENCES:
            for code in get_values(source, keyword):
                yield _TEXT_BY_CODE.get(get_single_string(code, "CodeValue"), "")
                yield get_single_string(code, "CodeMeaning")
