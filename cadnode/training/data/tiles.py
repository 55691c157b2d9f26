"""Extracts tiles of fine detail from corpus images, and simulates other manufacturers' processing on them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cadnode.reader.calcifications.detection import (
    DETAIL_MM,
    NoiseNormalisedImage,
    can_resolve_calcifications,
    exclude_skin,
    find_peaks_in_mask,
    resample_detail,
)
from cadnode.training.data.cache import TrainingImage


@dataclass(frozen=True, eq=False)
class TileSource:
    """A breast at DETAIL_MM, and the candidate centres of its tiles."""

    detail: np.ndarray
    coordinates: np.ndarray  # (row, column)

    @cached_property
    def _tissue_level(self) -> float:
        """The median intensity of its tissue."""
        intensities = self.detail[::8, ::8]
        return float(np.median(intensities[intensities >= 0.1 * intensities.max()]))

    def extract_tile(self, rank: float, side_px: int, random: np.random.Generator) -> np.ndarray:
        """Returns a randomly mirrored tile around one of `coordinates`: the first at `rank` 0, the last near 1."""
        centre = self.coordinates[int(rank * len(self.coordinates))]
        tile = cv2.getRectSubPix(self.detail, (side_px, side_px), (centre[::-1] - 0.5).tolist())
        return np.ascontiguousarray(tile[:: random.choice([-1, 1]), :: random.choice([-1, 1])])

    def simulate_vendor_processing(self, tile: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Gives one of its tiles another tone, noise, sharpness and pixel size."""
        return simulate_tile_processing(tile, self._tissue_level, random)


def simulate_tile_processing(tile: np.ndarray, level: float, random: np.random.Generator) -> np.ndarray:
    """Returns tile with a random tone curve, noise, sharpness and pixel size. level is its tissue's typical value."""
    if random.random() < 0.5:  # an S-curve flattens bright points, and turns the skin into a ridge
        tile = np.tanh((tile / level - 1 - random.normal(0, 0.15)) / random.uniform(0.4, 1.2))
    if random.random() < 0.6:
        noise_level = np.abs(tile - cv2.GaussianBlur(tile, (0, 0), 1.2)).mean()
        noise = cv2.GaussianBlur(random.standard_normal(tile.shape, np.float32), (0, 0), random.uniform(0.2, 0.8))
        tile = tile + noise * np.float32(random.uniform(0, 1.8) * noise_level / noise.std())
    if random.random() < 0.5:
        sharpening = np.float32(random.uniform(-0.8, 2))
        tile = tile + sharpening * (tile - cv2.GaussianBlur(tile, (0, 0), random.uniform(0.7, 2.5)))
    if random.random() < 0.25:
        side = round(len(tile) * random.uniform(0.57, 0.88))
        coarse = cv2.resize(tile, (side, side), interpolation=cv2.INTER_AREA)
        tile = cv2.resize(coarse, tile.shape, interpolation=cv2.INTER_CUBIC)
    return tile


def is_free_of_calcifications(case: TrainingImage) -> bool:
    """Returns whether an image can give negatives. In any other, an unboxed bright point may be a calcification."""
    return case.image.has_calcifications is False and can_resolve_calcifications(case.image.load_mammogram())


def load_negative_sources(cases: list[TrainingImage]) -> list[TileSource]:
    """Returns the images without calcifications, each with its bright points, highest first."""
    sources = []
    for case in filter(is_free_of_calcifications, cases):
        breast = case.load_breast()
        detail = resample_detail(case.image.load_mammogram(), breast)
        coordinates, _ = find_peaks_in_mask(NoiseNormalisedImage(detail), exclude_skin(breast.depth_mm > 5))
        if len(coordinates):
            sources.append(TileSource(detail, coordinates))
    return sources


def load_labelled_sources(cases: list[TrainingImage]) -> list[TileSource]:
    """Returns the images with labelled single calcifications, each with their coordinates."""
    sources = []
    for case in cases:
        boxes = [label.box.reshape(2, 2) for label in case.image.labels if label.kind == "calcification"]
        if boxes:
            centres = case.to_stored.invert()(np.mean(boxes, axis=1))
            coordinates = (centres[:, ::-1] / DETAIL_MM).astype(int)
            sources.append(TileSource(resample_detail(case.image.load_mammogram(), case.load_breast()), coordinates))
    return sources
