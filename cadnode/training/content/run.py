"""Trains the content segmenter, and saves its graph and weights. It resumes from an existing run directory."""

from functools import partial
from pathlib import Path

import cv2
import torch
from rich.progress import Progress
from torch import Tensor, nn

from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import CadnodeError
from cadnode.reader.model.architecture import Architecture
from cadnode.reader.model.networks import OutliningNetwork
from cadnode.reader.model.onnx_export import export_graph
from cadnode.reader.model.weight_files import serialize_weights
from cadnode.reader.preprocessing.content import NETWORK_NAME, Content
from cadnode.training.content.objective import ContentObjective
from cadnode.training.content.sources import cache_source
from cadnode.training.networks.training_context import TrainingContext
from cadnode.training.progress import RunProgress
from cadnode.training.recipe import Recipe
from cadnode.training.run_directory import validate_run_directory
from cadnode.training.workers import map_images


class ContentSegmenter(OutliningNetwork):
    """Maps the Content of a whole image, and scores whether it is a mammogram."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, imagenet, maps=len(Content))
        self.mammogram = nn.Conv2d(2 * architecture.head_channels, 2, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the maps, and of each image. Attention pooling lets the latter ignore any padding."""
        *shallow, deepest = self.backbone(pixels)
        context = self.context(deepest)
        cells = self.mammogram(context).float().flatten(2)
        return self.decode(context, shallow), (cells[:, 0] * cells[:, 1].softmax(1)).sum(1)


def train_content_segmenter(
    images: list[CorpusImage], recipe: Recipe, run_directory: Path, device: torch.device, bars: Progress
) -> Path:
    """Trains on `images` but for the recipe's test folds and data sets. Returns the directory of the weights."""
    cv2.setNumThreads(1)
    progress = RunProgress(bars)
    validate_run_directory(run_directory, images, (), recipe, None)
    images = [
        image for image in images if image.fold not in recipe.test_folds and image.dataset not in recipe.test_datasets
    ]
    cache = partial(cache_source, cache_directory=run_directory / "cache")
    paths = map_images(cache, images, run_directory, progress, "Preparing")
    sources = {path: image for path, image in zip(paths, images, strict=True) if isinstance(path, Path)}
    if not sources:
        raise CadnodeError("No image outside the recipe's test_folds and test_datasets shows a breast.")

    config = recipe.content_segmenter
    context = TrainingContext([], recipe, None, run_directory, run_directory, device, 0, progress)
    create = partial(context.create_network, ContentSegmenter, config.architecture)
    trainer = context.open_trainer(NETWORK_NAME, config, create)
    network = context.run_trainer(NETWORK_NAME, trainer, partial(ContentObjective, sources, config.batch_size))

    weights = {key: tensor.cpu().numpy() for key, tensor in network.state_dict().items()}
    files = serialize_weights(NETWORK_NAME, weights) | {f"{NETWORK_NAME}.onnx": export_graph(NETWORK_NAME, network, 0)}
    output_directory = run_directory / "weights"
    output_directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (output_directory / name).write_bytes(content)
    return output_directory
