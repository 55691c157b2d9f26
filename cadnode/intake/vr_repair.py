"""Converts elements whose explicit VR is not that of PS3.6, as anonymisers and routers write them.

Such an element has either the right bytes under a wrong label, or a value that is really encoded in the stated VR.
"""

import re
import struct
from contextlib import suppress

from pydicom import DataElement, Dataset
from pydicom.datadict import DicomDictionary
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import BYTES_VR, STR_VR

from cadnode.intake.limits import MAX_NESTING_DEPTH, is_bulk_data

_STRUCT_FORMATS = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "UV": "Q", "SV": "q", "FL": "f", "FD": "d"}
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")  # little-endian and big-endian
_IMPLICIT_HEADER_BYTES = 8
_MAX_UN_BYTES = 0xFFFE  # up to which pydicom replaces UN by the dictionary's VR
_PRINTABLE_TEXT = re.compile(rb"[\x20-\x7e]+\0?")
_NUMERIC_TEXT = re.compile(rb" *[-+.\d][-+.,\deE\\ ]*\0?")


def get_standard_vrs(tag: int) -> list[str]:
    """Returns the VRs that PS3.6 allows for `tag`, or [] if it is private or unknown."""
    entry = DicomDictionary.get(int(tag))
    return entry[0].split(" or ") if entry else []


def has_standard_vr(element: DataElement | RawDataElement) -> bool:
    """Returns whether PS3.6 defines the tag of `element`, and allows its VR."""
    return set((element.VR or "").split(" or ")) <= set(get_standard_vrs(element.tag))


def repair_vrs(dataset: Dataset, depth: int = 1) -> None:
    """Gives each element of `dataset` its standard VR, in place.

    Text in place of a sequence, or the reverse, is deleted. Any other element that cannot be converted is unchanged.
    """
    sequence_tags = []
    for tag, element in list(dataset.items()):
        standard_vrs = get_standard_vrs(tag)
        if standard_vrs and _has_sequence_mismatch(element, standard_vrs[0]):
            del dataset[tag]
            continue
        if standard_vrs and _requires_conversion(element, standard_vrs):
            with suppress(Exception):  # pydicom and struct raise many types for a value that does not fit a VR
                dataset[tag] = _convert_element(_to_raw_element(element, dataset), standard_vrs)
        if standard_vrs == ["SQ"] and not is_bulk_data(getattr(element, "length", 0)):
            sequence_tags.append(tag)
    for tag in sequence_tags if depth <= MAX_NESTING_DEPTH else ():  # parsing a sequence reads Pixel Representation
        with suppress(Exception):  # a corrupt sequence reads as absent
            for item in dataset[tag].value if dataset[tag].VR == "SQ" else ():
                repair_vrs(item, depth + 1)


def _has_sequence_mismatch(element: DataElement | RawDataElement, standard_vr: str) -> bool:
    """Examines the bytes, since in Implicit VR and under UN no label shows the mismatch."""
    if not (isinstance(element, RawDataElement) and element.value):
        return False
    return standard_vr in STR_VR if element.value.startswith(_ITEM_TAGS) else standard_vr == "SQ"


def _requires_conversion(element: DataElement | RawDataElement, standard_vrs: list[str]) -> bool:
    if element.VR is None or element.VR in standard_vrs or " or " in element.VR:
        return False
    return not (isinstance(element, RawDataElement) and element.VR == "UN" and element.length <= _MAX_UN_BYTES)


def _to_raw_element(element: DataElement | RawDataElement, dataset: Dataset) -> RawDataElement:
    if isinstance(element, RawDataElement):
        return element
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = buffer.is_little_endian = True
    write_data_element(buffer, element, dataset.get("SpecificCharacterSet"))
    value = buffer.getvalue()[_IMPLICIT_HEADER_BYTES:]
    return RawDataElement(element.tag, element.VR, len(value), value, 0, False, True)


def _convert_element(element: RawDataElement, standard_vrs: list[str]) -> RawDataElement:
    """Returns `element` in one of `standard_vrs`. Raises ValueError if its value has no such form."""
    vr = standard_vrs[0]
    if not element.length:
        return element._replace(VR=vr, value=b"")
    if element.value is None or element.VR == "SQ":
        raise ValueError(f"{element.tag} is deferred or is a sequence")
    if vr == "SQ":
        if not element.value.startswith(_ITEM_TAGS):
            raise ValueError(f"{element.tag} does not start with an item")
        return element._replace(VR=vr)
    if vr in BYTES_VR or (element.VR in BYTES_VR and standard_vrs[-1] in BYTES_VR):
        return element._replace(VR=standard_vrs[-1])
    if vr in STR_VR:
        value = _convert_to_text(element, element.value, vr)
    else:
        vr, value = _convert_to_binary(element, element.value, standard_vrs)
    return element._replace(VR=vr, value=value, length=len(value))


def _convert_to_text(element: RawDataElement, value: bytes, vr: str) -> bytes:
    if vr in ("DS", "IS"):  # any two digits are also a US, which is then the likelier meaning
        is_text = len(value) > struct.calcsize("H") and bool(_NUMERIC_TEXT.fullmatch(value))
    else:
        is_text = bool(_PRINTABLE_TEXT.fullmatch(value))
    numbers = None if is_text else _unpack_numbers(element, value)
    if numbers and (len(numbers) == 1 or vr in ("DS", "IS")):  # several numbers in a name or an ID are non-ASCII text
        precision = 7 if element.VR == "FL" else 10  # a DS has at most 16 characters
        texts = (str(number) if isinstance(number, int) else f"{number:.{precision}g}" for number in numbers)
        value = "\\".join(texts).encode()
    value = value.rstrip(b"\0 ")
    return value + (b"\0" if vr == "UI" else b" ") * (len(value) % 2)


def _convert_to_binary(element: RawDataElement, value: bytes, standard_vrs: list[str]) -> tuple[str, bytes]:
    numbers = _unpack_numbers(element, value)
    if element.VR in STR_VR and _PRINTABLE_TEXT.fullmatch(value):
        numbers = [float(text) for text in value.rstrip(b"\0").split(b"\\")]
    if numbers is None:
        return standard_vrs[0], value
    numbers = [int(number) if float(number).is_integer() else number for number in numbers]
    for vr in standard_vrs:
        with suppress(KeyError, struct.error):
            return vr, struct.pack(f"{_get_byte_order(element)}{len(numbers)}{_STRUCT_FORMATS[vr]}", *numbers)
    raise ValueError(f"the numbers of {element.tag} do not fit {standard_vrs}")


def _unpack_numbers(element: RawDataElement, value: bytes) -> list[float] | None:
    """Returns the numbers in `value`, or None unless the VR of `element` is binary and fits its length."""
    with suppress(KeyError, struct.error):
        number_format = _get_byte_order(element) + _STRUCT_FORMATS[element.VR or ""]
        return [number for (number,) in struct.iter_unpack(number_format, value)]
    return None


def _get_byte_order(element: RawDataElement) -> str:
    return "<" if element.is_little_endian else ">"
