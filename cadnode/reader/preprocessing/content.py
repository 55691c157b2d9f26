"""Labels what each pixel of an image shows, and decides whether the image is a mammogram at all.

The content segmenter belongs to the release and not to a model bundle, so that it holds for every model.
`cadnode train --content-segmenter` trains it.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.architecture import MASK_STRIDE, pad_to_stride
from cadnode.reader.preprocessing.masks import MASK_MM

NETWORK_NAME = "content_segmenter"
SHIPPED_DIRECTORY = Path(__file__).with_name("weights")
_BLACK = -1.0  # the range of the network's input
_WHITE = 3.0
_AIR_DISTANCE_MM = (10, 25)  # beyond dark fat and a halo, and short of most padding


class Content(IntEnum):
    """The classes of pixels, as indices of the network's maps."""

    BACKGROUND = 0  # with labels, and the uncompressed tissue beyond a paddle's edge
    TISSUE = 1  # with lesions, clips and skin markers
    DEVICE = 2  # a pacemaker, a port or a loop recorder, with its leads or catheter
    IMPLANT = 3
    BAND = 4  # the bright edge of a compression paddle, a collimator or a frame


@dataclass(frozen=True, eq=False)
class ContentMap:
    """The content segmenter's result for one image."""

    labels: np.ndarray  # a Content for each pixel
    is_mammogram: bool


def segment_content(image: np.ndarray, network: NetworkCall | None = None) -> ContentMap:
    """Runs `network`, or the shipped one, on a whole `image` at MASK_MM.

    The network gets it in portrait format, with its brighter halves on the left and at the top, so that the result
    does not depend on how the image was stored.
    """
    is_landscape = image.shape[1] > image.shape[0]
    portrait = normalize_input(image.T if is_landscape else image)
    flip = np.s_[:: _get_flip_step(portrait.mean(axis=1)), :: _get_flip_step(portrait.mean(axis=0))]
    network = network or open_segmenter(SHIPPED_DIRECTORY)
    [maps], [mammogram_logit] = network(pad_to_stride(portrait[flip], _BLACK)[None])
    logits = cv2.resize(maps.transpose(1, 2, 0), None, fx=MASK_STRIDE, fy=MASK_STRIDE)
    row_count, column_count = portrait.shape
    labels = logits[:row_count, :column_count].argmax(axis=2)[flip]
    return ContentMap(labels.T if is_landscape else labels, bool(mammogram_logit > 0))


def _get_flip_step(profile: np.ndarray) -> int:
    """Returns the slice step, 1 or -1, that puts the brighter end of `profile` first."""
    return -1 if profile @ np.linspace(-1, 1, len(profile)) > 0 else 1


def find_air(labels: np.ndarray) -> np.ndarray:
    """Returns a mask of the background in `labels` that lies at _AIR_DISTANCE_MM from the tissue."""
    distance_mm = cv2.distanceTransform((labels != Content.TISSUE).astype(np.uint8), cv2.DIST_L2, 3) * MASK_MM
    nearest_mm, farthest_mm = _AIR_DISTANCE_MM
    return (labels == Content.BACKGROUND) & (distance_mm > nearest_mm) & (distance_mm < farthest_mm)


def normalize_input(image: np.ndarray) -> np.ndarray:
    """Maps the intensities of `image`, without outliers, to the range of the network's input."""
    low, high = np.percentile(image, [1, 99.9]).tolist()
    return ((image - low) / max(high - low, 1e-9)).clip(0, 1) * (_WHITE - _BLACK) + _BLACK


@cache
def open_segmenter(directory: Path) -> NetworkCall:
    """Opens the graph and the weights in `directory`. The network runs on the calling thread alone."""
    # These import the bundle's types, which import this package.
    from cadnode.reader.inference.onnx_backend import OnnxNetwork
    from cadnode.reader.model.bundle import StoredNetwork
    from cadnode.reader.model.weight_files import deserialize_weights

    weights = deserialize_weights([(directory / f"{NETWORK_NAME}.safetensors").read_bytes()])
    return OnnxNetwork(StoredNetwork(weights, None, (directory / f"{NETWORK_NAME}.onnx").read_bytes()), threads=1)
