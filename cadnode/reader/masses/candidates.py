"""The first stage: proposes the regions of a breast that might be masses or distortions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage
from scipy.special import logsumexp, softmax

from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.architecture import (
    CANCER_POOLING_SHARPNESS,
    DETECTOR_STRIDE,
    TYPICAL_DIAMETER_MM,
    Attribute,
    pad_to_stride,
)
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.reader.preprocessing.masks import MASK_MM

_MAX_LESION_COUNT = 8
_MAX_CANDIDATE_COUNT = 10  # the rest are peaks of the distortion map alone
_MAX_COUNT_WITH_CANCER_PEAKS = 12
_MIN_POOLING_RADIUS_MM = 5
_THRESHOLD_LOGIT = -4.0
_POSSIBLE_CANCER_LOGIT = -1.5
_DIAMETER_RANGE_MM = (4.0, 90.0)
_SAME_LESION_DIAMETERS = 0.55  # a peak this near to a candidate is part of it


@dataclass(frozen=True, eq=False)
class Candidate:
    """A region that the detector proposes, in the frame."""

    centre: np.ndarray
    diameter_mm: float
    logit: float
    distortion: float = _THRESHOLD_LOGIT
    attributes: np.ndarray = field(default_factory=lambda: np.zeros(len(Attribute)))
    cancer: float | None = None  # the cancer map's logit, pooled over the candidate

    @property
    def is_possible_cancer(self) -> bool:
        """Whether the cancer map alone justifies a full analysis, whatever the lesion logit."""
        return self.cancer is not None and self.cancer > _POSSIBLE_CANCER_LOGIT

    def contains_point(self, point: np.ndarray) -> bool:
        """Returns whether a point belongs to this candidate."""
        return bool(np.linalg.norm(point - self.centre) <= _SAME_LESION_DIAMETERS * self.diameter_mm)


def compute_cell_centres(rows: int, columns: int) -> np.ndarray:
    """Returns the x and y of the centre of each cell of a grid, in cells, as (rows, columns, 2)."""
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1) + 0.5


def propose_candidates(detector: NetworkCall, breast: PreprocessedImage, spacing_mm: float) -> list[Candidate]:
    """Runs the detector over a breast at spacing_mm, and returns the peaks of its maps."""
    pixels = pad_to_stride(breast.resize(spacing_mm), breast.background)
    return extract_candidates([maps[0] for maps in detector(pixels[None])], breast.mask, spacing_mm)


def extract_candidates(maps: Sequence[np.ndarray], mask: np.ndarray, spacing_mm: float) -> list[Candidate]:
    """Returns the peaks within mask of one image's detector maps, which are in the order of DetectorOutput."""
    logit, distortion, attributes, offset, log_size, *optional_maps = maps
    cell_mm = DETECTOR_STRIDE * spacing_mm
    cells = compute_cell_centres(*logit.shape)
    x, y = np.moveaxis(cells * cell_mm / MASK_MM - 0.5, -1, 0)
    in_breast = ndimage.map_coordinates(mask, [y, x], order=0)
    centres = (cells + np.moveaxis(offset, 0, -1)) * cell_mm
    diameters = np.clip(np.exp(log_size) * TYPICAL_DIAMETER_MM, *_DIAMETER_RANGE_MM)

    peak_sources = [(logit, _MAX_LESION_COUNT), (distortion, _MAX_CANDIDATE_COUNT)]
    peak_sources += [(cancer, _MAX_COUNT_WITH_CANCER_PEAKS) for cancer in optional_maps]
    candidates: list[Candidate] = []
    for activation, max_count in peak_sources:
        for window, weights in _iter_peaks(np.where(in_breast, activation, -np.inf)):
            if len(candidates) == max_count:
                break
            centre = np.tensordot(weights, centres[window])
            if any(previous.contains_point(centre) for previous in candidates):
                continue
            candidate = Candidate(
                centre=centre,
                diameter_mm=float((weights * diameters[window]).sum()),
                logit=float(logit[window].max()),
                distortion=float(distortion[window].max()),
                attributes=np.tensordot(attributes[:, *window], weights),
            )
            candidates.append(candidate)
    for cancer in optional_maps:
        candidates = [replace(candidate, cancer=_pool_cancer(candidate, cancer, centres)) for candidate in candidates]
    return candidates


def _pool_cancer(candidate: Candidate, cancer: np.ndarray, centres: np.ndarray) -> float:
    """Returns the smooth maximum of the cancer map over the cells whose predicted centres lie in candidate."""
    distances = np.linalg.norm(centres - candidate.centre, axis=-1)
    radius_mm = max(_SAME_LESION_DIAMETERS * candidate.diameter_mm, _MIN_POOLING_RADIUS_MM, distances.min())
    return float(logsumexp(CANCER_POOLING_SHARPNESS * cancer[distances <= radius_mm]) / CANCER_POOLING_SHARPNESS)


def _iter_peaks(logit: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yields the cells around each peak above the threshold, strongest first, and the weight of each cell."""
    is_peak = (logit == ndimage.maximum_filter(logit, 3)) & (logit > _THRESHOLD_LOGIT)
    for row, column in sorted(np.argwhere(is_peak), key=lambda peak: -logit[tuple(peak)]):
        window = np.s_[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2]
        yield window, softmax(logit[window])
