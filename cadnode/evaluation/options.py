"""The options of `cadnode evaluate`."""

from enum import StrEnum


class Alteration(StrEnum):
    """A perturbation that is applied to each image before it is read."""

    GAMMA_LOW = "gamma-0.6"
    GAMMA_HIGH = "gamma-1.6"
    SIGMOID = "sigmoid"
    SHARPEN = "sharpen"
    EDGE_ENHANCEMENT = "edge-enhancement"
    NOISE = "noise"
    SPACING_50 = "spacing-0.05"
    SPACING_100 = "spacing-0.1"
    DIGITAL = "digital"


class Holdout(StrEnum):
    """The group that each round of a cross-validation leaves out."""

    FOLD = "fold"
    PATIENT = "patient"
