"""Turns a label into the attributes that the networks learn. NaN stands for unknown."""

import numpy as np

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.findings.lesions import Margins, Shape
from cadnode.reader.model.architecture import Attribute
from cadnode.training.data.annotations import LesionTarget

UNKNOWN_ATTRIBUTES = np.full(len(Attribute), np.nan)
SYNTHETIC_DISTORTION_DIAMETERS_MM = (14, 34)
_WEIGHTS = {Attribute.MALIGNANT: 1, Attribute.DISTORTED: 0.3, Attribute.WITHOUT_MASS: 0.3, Attribute.SPICULATED: 0.25}
_DEFAULT_WEIGHT = 0.12
LABEL_SMOOTHING = 0.02
ATTRIBUTE_WEIGHTS = [_WEIGHTS.get(attribute, _DEFAULT_WEIGHT) for attribute in Attribute]


def build_lesion_attributes(image: CorpusImage, lesion: LesionTarget) -> np.ndarray:
    """Returns the target for each attribute of a labelled lesion."""
    label = lesion.label
    attributes = UNKNOWN_ATTRIBUTES.copy()
    category = label.birads or image.birads or 0
    attributes[Attribute.MALIGNANT] = np.clip(lesion.malignancy, LABEL_SMOOTHING, 1 - LABEL_SMOOTHING)
    if category:
        attributes[Attribute.BIRADS_4_OR_MORE] = category >= 4
        attributes[Attribute.BIRADS_5] = category >= 5
    if label.is_mass or label.is_distortion:
        attributes[Attribute.DISTORTED] = label.is_distortion
        attributes[Attribute.WITHOUT_MASS] = not label.is_mass
    shapes, margins = label.parse_descriptors()
    if shapes:
        for shape in Shape:
            attributes[Attribute[shape.name]] = shape in shapes
    if margins:
        for margin in Margins:
            attributes[Attribute[margin.name]] = margin in margins
    return attributes


def build_normal_attributes() -> np.ndarray:
    """Returns the targets of a location without a lesion."""
    attributes = UNKNOWN_ATTRIBUTES.copy()
    attributes[Attribute.MALIGNANT] = LABEL_SMOOTHING
    return attributes


def build_synthetic_distortion_attributes() -> np.ndarray:
    """Returns the targets of a distortion that was made of normal tissue."""
    attributes = UNKNOWN_ATTRIBUTES.copy()
    attributes[[Attribute.DISTORTED, Attribute.WITHOUT_MASS]] = 1
    return attributes


def get_convergence_weight(label: Label, spiculated_weight: float) -> float:
    """Returns a lesion's weight as an example of converging lines: -1 if it shows none, and 0 if that is unknown."""
    _, margins = label.parse_descriptors()
    if label.is_distortion:
        return 1
    if Margins.SPICULATED in margins:
        return spiculated_weight
    if margins and Margins.INDISTINCT not in margins:
        return -1
    return 0
