"""The interface between the reader and an inference library. Inputs and outputs are NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cadnode.reader.preprocessing.resampling import Resize, resize_by_area


class GpuError(Exception):
    """A GPU operation failed. The reader then reads the image on the CPU."""


class NetworkCall(Protocol):
    """A network that is ready to run."""

    def __call__(self, images: np.ndarray, *extra_inputs: np.ndarray) -> list[np.ndarray]:
        """Returns the outputs for grayscale images (count, rows, columns). Raises FloatingPointError unless finite."""


@dataclass(frozen=True, eq=False)
class Backend:
    """A bundle's networks on one device. One that the bundle lacks is None."""

    detector: NetworkCall
    verifier: NetworkCall
    tissue_segmenter: NetworkCall | None = None
    calcification_filter: NetworkCall | None = None
    cluster_classifier: NetworkCall | None = None
    feature_extractor: NetworkCall | None = None
    resize: Resize = resize_by_area
    limit_threads: Callable[[], None] = lambda: None  # limits the cores that the calling thread uses
    recover: Callable[[], bool] = lambda: True  # frees memory after a fault, and returns whether the device still works


def check_finite(outputs: list[np.ndarray]) -> list[np.ndarray]:
    """Returns a network's outputs. Raises FloatingPointError unless all are finite, since NaN would pass as normal."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise FloatingPointError("a network's output contains NaN or infinity")
    return outputs
