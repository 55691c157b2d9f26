"""The second stage: classifies a fine-scale crop of each candidate."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from skimage import measure

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.masses.candidates import Candidate
from cadnode.reader.model.architecture import TYPICAL_DIAMETER_MM
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.reader.preprocessing.geometry import Affine

# Both chosen on the validation patients: a region falls a little short of the labelled box.
_EDGE_LOGIT = -1.0
_BOX_OVER_REGION = 1.06
_MIN_LOGIT_RISE = 1.5  # of the logit, from a lesion's edge to its peak
_MIN_PROMISING_LOGIT_SUM = -2.0  # the sum of both networks' logits


@dataclass(frozen=True, eq=False)
class VerifiedCandidate:
    """A candidate, with the verifier's outputs."""

    candidate: Candidate
    is_promising: bool  # whether it might get a mark, and so is classified again and outlined precisely
    logit: float
    distortion: float
    attributes: np.ndarray
    crop: np.ndarray
    inside: np.ndarray  # for each pixel of the crop, the logit that it belongs to the lesion
    to_frame: Affine

    @property
    def _middle(self) -> tuple[slice, ...]:
        return tuple(slice(side // 4, side - side // 4) for side in self.inside.shape)

    @property
    def edge_level(self) -> float:
        """The logit at the lesion's edge. It is lowered for a faint candidate, so that each has a region."""
        peak = float(self.inside[self._middle].max())
        return min(_EDGE_LOGIT, peak - _MIN_LOGIT_RISE)

    @property
    def region(self) -> np.ndarray:
        """The mask of the region that covers most of the crop's middle."""
        regions = measure.label(self.inside > self.edge_level, connectivity=1)
        areas = np.bincount(regions[self._middle].ravel())
        return regions == 1 + areas[1:].argmax()

    def recenter(self) -> Candidate:
        """Returns the candidate with the centre and diameter that the verifier found."""
        [region] = measure.regionprops(self.region.astype(np.uint8))
        top, left, bottom, right = region.bbox
        centre = self.to_frame(np.array([left + right, top + bottom]) / 2)
        side_px = math.sqrt((right - left) * (bottom - top))
        return replace(self.candidate, centre=centre, diameter_mm=_BOX_OVER_REGION * side_px * self.to_frame.scale)


def build_crop_window(centre: np.ndarray, diameter_mm: float, side_px: int, pose: np.ndarray | None = None) -> Affine:
    """Returns the map from a crop of `side_px` to the frame. Its scale follows `diameter_mm`, plus a margin."""
    if pose is None:
        pose = np.eye(2)
    pixel_mm = (2 * diameter_mm + 8) / side_px
    return Affine.from_window(centre, side_px, pose * pixel_mm)


def compute_log_size(diameter_mm: float) -> float:
    """Returns a diameter on the scale that the networks use."""
    return float(np.log(diameter_mm / TYPICAL_DIAMETER_MM))


def classify_candidates(
    verifier: NetworkCall,
    side_px: int,
    breast: PreprocessedImage,
    candidates: list[Candidate],
    acquisition: Acquisition,
) -> list[VerifiedCandidate]:
    """Runs `verifier` on each of `candidates`. A promising one is averaged with its rotation by 180 degrees."""
    if not candidates:
        return []
    windows = [build_crop_window(candidate.centre, candidate.diameter_mm, side_px) for candidate in candidates]
    crops = np.stack([breast.crop(window, side_px) for window in windows])
    sizes = np.array([compute_log_size(candidate.diameter_mm) for candidate in candidates])
    is_digital = np.full_like(sizes, acquisition is Acquisition.DIGITAL)
    outputs = verifier(crops, sizes, is_digital)
    logit, distortion, attributes, inside = outputs

    detector_logit = np.array([candidate.logit for candidate in candidates])
    is_promising = detector_logit + logit > _MIN_PROMISING_LOGIT_SUM
    is_promising |= [candidate.is_possible_cancer for candidate in candidates]
    if is_promising.any():
        rotated_outputs = _classify_rotated(
            verifier, crops[is_promising], sizes[is_promising], is_digital[is_promising]
        )
        for output, rotated_output in zip(outputs, rotated_outputs, strict=True):
            output[is_promising] = (output[is_promising] + rotated_output) / 2
    return [
        VerifiedCandidate(
            candidate=candidate,
            is_promising=bool(is_promising[i]),
            logit=float(logit[i]),
            distortion=float(distortion[i]),
            attributes=attributes[i],
            crop=crops[i],
            inside=cv2.resize(inside[i], (side_px, side_px), interpolation=cv2.INTER_CUBIC),
            to_frame=windows[i],
        )
        for i, candidate in enumerate(candidates)
    ]


def _classify_rotated(
    verifier: NetworkCall, crops: np.ndarray, sizes: np.ndarray, is_digital: np.ndarray
) -> list[np.ndarray]:
    """Returns the verifier's outputs for `crops` rotated by 180 degrees, with its maps rotated back."""
    logit, distortion, attributes, inside = verifier(_rotate_180(crops), sizes, is_digital)
    return [logit, distortion, attributes, _rotate_180(inside)]


def _rotate_180(images: np.ndarray) -> np.ndarray:
    return images[:, ::-1, ::-1]
