"""Interprets a source's Modality and Modalities in Study. A value excludes mammograms only if DICOM defines it."""

import re

from pydicom.sr.codedict import codes

KEY_OBJECT = "KO"
PLAIN_RADIOGRAPHY = ("CR", "DX", "RG")
_MAMMOGRAPHY = "MG"
_OTHER = "OT"
_ACQUISITION_MODALITIES = {code.value for code in codes.cid29.concepts.values()}
_DEFINED_MODALITIES = _ACQUISITION_MODALITIES | {code.value for code in codes.cid32.concepts.values()}


def may_be_mammography_study(modalities_in_study: str) -> bool:
    """Returns False only for a study of other acquisition modalities.

    dcm4chee returns * for a series without Modality, and a source may return only one series' value, such as SR.
    """
    modalities = set(re.findall(r"[^\\/,;\s]+", modalities_in_study.upper()))
    has_undefined_value = not modalities <= _DEFINED_MODALITIES
    return _MAMMOGRAPHY in modalities or has_undefined_value or modalities.isdisjoint(_ACQUISITION_MODALITIES)


def may_be_mammography_series(modality: str) -> bool:
    """Returns whether `modality` is MG, or does not state what the series contains."""
    return modality.upper() in (_MAMMOGRAPHY, _OTHER) or modality.upper() not in _DEFINED_MODALITIES
