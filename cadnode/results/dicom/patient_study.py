"""The patient and study attributes that results copy from an image."""

import copy
import re
from contextlib import suppress

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_has_tag, dictionary_VM
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, STR_VR, validate_value

from cadnode.intake.attributes import get_values
from cadnode.intake.header import Header
from cadnode.intake.vr_repair import has_standard_vr

_ESCAPE = b"\x1b"  # switches between the character sets of ISO 2022
# Copied as they are, valid or not, since a PACS files results by them.
_IDENTIFIERS = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName", "StudyInstanceUID")
_OPTIONAL_IDENTIFIERS = ("IssuerOfPatientID",)
# Copied only if they are valid, with all that they contain.
_OPTIONAL = (
    "IssuerOfPatientIDQualifiersSequence",
    "TypeOfPatientID",
    "OtherPatientIDsSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1a]")
_MULTILINE_VRS = ("LT", "ST", "UT")


def extract_identity(header: Header) -> Dataset:
    """Return an image's patient and study, with every type 2 attribute present, and empty where it is invalid."""
    identity = Dataset()
    for keyword in _IDENTIFIERS + _OPTIONAL_IDENTIFIERS:
        if get_values(header.dataset, keyword) and has_standard_vr(header.dataset[keyword]):
            identity.add(copy.deepcopy(header.dataset[keyword]))
        elif keyword in _IDENTIFIERS:
            setattr(identity, keyword, "")
    for keyword in _OPTIONAL:
        with suppress(Exception):  # pydicom parses on access, and corrupt bytes can raise any exception
            if get_values(header.dataset, keyword):
                identity.add(_copy_valid_element(header.dataset[keyword]))
    has_method = "DeidentificationMethod" in identity or "DeidentificationMethodCodeSequence" in identity
    if identity.get("PatientIdentityRemoved") == "YES" and not has_method:  # PS3.3 C.7.1.1 then requires one
        del identity.PatientIdentityRemoved
    identity.PatientBirthDate = get_valid_date(header, "PatientBirthDate")
    identity.PatientSex = header.get_string("PatientSex") if header.get_string("PatientSex") in ("F", "M", "O") else ""
    identity.StudyDate = get_valid_date(header, "StudyDate")
    identity.StudyTime = get_valid_time(header, "StudyTime")
    return identity


def copy_identity(identity: Dataset, header: Header, result: Dataset) -> None:
    """Copy `identity` to `result`, with the encoded bytes and character set of `header` (PS3.5 6.1.2).

    A PACS then decodes both alike, even if the image states no character set or a wrong one. The result's own text
    is ASCII.
    """
    for element in identity:
        stored = header.get_stored_bytes(element.keyword)
        if stored and not element.is_empty and element.VR in CUSTOMIZABLE_CHARSET_VR:
            result.add(_build_unvalidated_element(element.keyword, element.VR, stored))
        else:
            result.add(element)
    result.pop("SpecificCharacterSet", None)
    terms = select_character_set(header)
    if any(terms):
        result.add(_build_unvalidated_element("SpecificCharacterSet", "CS", list(terms)))


def get_valid_date(header: Header, keyword: str) -> str:
    """Return an attribute in the DA form, or "" if it is not a valid date."""
    value = header.get_date(keyword)
    return f"{value.year:04}{value:%m%d}" if value else ""


def get_valid_time(header: Header, keyword: str) -> str:
    """Return an attribute in the TM form, or "" if it is not a valid time."""
    value = header.get_string(keyword).replace(":", "")
    try:
        validate_value("TM", value, config.RAISE)
    except ValueError:
        return ""
    return "" if "-" in value else value


def select_character_set(header: Header) -> tuple[str, ...]:
    """Return the terms of Specific Character Set for an image's results.

    A misspelt term is corrected and an unknown one omitted, unless a PACS could then read another Patient ID.
    """
    patient_id = header.get_stored_bytes("PatientID") or b""
    is_ascii = patient_id.isascii() and _ESCAPE not in patient_id
    return header.character_set if is_ascii else header.stated_character_set


def _copy_valid_element(element: DataElement) -> DataElement:
    """Return a copy of `element` without private elements. Raises ValueError if it or a nested one is invalid."""
    if not has_standard_vr(element) or (element.VM > 1 and dictionary_VM(element.tag) == "1"):
        raise ValueError(f"{element.tag} has VR {element.VR} and VM {element.VM}")
    if element.VR == "SQ":
        items = [Dataset() for _ in element.value]
        for item, source in zip(items, element.value, strict=True):
            for tag in filter(dictionary_has_tag, source.keys()):
                item.add(_copy_valid_element(source[tag]))
        if not all(items):
            raise ValueError(f"{element.tag} has an empty item")
        return DataElement(element.tag, "SQ", items)
    if element.VR in STR_VR and not element.is_empty:
        for text in map(str, element.value if element.VM > 1 else [element.value]):
            validate_value(element.VR, text, config.RAISE)
            if element.VR not in _MULTILINE_VRS and _CONTROL_CHARACTER.search(text):
                raise ValueError(f"{element.tag} has a control character")
    return copy.deepcopy(element)


def _build_unvalidated_element(keyword: str, vr: str, value: object) -> DataElement:
    return DataElement(keyword, vr, value, validation_mode=config.IGNORE)
