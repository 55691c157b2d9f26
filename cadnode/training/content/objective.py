"""The content segmenter's objective: real mammograms with artefacts drawn in, and drawn images of other things."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cadnode.corpus.dataset import CorpusImage
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.model.architecture import MASK_STRIDE
from cadnode.reader.preprocessing.content import Content, normalize_input
from cadnode.reader.preprocessing.masks import get_bounding_box
from cadnode.training.content.bands import draw_abdominal_fold, draw_label, draw_paddle_edge, draw_uniform_band
from cadnode.training.content.canvas import Canvas
from cadnode.training.content.devices import draw_dense_mass, draw_device, draw_implant, draw_small_object
from cadnode.training.content.non_mammograms import draw_non_mammogram
from cadnode.training.content.sources import SourceImage, load_source
from cadnode.training.data.augmentation import augment_intensity, sample_log_uniform
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.recipe import Augmentation

_CANVAS_SHAPES = ((288, 160), (256, 160), (256, 192), (224, 128), (288, 128), (224, 160), (320, 224))
_DIGITAL_WEIGHT = 2.5  # of a data set's images against those of film
_NON_MAMMOGRAM_FRACTION = 0.2
_CLASS_WEIGHTS = (0.5, 1.0, 2.5, 1.0, 1.5)  # by Content
_LABEL_SMOOTHING = 0.01
# Each function with its probability, in the order in which the objects overlay each other.
_TISSUE_OBJECTS = ((draw_dense_mass, 0.3), (draw_abdominal_fold, 0.25), (draw_small_object, 0.2))
_FOREIGN_OBJECTS = ((draw_implant, 0.16), (draw_device, 0.35), (draw_device, 0.1), (draw_label, 0.2))


class ContentObjective:
    """Samples a batch of whole images, and computes the content segmenter's loss on it."""

    def __init__(self, sources: dict[Path, CorpusImage], batch_size: int) -> None:
        self._sources = list(sources.items())
        self._batch_size = batch_size
        image_counts = Counter(image.dataset for image in sources.values())
        weights = np.array(
            [
                (_DIGITAL_WEIGHT if image.acquisition is Acquisition.DIGITAL else 1)
                / image_counts[image.dataset] ** 0.5
                for image in sources.values()
            ]
        )
        self._probabilities = weights / weights.sum()

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples images of one size, each with its soft labels at MASK_STRIDE."""
        shape = _CANVAS_SHAPES[random.integers(len(_CANVAS_SHAPES))]
        indices = random.choice(len(self._sources), self._batch_size, p=self._probabilities)
        paths, images = zip(*(self._sources[index] for index in indices), strict=True)
        sources = _change_processing([_crop_source(load_source(path), shape, random) for path in paths], random)
        canvases = [
            _draw_example(source, image.acquisition, random) for source, image in zip(sources, images, strict=True)
        ]
        is_transposed = random.random() < 0.15
        steps = [random.choice([1, 1, -1], 2).tolist() for _ in canvases]
        flips = [np.s_[::row_step, ::column_step] for row_step, column_step in steps]
        pairs = list(zip(canvases, flips, strict=True))
        pixels = stack_as_tensor(normalize_input(canvas.pixels)[flip] for canvas, flip in pairs)
        labels = stack_as_tensor(canvas.labels[flip] for canvas, flip in pairs)
        if is_transposed:
            pixels, labels = pixels.transpose(1, 2), labels.transpose(1, 2)
        one_hot = functional.one_hot(labels.long(), len(Content)).permute(0, 3, 1, 2).float()
        return {
            "pixels": pixels[:, None].contiguous(memory_format=torch.channels_last),
            "maps": functional.avg_pool2d(one_hot, MASK_STRIDE),
            "is_mammogram": stack_as_tensor(canvas.is_mammogram for canvas in canvases),
        }

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the cross-entropy of the mammograms' maps, and of each image's class."""
        maps, logits = network(batch["pixels"])
        is_mammogram = batch["is_mammogram"]
        map_errors = functional.cross_entropy(maps, batch["maps"], maps.new_tensor(_CLASS_WEIGHTS), reduction="none")
        targets = is_mammogram.clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
        image_error = functional.binary_cross_entropy_with_logits(logits, targets)
        return 8 * (map_errors.mean((1, 2)) * is_mammogram).mean() + image_error


def _crop_source(source: SourceImage, shape: tuple[int, int], random: np.random.Generator) -> SourceImage:
    """Zooms and shifts `source` onto `shape`. Some results are tiles, and some have a blank behind the chest wall."""
    rows, columns = get_bounding_box(source.tissue)
    zoom = np.ones(2) if random.random() < 0.4 else random.uniform(0.75, 1.2) * random.uniform(0.9, 1.1, 2)
    spare_rows = shape[0] - zoom[1] * (rows.stop - rows.start)
    left = random.choice([0, random.uniform(0, 0.25) * shape[1]], p=[0.85, 0.15]) - zoom[0] * columns.start
    top = random.choice([0, random.random()]) * spare_rows - zoom[1] * rows.start
    matrix = np.column_stack([np.diag(zoom), np.round([left, top])])
    pixels, tissue = (cv2.warpAffine(layer.astype(np.float32), matrix, shape[::-1]) for layer in source)
    if random.random() < 0.12:
        rows, columns = get_bounding_box(tissue > 0.5)
        margin = int(random.uniform(0.05, 0.2) * (rows.stop - rows.start))
        width = 1 + int(random.uniform(0.4, 0.9) * (columns.stop - columns.start))
        tile = np.zeros(shape, bool)
        tile[rows.start + margin : rows.stop - margin, columns.start : columns.start + width] = True
        pixels, tissue = pixels * tile, tissue * tile
    return SourceImage(pixels, tissue > 0.5)


def _change_processing(sources: list[SourceImage], random: np.random.Generator) -> list[SourceImage]:
    """Gives three in four of `sources` the appearance of another manufacturer's images."""
    means = np.array([source.pixels[source.tissue].mean() for source in sources])
    standardized = stack_as_tensor(source.pixels - mean for source, mean in zip(sources, means, strict=True))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(2**31)))
        changed = augment_intensity(standardized, -stack_as_tensor(means), Augmentation())[:, 0].numpy()
    return [
        source if random.random() < 0.25 else source._replace(pixels=pixels - pixels.min())
        for source, pixels in zip(sources, changed, strict=True)
    ]


def _reduce_texture(canvas: Canvas, random: np.random.Generator) -> None:
    """Lets thickness and noise outweigh the tissue's texture, as in an unprocessed image or a drawn test image."""
    padded = np.pad(canvas.labels, ((1, 1), (0, 1)))
    if random.random() < 0.5:  # the chest wall is no skin line, even with a blank behind it
        padded = np.maximum.accumulate(padded[:, ::-1], axis=1)[:, ::-1].copy()
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, :-1]
    thickness = (depth / sample_log_uniform(1, 30, random)).clip(0, 1) ** 0.4
    noise = 1 + random.uniform(0, 0.03) * canvas.sample_noise(random.uniform(0.8, 2), random)
    opacity = 1 - sample_log_uniform(0.02, 0.5, random)
    canvas.paint(opacity * canvas.tissue, random.uniform(0.3, 0.7) * thickness * noise)


def _draw_example(source: SourceImage, acquisition: Acquisition, random: np.random.Generator) -> Canvas:
    """Windows `source`, draws objects on it or replaces it, and then enhances the edges of everything."""
    white = float(np.percentile(source.pixels[source.tissue], 99.5)) * sample_log_uniform(0.8, 2.2, random)
    canvas = Canvas(source.pixels / max(white, 1e-3), source.tissue.astype(np.uint8))
    if random.random() < 0.25:
        _reduce_texture(canvas, random)
    is_digital = acquisition is Acquisition.DIGITAL  # a film has bright edges of its own, which are no bands
    bands = ((draw_paddle_edge, 0.3 * is_digital), (draw_uniform_band, 0.1))
    if random.random() < _NON_MAMMOGRAM_FRACTION:
        draw_non_mammogram(canvas, random)
    else:
        for draw, probability in (*_TISSUE_OBJECTS, *_FOREIGN_OBJECTS, *bands):
            if random.random() < probability and canvas.tissue.any():
                draw(canvas, random)
    pixels: np.ndarray = canvas.pixels.astype(np.float32)
    if random.random() < 0.3:
        pixels += random.uniform(0.1, 0.8) * (pixels - cv2.GaussianBlur(pixels, (0, 0), random.uniform(1, 6)))
    if random.random() < 0.2:
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.3, 0.6))
    if random.random() < 0.3:
        pixels += random.uniform(0, 0.08) + random.uniform(0, 0.006) * random.standard_normal(pixels.shape, np.float32)
    canvas.pixels = pixels.clip(0, 1)
    return canvas
