"""Builds pydicom data sets from nested tuples.

A report has some 2,000 small nested data sets, most of them alike in every report. Building and writing a pydicom
`Dataset` for each took longer than reading the mammograms. Here pydicom encodes each distinct attribute once.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from pydicom import DataElement, Dataset, FileMetaDataset, config
from pydicom.charset import convert_encodings, default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import validate_file_meta
from pydicom.encaps import itemize_fragment
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.sr.coding import Code
from pydicom.tag import BaseTag, Tag
from pydicom.uid import ExplicitVRLittleEndian

Attributes = tuple[tuple[str, Any], ...]  # pairs of keyword and value; `+` joins two of them

UTF_8 = ("ISO_IR 192",)


def build_attributes(**values: Any) -> Attributes:
    """Return `values` as (keyword, value) pairs, omitting None. A sequence is a list of `Attributes`."""
    present = [(keyword, value) for keyword, value in values.items() if value is not None]
    return tuple((keyword, tuple(value) if isinstance(value, list) else value) for keyword, value in present)


def build_code_sequence(code: Code) -> list[Attributes]:
    """Return a code sequence that holds one code (PS3.3 8.8)."""
    item = build_attributes(
        CodeValue=code.value,
        CodingSchemeDesignator=code.scheme_designator,
        CodingSchemeVersion=code.scheme_version or None,
        CodeMeaning=code.meaning,
    )
    return [item]


def build_dataset(**values: Any) -> Dataset:
    """Build a data set.

    Args:
        **values: The value of each attribute, by DICOM keyword.

    Returns:
        A new data set with those attributes.
    """
    result = Dataset()
    for keyword, value in values.items():
        setattr(result, keyword, value)
    return result


def encode_code(code: Code) -> Dataset:
    """Encode a coded concept (PS3.3 8.8).

    Args:
        code: The concept.

    Returns:
        An item of a code sequence.
    """
    [item] = build_code_sequence(code)
    return build_dataset(**dict(item))


def build_instance(content: Attributes, character_set: Sequence[str] = UTF_8) -> Dataset:
    """Return a SOP instance that is dated now, and ready for `save_as`.

    Its sequences are encoded already. pydicom writes them as they are, and parses them only if they are accessed.
    """
    now = datetime.now()
    day = f"{now:%Y%m%d}"
    time = f"{now:%H%M%S.%f}"
    dates = build_attributes(InstanceCreationDate=day, InstanceCreationTime=time, ContentDate=day, ContentTime=time)
    encodings = convert_encodings(list(character_set))
    elements = [_build_element(keyword, value, tuple(encodings)) for keyword, value in content + dates]
    instance = Dataset({element.tag: element for element in elements})
    if any(character_set):
        instance.add(DataElement("SpecificCharacterSet", "CS", list(character_set), validation_mode=config.IGNORE))
    instance.set_original_encoding(False, True, encodings if any(character_set) else default_encoding)

    instance.preamble = bytes(128)
    instance.file_meta = FileMetaDataset()
    instance.file_meta.MediaStorageSOPClassUID = instance.SOPClassUID
    instance.file_meta.MediaStorageSOPInstanceUID = instance.SOPInstanceUID
    instance.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    validate_file_meta(instance.file_meta)  # adds the rest of what a file needs
    return instance


def _build_element(keyword: str, value: Any, encodings: tuple[str, ...]) -> DataElement | RawDataElement:
    tag, vr = _get_tag_and_vr(keyword)
    if vr != "SQ":
        return DataElement(tag, vr, list(value) if isinstance(value, tuple) else value)
    items = b"".join(_encode_item(item, encodings) for item in value)
    return RawDataElement(tag, vr, len(items), items, 0, is_implicit_VR=False, is_little_endian=True)


@lru_cache(maxsize=1024)
def _encode_item(item: Attributes, encodings: tuple[str, ...]) -> bytes:
    sorted_attributes = sorted(item, key=lambda attribute: int(_get_tag_and_vr(attribute[0])[0]))
    return itemize_fragment(
        b"".join(_encode_element(keyword, value, encodings) for keyword, value in sorted_attributes)
    )


@lru_cache(maxsize=1024)
def _encode_element(keyword: str, value: Any, encodings: tuple[str, ...]) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian = True
    buffer.is_implicit_VR = False
    write_data_element(buffer, _build_element(keyword, value, encodings), list(encodings))
    return buffer.getvalue()


@cache
def _get_tag_and_vr(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), dictionary_VR(keyword)
