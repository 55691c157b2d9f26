"""Describes square regions by pooling one pass of an ImageNet network."""

from dataclasses import dataclass

import numpy as np

from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.architecture import DETECTOR_STRIDE, pad_to_stride
from cadnode.reader.preprocessing.breast import COARSE_MM

NOMINAL_SIDE_MM = 18.0  # the median distortion of the corpus
SCALES = (1.0, 1.2, 1.4)
_CORE_FRACTION = 0.45  # of a region's side; the core is pooled apart, since lines converge on it


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The feature extractor's output for one breast."""

    levels: list[np.ndarray]  # (rows, columns, channels), each with cells twice as large as the last

    def pool(self, points: np.ndarray) -> np.ndarray:
        """Returns a row for each scale of each point in turn: the mean features of the region, and of its core."""
        centres = np.repeat(points, len(SCALES), axis=0)
        sides = NOMINAL_SIDE_MM * np.tile(SCALES, len(points))
        pooled = []
        for depth, level in enumerate(self.levels):
            cell_mm = COARSE_MM * DETECTOR_STRIDE * 2**depth
            sums = level.astype(np.float32).cumsum(axis=0).cumsum(axis=1)
            integral = np.pad(sums, [(1, 0), (1, 0), (0, 0)])
            pooled.append(_compute_box_means(integral, centres / cell_mm, sides / cell_mm))
            pooled.append(_compute_box_means(integral, centres / cell_mm, _CORE_FRACTION * sides / cell_mm))
        return np.concatenate(pooled, axis=1)


def _compute_box_means(integral: np.ndarray, centres: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns the mean of each box from an integral image, read between its cells. A box is cut at the map's edge."""
    from scipy.interpolate import RegularGridInterpolator  # slow to import, and only the cascade needs it

    rows, columns, _ = integral.shape
    sum_to = RegularGridInterpolator((np.arange(rows), np.arange(columns)), integral)
    size = (columns - 1, rows - 1)
    left, top = np.clip(centres - sides[:, None] / 2, 0, size).T
    right, bottom = np.clip(centres + sides[:, None] / 2, 0, size).T
    sums = sum_to((bottom, right)) + sum_to((top, left)) - sum_to((bottom, left)) - sum_to((top, right))
    areas = np.maximum((right - left) * (bottom - top), 1e-3)
    return (sums / areas[:, None]).astype(np.float32)


def extract_feature_map(extractor: NetworkCall, pixels: np.ndarray, background: float) -> FeatureMap:
    """Runs the feature extractor over an image at COARSE_MM."""
    levels = extractor(pad_to_stride(pixels, background)[None])
    return FeatureMap([np.moveaxis(level[0], 0, -1).astype(np.float16, order="C") for level in levels])
