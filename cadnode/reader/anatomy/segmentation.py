"""Finds the parts of a breast: its outline, the pectoral muscle, the nipple, and how dense its tissue is."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.anatomy.nipple import find_nipple
from cadnode.reader.anatomy.skin_line import trace_skin_line
from cadnode.reader.anatomy.skin_thickness import measure_skin_thickening_mm
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.architecture import LARGEST_STRIDE
from cadnode.reader.model.linear_scorers import Features
from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage
from cadnode.reader.preprocessing.masks import MASK_MM, compute_area_mm2, find_largest_region, open_mask
from cadnode.reader.preprocessing.resampling import shrink

OVERVIEW_MM = 1.6
_CANVAS_PX = 160  # the minimum input size, as in training
_MIN_MUSCLE_MM2 = 150
_MIN_MUSCLE_EDGE_MM = 40
_MAX_MUSCLE_EDGE_SLOPE = 0.7
_CHEST_WALL_MM = 15


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The parts of a breast, as masks in the frame."""

    breast: np.ndarray  # with the muscle, without labels, tape and devices
    muscle: np.ndarray
    density: Features
    forward: np.ndarray  # the direction from the chest wall, or from the muscle's edge, to the nipple
    nipple: np.ndarray | None  # None if it lies outside the image
    skin_thickening_mm: float

    @property
    def tissue(self) -> np.ndarray:
        """The breast without the muscle."""
        return self.breast & ~self.muscle


def build_overview(breast: PreprocessedImage) -> np.ndarray:
    """Returns the tissue segmenter's input, at OVERVIEW_MM."""
    return shrink(breast.coarse, round(OVERVIEW_MM / COARSE_MM))


def find_anatomy(segmenter: NetworkCall, breast: PreprocessedImage) -> Anatomy:
    """Segments a breast, upright and upside down, so that it does not matter how it was stored."""
    canvas, top = _pad_to_canvas(build_overview(breast), breast.background)
    logits, levels = segmenter(np.stack([canvas, canvas[::-1]]))
    in_breast, in_muscle, is_dense = expit(logits).swapaxes(0, 1)
    tissue = in_breast * (1 - in_muscle)
    density = {"level": float(levels.mean()), "dense_share": float((tissue * is_dense).sum() / tissue.sum())}

    body_logits, muscle_logits, _ = logits[0] + logits[1, :, ::-1]
    body = _to_frame_mask(body_logits, canvas.shape, top, breast.mask.shape)
    body = find_largest_region(body & (breast.mask | (breast.obscured & breast.silhouette)), connectivity=1)
    muscle = _select_pectoral_muscle(_to_frame_mask(muscle_logits, canvas.shape, top, breast.mask.shape) & body)
    if body.sum() < 0.5 * breast.mask.sum():  # implausible segmentation: search the whole mask
        body = breast.mask
        muscle = np.zeros_like(body)
    if breast.acquisition is Acquisition.DIGITAL:  # on film, what the segmenter leaves out is fog and tape
        body = body | open_mask(breast.silhouette & ~body, 4)
    forward = _compute_forward_direction(muscle)
    line = trace_skin_line(breast, find_largest_region(body))
    nipple = find_nipple(breast, line, forward)
    return Anatomy(body & ~breast.obscured, muscle, density, forward, nipple, measure_skin_thickening_mm(breast, line))


def _select_pectoral_muscle(segmented: np.ndarray) -> np.ndarray:
    """Keeps the largest region, if it is large enough and reaches the chest wall."""
    muscle = find_largest_region(segmented, connectivity=1)
    is_at_chest_wall = muscle[:, : round(_CHEST_WALL_MM / MASK_MM)].any()
    if is_at_chest_wall and compute_area_mm2(muscle) >= _MIN_MUSCLE_MM2:
        return muscle
    return np.zeros_like(muscle)


def _compute_forward_direction(muscle: np.ndarray) -> np.ndarray:
    """Returns the direction at right angles to the muscle's edge, or to the chest wall if too little of it shows."""
    rows = np.flatnonzero(muscle.any(axis=1))
    if len(rows) * MASK_MM < _MIN_MUSCLE_EDGE_MM:
        return np.array([1.0, 0.0])
    slope, _ = np.polyfit(rows, muscle[rows].sum(axis=1), 1)
    slope = np.clip(slope, -_MAX_MUSCLE_EDGE_SLOPE, _MAX_MUSCLE_EDGE_SLOPE)
    return np.array([1, -slope]) / np.hypot(1, slope)


def _pad_to_canvas(image: np.ndarray, background: float) -> tuple[np.ndarray, int]:
    """Pads an image to a size that the network takes, and returns it with the number of rows added above."""
    rows, columns = image.shape
    height, width = (max(_CANVAS_PX, length + -length % LARGEST_STRIDE) for length in image.shape)
    top = (height - rows) // 4 * 2
    padding = (top, height - rows - top), (0, width - columns)
    return np.pad(image, padding, constant_values=background), top


def _to_frame_mask(logits: np.ndarray, canvas_shape: tuple[int, ...], top: int, shape: tuple[int, ...]) -> np.ndarray:
    """Resamples `logits` from the canvas to a mask of `shape` at MASK_MM."""
    zoom = round(OVERVIEW_MM / MASK_MM)
    height, width = canvas_shape
    enlarged = cv2.resize(logits, (zoom * width, zoom * height), interpolation=cv2.INTER_CUBIC)
    enlarged = np.pad(enlarged, (0, zoom))  # the overview's size was rounded
    return enlarged[zoom * top : zoom * top + shape[0], : shape[1]] > 0
