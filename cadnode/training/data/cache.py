"""Keeps preprocessed images on disk, so that a run's memory does not grow with the pixels of its corpus."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import UnreadableImageError
from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage, find_breast, select_source_spacing
from cadnode.reader.preprocessing.cleaning import FINE_MM
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.reader.preprocessing.masks import MASK_MM
from cadnode.reader.preprocessing.parameters import Preprocessing
from cadnode.training.data.annotations import AnnotatedImage, map_lesions

_QUANTIZATION = np.float32(2048)  # int16 steps in one standard deviation; OpenCV cannot warp float16
_NPZ_FIELDS = [
    field.name
    for field in fields(PreprocessedImage)
    if field.name not in ("fine", "to_stored", "acquisition", "spacing_mm")
]


@dataclass(frozen=True, eq=False)
class TrainingImage(AnnotatedImage):
    """An annotated image whose preprocessed pixels are in `directory`."""

    directory: Path
    background: float
    to_stored: Affine
    size_mm: tuple[float, float]  # the frame's height and width

    def crop(self, to_frame: Affine, side_px: int, nominal_mm: float | None = None) -> np.ndarray:
        """Does what PreprocessedImage.crop does. nominal_mm, if given, selects the source image in place of
        to_frame.scale.
        """
        spacing_mm = select_source_spacing(nominal_mm or to_frame.scale)
        pixels = np.load(self.directory / f"{spacing_mm}.npy", mmap_mode="r")
        return resample(pixels, spacing_mm, to_frame, side_px, float(self.background * _QUANTIZATION)) / _QUANTIZATION

    def sample_point(self, random: np.random.Generator, margin_mm: float = 0) -> np.ndarray:
        """Returns a random point of the breast's mask, at least margin_mm from its edge if there is one."""
        depth = np.load(self.directory / "depth.npy")
        indices = np.flatnonzero(depth > min(margin_mm, depth.max() / 2))
        row, column = np.unravel_index(random.choice(indices), depth.shape)
        return (np.array([column, row]) + 0.5) * MASK_MM

    def load_breast(self) -> PreprocessedImage:
        """Reads the whole preprocessed image."""
        with np.load(self.directory / "breast.npz") as stored:
            values: dict[str, Any] = {name: stored[name][()] for name in _NPZ_FIELDS}
        fine = np.load(self.directory / f"{FINE_MM}.npy") / _QUANTIZATION
        values["background"] = self.background
        return PreprocessedImage(fine=fine, to_stored=self.to_stored, acquisition=self.image.acquisition, **values)


def get_cache_path(cache_directory: Path, key: str) -> Path:
    """Returns a path for key, which may hold any character."""
    return cache_directory / hashlib.sha256(key.encode()).hexdigest()[:20]


def cache_image(image: CorpusImage, cache_directory: Path, preprocessing: Preprocessing) -> TrainingImage | str:
    """Preprocesses image as the reader does, unless it is cached. Returns the reason if the reader refuses it."""
    directory = get_cache_path(cache_directory, image.image_id)
    if not directory.exists():
        try:
            _write_breast(find_breast(image.load_mammogram(), preprocessing), directory)
        except UnreadableImageError as reason:
            return str(reason)
    with np.load(directory / "breast.npz") as stored:
        to_stored = Affine(stored["linear"], stored["offset"])
        row_count, column_count = stored["mask"].shape
        background = float(stored["background"])
    size_mm = row_count * MASK_MM, column_count * MASK_MM
    return TrainingImage(image, map_lesions(image, to_stored), directory, background, to_stored, size_mm)


def _write_breast(breast: PreprocessedImage, directory: Path) -> None:
    temporary_directory = directory.with_suffix(".partial")
    temporary_directory.mkdir(parents=True, exist_ok=True)
    for spacing_mm in (FINE_MM, COARSE_MM):
        quantized = (breast.resize(spacing_mm) * _QUANTIZATION).round().astype(np.int16)
        np.save(temporary_directory / f"{spacing_mm}.npy", quantized)
    np.save(temporary_directory / "depth.npy", breast.depth_mm)
    values = {name: getattr(breast, name) for name in _NPZ_FIELDS}
    np.savez(temporary_directory / "breast.npz", **values, **vars(breast.to_stored))
    temporary_directory.replace(directory)
