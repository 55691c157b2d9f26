"""The calcification filter's objective: synthetic and labelled calcifications, against images that have none."""

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from cadnode.reader.calcifications.detection import NoiseNormalisedImage
from cadnode.reader.inference.device import add_channel_dimension
from cadnode.training.data.cache import TrainingImage
from cadnode.training.data.synthetic_calcifications import synthesize_calcifications, synthesize_vessel
from cadnode.training.data.tiles import load_labelled_sources, load_negative_sources
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.recipe import Recipe

_TILE_PX = 96
_MAX_PATCHES_PER_TILE = 5
_MATCH_PX = 2.5
_TILE_FRACTIONS = {"labelled": 0.15, "synthetic": 0.3, "vessel": 0.17, "normal": 0.38}


class CalcificationObjective:
    """Samples a batch of patches round bright points, and computes the calcification filter's loss on it."""

    def __init__(self, cases: list[TrainingImage], recipe: Recipe) -> None:
        self._batch_size = recipe.calcification_filter.batch_size
        self._negative_sources = load_negative_sources(cases)
        self._labelled_sources = load_labelled_sources(cases)

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples patches, each with whether it shows a calcification."""
        examples: list[tuple[np.ndarray, bool]] = []
        while len(examples) < self._batch_size:
            examples += self._sample_examples(random)
        patches, labels = zip(*examples[: self._batch_size], strict=True)
        return {"patches": stack_as_tensor(patches), "labels": stack_as_tensor(labels)}

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the cross-entropy of calcifications against other bright points."""
        logits = network(add_channel_dimension(batch["patches"]))
        return cross_entropy(logits, 0.005 + 0.99 * batch["labels"])

    def _sample_examples(self, random: np.random.Generator) -> list[tuple[np.ndarray, bool]]:
        """Returns a few patches of one tile, each with whether it shows a calcification."""
        content = random.choice(list(_TILE_FRACTIONS), p=list(_TILE_FRACTIONS.values()))
        is_labelled = content == "labelled" and bool(self._labelled_sources)
        sources = self._labelled_sources if is_labelled else self._negative_sources
        source = sources[random.integers(len(sources))]
        rank = random.random() ** 3 if content == "normal" else random.random()  # the highest points are the hardest
        tile = source.extract_tile(rank, _TILE_PX, random)
        calcifications = np.empty((0, 2))
        if is_labelled:
            calcifications = np.full((1, 2), _TILE_PX / 2)
        elif content in ("labelled", "synthetic"):
            tile, calcifications = synthesize_calcifications(tile, random)
        elif content == "vessel":
            tile = synthesize_vessel(tile, random)

        image = NoiseNormalisedImage(source.simulate_vendor_processing(tile, random))
        coordinates, _ = image.find_peaks()
        distance = np.linalg.norm(coordinates[:, None] - calcifications, axis=-1).min(axis=1, initial=np.inf)
        is_calcification = distance < _MATCH_PX
        is_known = is_calcification if is_labelled else is_calcification | (distance > 3 * _MATCH_PX)
        indices = np.flatnonzero(is_known)
        if len(calcifications):
            indices = random.permutation(indices)
        indices = indices[:_MAX_PATCHES_PER_TILE]
        patches = [patch.T if random.random() < 0.5 else patch for patch in image.extract_patches(coordinates[indices])]
        return list(zip(patches, is_calcification[indices], strict=True))
