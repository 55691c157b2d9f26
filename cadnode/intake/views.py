"""Recognises mammographic views (PS3.16 CID 4014) and their modifiers (CID 4015), as codes and in text."""

import re
import unicodedata
from typing import NamedTuple

from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from cadnode.intake.attributes import get_single_string

MODIFIERS = tuple(codes.cid4015.concepts.values())

CODE_BY_VIEW = {
    "CC": codes.cid4014.CranioCaudal,
    "MLO": codes.cid4014.MedioLateralObliqueProjection,
    "ML": codes.cid4014.MedioLateralProjection,
    "LM": codes.cid4014.LateroMedial,
    "LMO": codes.cid4014.LateroMedialOblique,
    "FB": codes.cid4014.CaudoCranial,
    "SIO": codes.cid4014.SuperolateralToInferomedialOblique,
    "ISO": codes.cid4014.InferomedialToSuperolateralOblique,
    "XCCL": codes.cid4014.CranioCaudalExaggeratedLaterally,
    "XCCM": codes.cid4014.CranioCaudalExaggeratedMedially,
    "XCC": Code("399265009", "SCT", "exaggerated cranio-caudal"),  # retired from CID 4014
    "SPECIMEN": codes.cid4014.TissueSpecimenFromBreast,
}
VIEW_BY_CODE = {code: view for view, code in CODE_BY_VIEW.items()}
VIEWS = tuple(VIEW_BY_CODE)

_SNOMED_SCHEMES = ("SCT", "SRT", "SNM3", "99SDM", "SNOMED-CT", "")
_RETIRED_CODES = {"Y-X1770": CODE_BY_VIEW["XCCL"], "Y-X1771": CODE_BY_VIEW["XCCM"]}  # PS3.16 CID 4014, note
# The spellings of other editions of PS3.16, without spaces and punctuation.
_CODE_BY_OTHER_MEANING = {
    "MEDIOLATERAL": CODE_BY_VIEW["ML"],
    "CAUDOCRANIALFROMBELOW": CODE_BY_VIEW["FB"],
    "CRANIOCAUDALEXAGGERATED": CODE_BY_VIEW["XCC"],
    "EXAGGERATEDCRANIOCAUDALLATERALLY": CODE_BY_VIEW["XCCL"],
    "EXAGGERATEDCRANIOCAUDALMEDIALLY": CODE_BY_VIEW["XCCM"],
}
_COMBINING_ACCENT = re.compile(r"[\u0300-\u036f]")
_SIDES = "L|R|LT|RT|LEFT|RIGHT"
# The labels of the ACR: side, then M for magnification or S for spot, the view, and ID for implant displaced.
_LABEL = re.compile(rf"\b(?:({_SIDES}) ?)?([MS]{{0,2}}?)({'|'.join(CODE_BY_VIEW)})( ?ID)?\b")
_SIDE = re.compile(rf"\b({_SIDES})\b")
_MODIFIER_BY_LETTERS = {
    "M": codes.cid4015.Magnification,
    "S": codes.cid4015.SpotCompression,
    "ID": codes.cid4015.ImplantDisplaced,
}
_MODIFIER_BY_PATTERN = {
    "MAG|MAGNIFICATION": codes.cid4015.Magnification,
    "SPOT|SPT": codes.cid4015.SpotCompression,
    "IMPLANT DISPLACED": codes.cid4015.ImplantDisplaced,
    "CLEAVAGE|[LR]?CV": codes.cid4015.Cleavage,
}


class ViewText(NamedTuple):
    """The laterality, view and modifiers parsed from a description."""

    side: str | None
    view: str | None
    modifiers: tuple[Code, ...]


def find_standard_code(item: Dataset, known: tuple[Code, ...]) -> Code | None:
    """Returns the code in `known` that `item` stands for: by its present or a former SNOMED code, or by its meaning."""
    candidates: list[Code | None] = []
    if get_single_string(item, "CodingSchemeDesignator").upper() in _SNOMED_SCHEMES:
        value = get_single_string(item, "CodeValue").upper()
        candidates += [Code(value, "SCT", ""), Code(value, "SRT", ""), _RETIRED_CODES.get(value)]
    meaning = remove_separators(get_single_string(item, "CodeMeaning"))
    candidates.append(_CODE_BY_OTHER_MEANING.get(meaning))
    for candidate in filter(None, candidates):
        if candidate in known:
            return known[known.index(candidate)]
    return next((code for code in known if remove_separators(code.meaning) == meaning), None)


def normalize_words(text: str) -> str:
    """Returns `text` in capitals, without accents, and with every run of punctuation as one space."""
    unaccented = _COMBINING_ACCENT.sub("", unicodedata.normalize("NFD", text))
    return re.sub(r"[^A-Z0-9]+", " ", unaccented.upper())


def remove_separators(text: str) -> str:
    """Returns the letters and digits of `text`, in capitals."""
    return normalize_words(text).replace(" ", "")


def parse_view_text(text: str) -> ViewText:
    """Parses a text such as RMLO, L CC ID or Left MLO spot. With several views, `view` is None."""
    words = normalize_words(text)
    modifiers = [code for pattern, code in _MODIFIER_BY_PATTERN.items() if re.search(rf"\b({pattern})\b", words)]
    labels = _LABEL.findall(words)
    if len(labels) != 1:
        return ViewText(None, None, tuple(modifiers))
    side, prefix, view, suffix = labels[0]
    modifiers += [code for letters, code in _MODIFIER_BY_LETTERS.items() if letters in prefix + suffix]
    separate_sides = _SIDE.findall(words)  # as in "L MAMMOGRAPHY,CC"
    if not side and len(separate_sides) == 1:
        side = separate_sides[0]
    return ViewText(side[:1] or None, view, tuple(modifiers))
