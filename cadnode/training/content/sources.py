"""Prepares the corpus's images for the content segmenter: whole, at MASK_MM, and with the chest wall on the left."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import UnreadableImageError
from cadnode.reader.preprocessing.borders import find_content_box
from cadnode.reader.preprocessing.breast import estimate_orientation, orient_to_frame
from cadnode.reader.preprocessing.cleaning import resample_to_scales
from cadnode.reader.preprocessing.foreground import find_foreground
from cadnode.reader.preprocessing.masks import get_bounding_box
from cadnode.reader.preprocessing.resampling import resize_by_area
from cadnode.training.data.cache import get_cache_path


class SourceImage(NamedTuple):
    """A real mammogram, with the tissue mask that thresholding gives as its pseudo-label."""

    pixels: np.ndarray  # standardized within the tissue, with the background at 0
    tissue: np.ndarray


def cache_source(image: CorpusImage, cache_directory: Path) -> Path | str:
    """Returns the file for `load_source`, and writes it unless it exists. Returns the reason if no breast is found."""
    path = get_cache_path(cache_directory, image.image_id).with_suffix(".npz")
    if path.exists():
        return path
    try:
        mammogram = image.load_mammogram()
        _, whole = resample_to_scales(mammogram.pixels, mammogram, resize_by_area)
        small = whole[find_content_box(whole, mammogram.acquisition)]
        foreground = find_foreground(small, mammogram.acquisition)
    except UnreadableImageError as reason:
        return str(reason)
    axes = estimate_orientation(foreground.body[get_bounding_box(foreground.body)])
    pixels = ((small - foreground.background_level) / small[foreground.core].std()).clip(min=0).astype(np.float16)
    cache_directory.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, pixels=orient_to_frame(pixels, axes), tissue=orient_to_frame(foreground.tissue, axes))
    return temporary_path.replace(path)


def load_source(path: Path) -> SourceImage:
    """Reads a file of `cache_source`."""
    with np.load(path) as stored:
        return SourceImage(stored["pixels"].astype(np.float32), stored["tissue"])
