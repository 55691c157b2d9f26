"""Crops of the worst misses and the strongest false positives."""

from typing import NamedTuple

import cv2
import numpy as np

from cadnode.corpus.dataset import CorpusImage
from cadnode.evaluation.froc import find_best_hit, is_hit
from cadnode.evaluation.metrics import DatasetMetrics
from cadnode.evaluation.metrics.by_lesion import DetectionMetrics
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.results.lesion_codes import KINDS

_MAX_TILE_COUNT = 8
_SIDE_PX = 260
_MIN_SIDE_MM = 30


class Tile(NamedTuple):
    """An image in a gallery."""

    caption: str
    jpeg: bytes


class _Misdetection(NamedTuple):
    score: float
    image: CorpusImage
    box: np.ndarray


def render_galleries(metrics: DatasetMetrics) -> dict[str, list[Tile]]:
    """Returns, by title, the galleries of a data set."""
    tiles = {}
    for detection in metrics.detections:
        if not detection.can_identify_false_positives:
            continue
        terms = KINDS[detection.kind]
        for name, errors in (
            ("missed", _list_false_negatives(detection)),
            ("false positives", _list_false_positives(detection)),
        ):
            worst = errors[:_MAX_TILE_COUNT]
            if worst:
                title = f"{terms.title}: {name} ({len(worst)} of {len(errors)})"
                tiles[title] = [_render_tile(error, terms.colour) for error in worst]
    return tiles


def _list_false_negatives(detection: DetectionMetrics) -> list[_Misdetection]:
    errors = []
    for lesion in detection.lesions:
        prediction = lesion.prediction
        if prediction.assessment and not any(is_hit(lesion.label, mark) for mark in prediction.shown):
            hit = find_best_hit(lesion.label, prediction.findings, detection.kind)
            errors.append(_Misdetection(hit.score if hit else 0, lesion.image, lesion.label.box))
    return sorted(errors, key=lambda error: error.score)


def _list_false_positives(detection: DetectionMetrics) -> list[_Misdetection]:
    errors = [
        _Misdetection(mark.score, prediction.image, np.array(mark.box))
        for prediction in detection.complete
        for mark in detection.list_false_marks(prediction)
    ]
    return sorted(errors, key=lambda error: error.score, reverse=True)


def _render_tile(error: _Misdetection, colour: tuple[int, int, int]) -> Tile:
    mammogram = error.image.load_mammogram()
    corners = error.box.reshape(2, 2)
    spacing = np.array([mammogram.column_spacing_mm, mammogram.row_spacing_mm])
    side_mm = max(_MIN_SIDE_MM, 2.5 * (np.diff(corners, axis=0) * spacing).max())
    window = Affine.from_window(corners.mean(axis=0), _SIDE_PX, np.diag(side_mm / _SIDE_PX / spacing))
    crop = resample(mammogram.pixels.astype(np.float32), 1, window, _SIDE_PX, 0)

    black, white = np.percentile(crop[crop > 0], [1, 99.9]) if crop.any() else (0, 1)
    intensities = np.interp(crop, (black, white), (0, 255)).astype(np.uint8)
    image = cv2.cvtColor(intensities, cv2.COLOR_GRAY2BGR)
    top_left, bottom_right = window.invert()(corners).round().astype(int).tolist()
    cv2.rectangle(image, top_left, bottom_right, colour[::-1])
    _, jpeg = cv2.imencode(".jpg", image)
    return Tile(f"{error.image.image_id}, score {error.score:.2f}", jpeg.tobytes())
