"""The shapes of the networks' inputs and outputs."""

from enum import IntEnum

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

DETECTOR_STRIDE = 8
MASK_STRIDE = 2
LARGEST_STRIDE = 32
TYPICAL_DIAMETER_MM = 16.0
CALCIFICATION_PATCH_PX = 32
CLUSTER_CROP_PX = 160
CANCER_POOLING_SHARPNESS = 2  # of the log-sum-exp that pools the cancer map over a region


class Attribute(IntEnum):
    """The indices of the logits that both networks predict for a candidate, given that it is a lesion."""

    MALIGNANT = 0
    DISTORTED = 1
    WITHOUT_MASS = 2
    BIRADS_4_OR_MORE = 3
    BIRADS_5 = 4
    ROUND = 5
    OVAL = 6
    LOBULAR = 7
    IRREGULAR = 8
    CIRCUMSCRIBED = 9
    MICROLOBULATED = 10
    OBSCURED = 11
    INDISTINCT = 12
    SPICULATED = 13


class Architecture(BaseModel):
    """Names a timm backbone, and says how much of it a network uses."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backbone: str
    deepest_stride: PositiveInt = LARGEST_STRIDE
    head_channels: PositiveInt = 64
    stochastic_depth: float = Field(0, ge=0, lt=1)  # how often training skips the deepest block
    # These two apply to the detector alone.
    spacing_mm: float = Field(0.4, ge=0.2, le=1)  # of its input
    has_cancer_map: bool = False


def get_fixed_input_side(network: str, verifier_crop_px: int) -> int | None:
    """Returns the side of the images that a network takes, or None if it takes any that every stride divides."""
    sides = {
        "verifier": verifier_crop_px,
        "calcification_filter": CALCIFICATION_PATCH_PX,
        "cluster_classifier": CLUSTER_CROP_PX,
    }
    return sides.get(network)


def build_blank_inputs(network: str, verifier_crop_px: int) -> dict[str, np.ndarray]:
    """Returns two blank images that a network takes, and whatever else it takes with each."""
    side = get_fixed_input_side(network, verifier_crop_px) or 2 * LARGEST_STRIDE
    inputs: dict[str, np.ndarray] = {"pictures": np.zeros((2, side, side), np.float32)}
    if network == "verifier":
        inputs |= {"log_size": np.zeros(2, np.float32), "is_digital": np.zeros(2, np.float32)}
    return inputs


def pad_to_stride(pixels: np.ndarray, background: float) -> np.ndarray:
    """Pads an image until every stride divides its sides."""
    padding = [(0, -length % LARGEST_STRIDE) for length in pixels.shape]
    return np.pad(pixels, padding, constant_values=background)
