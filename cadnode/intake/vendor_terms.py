"""The terms by which vendors mark an image that is not a full-field 2D view, each with its source."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from cadnode.intake.header import Header
from cadnode.intake.views import normalize_words


class ImageKind(StrEnum):
    """A kind of image other than a full-field 2D view. The value is its name in a reason."""

    SCREEN_CAPTURE = "a screen capture or a document"
    SYNTHETIC_2D = "a synthetic 2D image"
    TOMOSYNTHESIS = "a tomosynthesis image"
    QUALITY_CONTROL = "a quality-control image"
    SPECIMEN = "a specimen image"
    MAGNIFICATION = "a magnification view"
    SPOT_COMPRESSION = "a spot compression view"
    CLEAVAGE = "a cleavage view of both breasts"
    IMPLANT_IN_PLACE = "a view with the implant in place"
    STEREOTACTIC = "a stereotactic or biopsy image"
    CONTRAST_RECOMBINED = "a contrast-recombined image"
    CONTRAST_HIGH_ENERGY = "the high-energy half of a contrast image"


class Term(NamedTuple):
    """A pattern that identifies `kind` if it occurs in any attribute of `keywords`."""

    kind: ImageKind
    keywords: tuple[str, ...]
    pattern: str  # matches whole words, in capitals, with any punctuation as one space
    source: str
    unless_image_type: str = ""  # a pattern in Image Type that overrides this term


_IMAGE_TYPE = ("ImageType", "FrameType")
_SERIES = ("SeriesDescription",)  # not Protocol Name, which a combined exam shares between its 2D and its 3D images
_DESCRIPTIONS = (*_SERIES, "AcquisitionDeviceProcessingDescription")
_NAMES = (*_IMAGE_TYPE, *_DESCRIPTIONS)
_PROCEDURE = (*_DESCRIPTIONS, "ProtocolName", "ViewPosition")
_EXAM = ("StudyDescription", "RequestedProcedureDescription", "PerformedProcedureStepDescription", "ImageComments")
_PADDLE = ("PaddleDescription",)
_MAX_TEXT_LENGTH = 1024

_STANDARD = "DICOM PS3.3"
_SYNAPSE = "Fujifilm Synapse help, Breast Tomosynthesis"
_MAMMOCAT = "README of mammocat, an open classifier of mammograms"
_PRODUCT = "the vendor's product name"
_COMMON_USAGE = "the ordinary word or its abbreviation"

# The standard does not define it. The tests of dicom-utils list it among the types seen on conventional images, and
# give TOMO\GENERATED_2D for synthetic ones; mammocat calls it synthetic. So alone it means the 2D exposure of a
# combined exam, and on an image that is otherwise marked as tomosynthesis it means synthetic.
_TOMO_2D = "TOMO 2D"
_PROJECTION_OR_SLICE = "TOMO PROJ|TOMOSYNTHESIS (NONE|MEAN|MAXIMUM)"
_LOW_ENERGY = r"LOW ENER\w*"
# "Synthesis" after "tomo" is tomosynthesis, in any language and with or without a hyphen.
_SYNTHETIC = r"\w*(?<!TOMO)(?<!TOMO )SYNTH\w*|(TOMO)?S[IY]NTH?(ETI|ESI[SZ]ED)\w*|S2D|SYN(TH)? ?2D|2D ?SYN"
_RECONSTRUCTION = r"(TOMO\w*|DBT|3D) (SYNTHES\w* )?(PROJ\w*|RECON\w*|IMAGE|VOLUME|PLANES?)"
_SCREEN_CAPTURE = r"SCREEN ?(SAVED?|SHOTS?|CAPTURES?|GRAB)|SNAPSHOTS?|CAPTURE D ECRAN|BILDSCHIRM\w*"
_SUBTRACTION = r"RE[CK]OMBIN\w*|(SUB|SOUS|SUS)TRA[CK][CT]\w*|IODINE|(\w*(CC|MLO)|CE[DS]?M|CE2D) (DES|SUB)|^DES$"
# A biopsy is the history of an ordinary view in "L CC post biopsy", and in "biopsy clip check".
_HISTORY = "POST|AFTER|PRIOR|PREVIOUS|HISTORY|HX|S P|NACH|Z N|APRES|TRAS|DOPO"
_FOLLOW_UP = r"FOLLOW ?UP|CLIP\w*|MARKERS?"
_BIOPSY_WORDS = r"E?STEREO\w*|STX|(?!POST)\w*BIOPS\w*|BX|VABB?|(NEEDLE|WIRE) LOC\w*|DRAHTMARK\w*"
_BIOPSY = rf"^(?!.*\b({_FOLLOW_UP})\b)((?!\b({_HISTORY})\b).)*\b({_BIOPSY_WORDS})"
_BIOPSY_STEP = "(PRE|POST) ?FIRE|SCOUT|STEREO (PAIR|PLUS|MINUS|15)"

TERMS = (
    Term(ImageKind.SCREEN_CAPTURE, (*_IMAGE_TYPE, *_SERIES), _SCREEN_CAPTURE, _COMMON_USAGE),
    Term(ImageKind.SCREEN_CAPTURE, _SERIES, "SECURVIEW SECONDARY CAPTURE", f"Hologic; {_PRODUCT}"),
    Term(ImageKind.SYNTHETIC_2D, _IMAGE_TYPE, "GENERATED ?2D", _STANDARD),
    Term(ImageKind.SYNTHETIC_2D, _DESCRIPTIONS, "GENERATED ?2D|2D GENERATED", _STANDARD, _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "C ?VIEW", f"Hologic; {_SYNAPSE}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "V ?PREVIEW", f"GE; {_SYNAPSE}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "S ?VIEW", f"Fujifilm; {_SYNAPSE}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "INTELLIGENT ?2D", f"Hologic; {_PRODUCT}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "INSIGHT ?2D", f"Siemens; {_PRODUCT}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, "G ?VIEW", f"IMS Giotto; {_PRODUCT}", _PROJECTION_OR_SLICE),
    Term(ImageKind.SYNTHETIC_2D, _NAMES, _SYNTHETIC, _COMMON_USAGE, _PROJECTION_OR_SLICE),
    Term(ImageKind.TOMOSYNTHESIS, _IMAGE_TYPE, rf"(?!{_TOMO_2D}\b)\w*TOMO\w*", _STANDARD),
    Term(ImageKind.TOMOSYNTHESIS, ("VolumetricProperties",), "VOLUME|SAMPLED", _MAMMOCAT),
    Term(ImageKind.TOMOSYNTHESIS, ("VolumeBasedCalculationTechnique",), "TOMOSYNTHESIS", _STANDARD),
    Term(ImageKind.TOMOSYNTHESIS, ("ConcatenationUID",), r"\d+", _MAMMOCAT),
    Term(ImageKind.TOMOSYNTHESIS, _DESCRIPTIONS, _RECONSTRUCTION, _COMMON_USAGE, _TOMO_2D),
    Term(ImageKind.TOMOSYNTHESIS, _SERIES, "SLICES?|SLABS?", _COMMON_USAGE),
    Term(ImageKind.TOMOSYNTHESIS, _NAMES, "INSIGHT ?3D", f"Siemens; {_PRODUCT}"),
    Term(ImageKind.TOMOSYNTHESIS, _SERIES, "3D ?QUORUM|SMARTSLICES?", f"Hologic; {_PRODUCT}"),
    Term(ImageKind.QUALITY_CONTROL, ("QualityControlImage",), "YES", _STANDARD),
    Term(ImageKind.SPECIMEN, (*_IMAGE_TYPE, *_SERIES, "BodyPartExamined"), r"\w*SPECIMEN\w*", _COMMON_USAGE),
    Term(ImageKind.MAGNIFICATION, _PADDLE, r"\w*MAG|MAGNIF\w*", _COMMON_USAGE),
    Term(ImageKind.SPOT_COMPRESSION, _PADDLE, r"\w*(SPOT|SPT)\w*", _COMMON_USAGE),
    Term(ImageKind.CLEAVAGE, ("ImageLaterality", "FrameLaterality"), "B", _STANDARD),
    Term(ImageKind.CLEAVAGE, ("ImageLaterality",), "BILATERAL", _MAMMOCAT),
    Term(ImageKind.STEREOTACTIC, _IMAGE_TYPE, r"STEREO\w*|POSTBIOPSY|POSTMARKER", _STANDARD),
    Term(ImageKind.STEREOTACTIC, (*_IMAGE_TYPE, *_PROCEDURE), _BIOPSY_STEP, _STANDARD),
    Term(ImageKind.STEREOTACTIC, (*_IMAGE_TYPE, *_PROCEDURE, *_PADDLE), _BIOPSY, _COMMON_USAGE),
    Term(ImageKind.CONTRAST_RECOMBINED, _IMAGE_TYPE, "SUBTRACTION|ADDITION", _STANDARD),
    Term(ImageKind.CONTRAST_RECOMBINED, _IMAGE_TYPE, "RECOMBINED", _COMMON_USAGE),
    Term(ImageKind.CONTRAST_RECOMBINED, _DESCRIPTIONS, _SUBTRACTION, _COMMON_USAGE, _LOW_ENERGY),
    Term(ImageKind.CONTRAST_RECOMBINED, _NAMES, "INSIGHT ?CEM", f"Siemens; {_PRODUCT}", _LOW_ENERGY),
    Term(ImageKind.CONTRAST_HIGH_ENERGY, _NAMES, r"HIGH ENER\w*", _STANDARD, _LOW_ENERGY),
)
# These count only in a SOP class that is never read. In the description of a 2D mammogram, they name its exam.
OTHER_CLASS_TERMS = (
    Term(ImageKind.SCREEN_CAPTURE, _SERIES, r"KEY IMAGES?|REPORT|DOSE (INFO\w*|SUMMARY|SHEET)", _COMMON_USAGE),
    Term(ImageKind.TOMOSYNTHESIS, _DESCRIPTIONS, r"^(?!.*\b2D\b).*\b(TOMO\w*|DBT|3D)", _COMMON_USAGE),
)
# These count only for a small field. A biopsy's study also has the full-field views from before and after it.
SMALL_FIELD_TERMS = (Term(ImageKind.STEREOTACTIC, _EXAM, _BIOPSY, _COMMON_USAGE),)


def match_terms(header: Header, terms: Sequence[Term]) -> set[ImageKind]:
    """Returns the kind of each of `terms` that occurs in `header`."""
    keywords = {keyword for term in terms for keyword in term.keywords} | {"ImageType"}
    texts = {keyword: _get_words(header, keyword) for keyword in keywords}
    return {
        term.kind
        for term in terms
        if any(_has_words(texts[keyword], term.pattern) for keyword in term.keywords)
        and not _has_words(texts["ImageType"], term.unless_image_type)
    }


def is_tomo_2d(header: Header) -> bool:
    """Returns whether Image Type has the value TOMO_2D."""
    return _has_words(_get_words(header, "ImageType"), _TOMO_2D)


def _get_words(header: Header, keyword: str) -> str:
    return normalize_words(header.get_string(keyword)[:_MAX_TEXT_LENGTH]).strip()


def _has_words(words: str, pattern: str) -> bool:
    return bool(words and pattern and re.search(rf"\b({pattern})\b", words))
