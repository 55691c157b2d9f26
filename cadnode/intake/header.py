"""Parses DICOM headers, so that one invalid attribute does not make the others unreadable."""

import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.charset import convert_encodings, python_encoding
from pydicom.dataelem import RawDataElement
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.sr.coding import Code
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian
from pydicom.valuerep import DA

from cadnode.errors import CorruptFileError, NotDicomError
from cadnode.intake.attributes import get_single_string, get_values
from cadnode.intake.io_errors import raise_if_io_error
from cadnode.intake.limits import (
    EXCESSIVE_SEQUENCE_REASON,
    HeaderFile,
    LimitExceededError,
    drop_excessive_sequences,
    is_bulk_data,
)
from cadnode.intake.spacing import Spacing, is_placeholder_spacing, parse_spacing_values
from cadnode.intake.views import (
    CODE_BY_VIEW,
    MODIFIERS,
    VIEW_BY_CODE,
    VIEWS,
    ViewText,
    find_standard_code,
    parse_view_text,
    remove_separators,
)
from cadnode.intake.vr_repair import repair_vrs
from cadnode.version import PRODUCT

_PATIENT_BIRTH_DATE = 0x00100030
_SERIES_INSTANCE_UID = 0x0020000E
_PIXEL_GROUP = 0x7FE00000
_PIXEL_DATA_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
# Hologic wraps tomosynthesis in a Secondary Capture, with all its frames in private sequences of this range.
_HOLOGIC_PIXEL_TAGS = range(0x7E011010, 0x7E020000)
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # with which a file without preamble begins
# Where a multi-frame class keeps what the 2D classes keep at the top level (PS3.3 C.7.6.16).
_FUNCTIONAL_GROUP_BY_KEYWORD = {
    "FrameLaterality": "FrameAnatomySequence",
    "FrameType": "XRay3DFrameTypeSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "VOILUTSequence": "FrameVOILUTSequence",
    "VOILUTFunction": "FrameVOILUTSequence",
    "WindowCenter": "FrameVOILUTSequence",
    "WindowWidth": "FrameVOILUTSequence",
}
_IMAGE_DESCRIPTION_KEYWORDS = ("ViewPosition", "SeriesDescription", "AcquisitionDeviceProcessingDescription")
_DIRECTION = re.compile("[APLRHF]{1,3}")


@dataclass(frozen=True, eq=False)
class Header:
    """The attributes of a DICOM file, without its pixels."""

    path: Path
    dataset: Dataset
    exceeded_limit: str | None = None  # the message of the limit that truncated parsing
    undecoded: dict[BaseTag, RawDataElement] = field(default_factory=dict, repr=False)
    stated_character_set: tuple[str, ...] = ()  # its terms as the file spells them
    read_pixels: Callable[[], np.ndarray] | None = field(default=None, repr=False)  # unless `path` is a DICOM file

    def get_values(self, keyword: str) -> list[Any]:
        """Returns the values or items of the attribute `keyword`, or [] if it is absent, empty or cannot be parsed."""
        return get_values(self.dataset, keyword) or self._get_first_frame_values(keyword)

    def get_string(self, keyword: str) -> str:
        """Returns the attribute `keyword` as a string, with a backslash between its values."""
        return "\\".join(str(value).strip() for value in self.get_values(keyword))

    def get_stored_bytes(self, keyword: str) -> bytes | None:
        """Returns the undecoded bytes of the attribute `keyword`, or None if it is absent."""
        element = self.undecoded.get(Tag(keyword))
        return element.value if element else None

    def get_floats(self, keyword: str) -> list[float]:
        """Returns the numbers of the attribute `keyword`, or [] if any is invalid.

        A decimal comma counts as a point.
        """
        try:
            numbers = [float(str(value).replace(",", ".")) for value in self.get_values(keyword)]
        except ValueError:
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def get_float(self, keyword: str, default: float = 0) -> float:
        """Returns the first number of the attribute `keyword`, or `default`."""
        return next(iter(self.get_floats(keyword)), default)

    def get_date(self, keyword: str) -> date | None:
        """Returns the date in the attribute `keyword`, or None if it is absent or invalid."""
        try:
            value = DA(self.get_string(keyword))
        except ValueError:
            return None
        return value if isinstance(value, date) else None

    @property
    def character_set(self) -> tuple[str, ...]:
        """The terms of Specific Character Set, or none if it is absent or has an unknown term."""
        terms = tuple(map(str, self.get_values("SpecificCharacterSet")))
        is_known = any(terms) and all(term in python_encoding for term in terms)
        return terms if is_known else ()

    @property
    def manufacturer(self) -> str:
        """The Manufacturer attribute, or an empty string."""
        return get_single_string(self.dataset, "Manufacturer")

    @property
    def is_cadnode_result(self) -> bool:
        """Whether cadnode wrote this object."""
        return self.get_string("Manufacturer") == self.get_string("ManufacturerModelName") == PRODUCT

    @property
    def sop_class_uid(self) -> UID:
        """The data set's SOP class, or the file meta information's if only that one is known."""
        in_dataset = UID(get_single_string(self.dataset, "SOPClassUID"))
        in_file_meta = UID(get_single_string(getattr(self.dataset, "file_meta", Dataset()), "MediaStorageSOPClassUID"))
        if in_file_meta.keyword and not in_dataset.keyword:
            return in_file_meta
        return in_dataset

    @property
    def sop_instance_uid(self) -> str:
        """The SOP Instance UID, or an empty string."""
        return get_single_string(self.dataset, "SOPInstanceUID")

    @property
    def study_instance_uid(self) -> str:
        """The Study Instance UID, or an empty string."""
        return get_single_string(self.dataset, "StudyInstanceUID")

    @property
    def series_instance_uid(self) -> str:
        """The Series Instance UID, or an empty string."""
        return get_single_string(self.dataset, "SeriesInstanceUID")

    @property
    def source_instance_uids(self) -> set[str]:
        """The SOP Instance UIDs in Source Image Sequence."""
        return {get_single_string(item, "ReferencedSOPInstanceUID") for item in self.get_values("SourceImageSequence")}

    @property
    def is_image(self) -> bool:
        """Whether the object is an image. Reports, segmentations and cadnode's own summary images are not."""
        uid = self.sop_class_uid
        is_private_image = uid.is_private and "Rows" in self.dataset
        return ("Image Storage" in uid.name or is_private_image) and not self.is_cadnode_result

    @cached_property
    def laterality(self) -> str | None:
        """L or R, or None if the side is unknown or the image shows both breasts."""
        for keyword in ("ImageLaterality", "FrameLaterality", "Laterality"):
            side = self.get_string(keyword).upper()
            if side in ("L", "R"):
                return side
            if side == "B":
                return None
        return self._view_text.side

    @cached_property
    def view(self) -> str | None:
        """The view's usual abbreviation, such as CC or MLO."""
        code = self.view_code
        return VIEW_BY_CODE.get(code) if code else None

    @cached_property
    def view_code(self) -> Code | None:
        """The view's code in CID 4014, from View Code Sequence or else from a description."""
        described = self._view_text.view or ""
        for item in self.get_values("ViewCodeSequence"):
            code = find_standard_code(item, VIEWS)
            is_less_specific = code and VIEW_BY_CODE[code] == "XCC" and described.startswith("XCC")
            if code and not is_less_specific:
                return code
        return CODE_BY_VIEW.get(described)

    @cached_property
    def view_modifiers(self) -> tuple[Code, ...]:
        """The view's modifiers in CID 4015, whether they are coded or only described."""
        views = self.get_values("ViewCodeSequence")
        items = [item for view in views for item in get_values(view, "ViewModifierCodeSequence")]
        # Contrary to the standard, some modalities put a modifier at the top level, or in place of the view.
        items += self.get_values("ViewModifierCodeSequence") + views
        modifiers: list[Code] = []
        for item in items:
            code = find_standard_code(item, MODIFIERS)
            modifiers += [code] if code else parse_view_text(get_single_string(item, "CodeMeaning")).modifiers
        modifiers += self._view_text.modifiers
        return tuple(dict.fromkeys(modifiers))

    @property
    def is_partial_view(self) -> bool:
        """Whether the image is one tile of a breast that is larger than the detector (PS3.3 C.8.11.7.1.3)."""
        stated = self.get_string("PartialView").upper()
        return stated == "YES" or (stated != "NO" and bool(self.get_values("PartialViewCodeSequence")))

    @property
    def patient_orientation(self) -> tuple[str, ...]:
        """The patient's directions along a row and down a column, or none unless both are valid."""
        return parse_orientation(self.get_string("PatientOrientation"))

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and Columns, each 0 if it is absent or invalid."""
        return int(self.get_float("Rows")), int(self.get_float("Columns"))

    @property
    def is_grayscale(self) -> bool:
        """Whether it has one sample per pixel and a monochrome Photometric Interpretation."""
        is_monochrome = self.get_string("PhotometricInterpretation").startswith("MONOCHROME")
        return is_monochrome and self.get_float("SamplesPerPixel", 1) == 1

    @property
    def spacing_mm(self) -> Spacing | None:
        """The distance between rows and between columns, in the breast (PS3.3 10.7.1).

        Pixel Spacing counts if it says that it is calibrated or differs from the detector's, which implies as much.
        """
        stated, at_detector = self._spacings
        is_calibrated = stated and (stated != at_detector or self.get_string("PixelSpacingCalibrationType"))
        if is_calibrated or at_detector is None:
            return stated
        return at_detector[0] / self.magnification, at_detector[1] / self.magnification

    @property
    def detector_spacing_mm(self) -> Spacing | None:
        """Imager Pixel Spacing, or `spacing_mm` if that is absent, invalid or a placeholder."""
        return self._spacings[1] or self.spacing_mm

    @property
    def magnification(self) -> float:
        """The estimated radiographic magnification, which is at least 1."""
        return max(1.0, self.get_float("EstimatedRadiographicMagnificationFactor"))

    @property
    def _spacings(self) -> tuple[Spacing | None, Spacing | None]:
        """Pixel Spacing and Imager Pixel Spacing. A placeholder is None, unless the other is no better."""
        stated, at_detector = (
            parse_spacing_values(self.get_floats(keyword), self.get_string(keyword))
            for keyword in ("PixelSpacing", "ImagerPixelSpacing")
        )
        if not (stated and at_detector):
            return stated, at_detector
        is_stated_placeholder = is_placeholder_spacing(stated, self.shape)
        if is_stated_placeholder == is_placeholder_spacing(at_detector, self.shape):
            return stated, at_detector
        return (None, at_detector) if is_stated_placeholder else (stated, None)

    @cached_property
    def _view_text(self) -> ViewText:
        """The view that the descriptions state. Protocol Name may describe the whole exam, so it counts last."""
        meanings = [get_single_string(item, "CodeMeaning") for item in self.get_values("ViewCodeSequence")]
        texts = [parse_view_text(text) for text in (*map(self.get_string, _IMAGE_DESCRIPTION_KEYWORDS), *meanings)]
        if not any(text.view for text in texts):
            protocol = parse_view_text(self.get_string("ProtocolName"))
            texts += [protocol] if protocol.view else []
        return ViewText(
            side=next((text.side for text in texts if text.side), None),
            view=next((text.view for text in texts if text.view), None),
            modifiers=tuple(modifier for text in texts for modifier in text.modifiers),
        )

    def _get_first_frame_values(self, keyword: str) -> list[Any]:
        if keyword not in _FUNCTIONAL_GROUP_BY_KEYWORD:
            return []
        shared = get_values(self.dataset, "SharedFunctionalGroupsSequence")
        per_frame = get_values(self.dataset, "PerFrameFunctionalGroupsSequence")
        for groups in shared[:1] + per_frame[:1]:
            for item in get_values(groups, _FUNCTIONAL_GROUP_BY_KEYWORD[keyword]):
                return get_values(item, keyword)
        return []


def parse_orientation(text: str) -> tuple[str, ...]:
    """Returns the two directions of a Patient Orientation, or none unless both are valid (PS3.3 C.7.6.1.1.1)."""
    directions = tuple(text.split("\\"))
    if len(directions) != 2 or not all(map(_DIRECTION.fullmatch, directions)):
        return ()
    for axis in ("AP", "LR", "HF"):
        letters = [sum(letter in axis for letter in direction) for direction in directions]
        is_main_axis_of_both = all(direction[0] in axis for direction in directions)
        if max(letters) > 1 or is_main_axis_of_both:
            return ()
    return directions


def read_header(path: Path) -> Header:
    """Reads the header of `path`. Raises CorruptFileError if the file is missing or lacks its UIDs, or OSError."""
    try:
        header = _parse_header(path)
    except LimitExceededError as limit:
        raise CorruptFileError(str(limit)) from None
    except InvalidDicomError:
        raise NotDicomError("It is not a DICOM file." if path.stat().st_size else "It is an empty file.") from None
    except Exception as error:
        raise_if_io_error(error)
        raise CorruptFileError("Its DICOM header is corrupt or cut short.") from None
    return validate_uids(header)


def validate_uids(header: Header) -> Header:
    """Returns `header`. Raises CorruptFileError if it lacks the SOP Class, SOP Instance or Study Instance UID."""
    if not (header.sop_class_uid and header.sop_instance_uid and header.study_instance_uid):
        raise CorruptFileError("Its SOP Class UID, SOP Instance UID or Study Instance UID is missing or corrupt.")
    return header


def read_partial_header(path: Path, keywords: Sequence[str] = ()) -> Header:
    """Returns the parseable attributes of `path`, if any, and never raises. With `keywords`, it may skip the others."""
    with suppress(Exception):
        return _parse_header(path, keywords)
    with suppress(Exception):
        return Header(path, _parse_up_to(_PATIENT_BIRTH_DATE, path, may_lack_preamble=False))
    return Header(path, Dataset())


def read_header_bytes(path: Path) -> bytes:
    """Returns a file up to its pixels, or up to any other bulk data."""
    dataset = read_header(path).dataset
    if get_single_string(dataset.file_meta, "TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        buffer = BytesIO()
        dataset.save_as(buffer)
        return buffer.getvalue()
    with HeaderFile(FileIO(str(path))) as file:
        try:
            read_partial(
                file,
                lambda tag, _, length: tag >= _PIXEL_GROUP or _is_pixel_data(tag) or is_bulk_data(length),
                force=True,
            )
        except Exception as error:  # a corrupt header is kept as far as it could be parsed
            raise_if_io_error(error)
        return os.pread(file.fileno(), file.tell(), 0)


def _parse_header(path: Path, keywords: Sequence[str] = ()) -> Header:
    exceeded_limit = None
    with HeaderFile(FileIO(str(path))) as file:
        may_lack_preamble = file.peek(2).startswith(_FIRST_GROUPS)
        try:
            dataset = read_partial(
                file, _is_pixel_data, force=may_lack_preamble, specific_tags=[Tag(keyword) for keyword in keywords]
            )
        except Exception as error:  # its start may still name the study, whose report must then list the image
            raise_if_io_error(error)
            exceeded_limit = _find_exceeded_limit(error)
            dataset = _parse_up_to(_SERIES_INSTANCE_UID, path, may_lack_preamble)
    dataset.buffer = None  # a deflated file's holds its pixels
    character_set = tuple(map(str, get_values(dataset, "SpecificCharacterSet")))
    _repair_character_set(dataset, character_set)
    repair_vrs(dataset)
    undecoded = {tag: element for tag, element in dataset.items() if isinstance(element, RawDataElement)}
    return Header(path, dataset, drop_excessive_sequences(dataset) or exceeded_limit, undecoded, character_set)


def _is_pixel_data(tag: BaseTag, *_: object) -> bool:
    return int(tag) in _PIXEL_DATA_TAGS or int(tag) in _HOLOGIC_PIXEL_TAGS


def _parse_up_to(last_tag: int, path: Path, may_lack_preamble: bool) -> pydicom.FileDataset:
    with HeaderFile(FileIO(str(path))) as file:
        return read_partial(file, lambda tag, *_: tag > last_tag, force=may_lack_preamble)


def _find_exceeded_limit(error: BaseException | None) -> str | None:
    """Returns the message of the limit that caused `error`, or None if none did."""
    if error is None:
        return None
    if isinstance(error, LimitExceededError):
        return str(error)
    if isinstance(error, RecursionError):
        return EXCESSIVE_SEQUENCE_REASON
    return _find_exceeded_limit(error.__context__)


_TERM_BY_NORMALIZED_TERM = {remove_separators(term): term for term in python_encoding} | {
    "UTF8": "ISO_IR 192",
    "ISO88591": "ISO_IR 100",
}


def _repair_character_set(dataset: Dataset, stated: tuple[str, ...]) -> None:
    """Corrects the spelling before any text is decoded: ISO-IR-192, iso_ir192 and UTF-8 all mean ISO_IR 192."""
    corrected = [_TERM_BY_NORMALIZED_TERM.get(remove_separators(term), term) for term in stated]
    if tuple(corrected) != stated and all(term in python_encoding for term in corrected):
        dataset.SpecificCharacterSet = corrected
        is_implicit, is_little_endian = dataset.original_encoding
        dataset.set_original_encoding(is_implicit, is_little_endian, convert_encodings(corrected))
