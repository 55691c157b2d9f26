"""The cluster classifier's objective: real calcification findings, real false candidates, and synthetic patterns.

Findings come mostly from patches, and false candidates from whole images. So that the source does not predict the
label, patterns of both classes are synthesized in normal tissue, and normal tissue is overlaid on the findings.
"""

from collections import Counter
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from cadnode.reader.calcifications.detection import NoiseNormalisedImage
from cadnode.reader.inference.device import add_channel_dimension
from cadnode.reader.model.architecture import CLUSTER_CROP_PX
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.training.data.augmentation import sample_pose
from cadnode.training.data.calcification_patterns import synthesize_benign_pattern, synthesize_suspicious_group
from cadnode.training.data.cluster_examples import TILE_PX, ClusterExample, ExampleGroup
from cadnode.training.data.sampling import WeightedPool
from cadnode.training.data.synthetic_calcifications import estimate_noise_level
from cadnode.training.data.tiles import simulate_tile_processing
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.networks.losses import compute_attribute_loss, smooth_labels
from cadnode.training.recipe import Recipe

_GROUP_FRACTIONS = {
    ExampleGroup.MALIGNANT_PATCH: 0.3,
    ExampleGroup.BENIGN_PATCH: 0.2,
    ExampleGroup.PATCH_BACKGROUND: 0.06,
    ExampleGroup.IMAGE_POSITIVE: 0.06,
    ExampleGroup.IMAGE_NEGATIVE: 0.38,
}
_SYNTHETIC_BENIGN_FRACTION = 0.18  # of the image negatives
_SYNTHETIC_SUSPICIOUS_FRACTION = 0.12
_OVERLAY_PROBABILITY = 0.3
_TRUNCATION_PROBABILITY = 0.25  # that a crop loses its border, as that of a small patch does
_OFF_CENTRE_PX = 7
_CENTRE = np.full(2, CLUSTER_CROP_PX // 2)


class _MaskedCrop(NamedTuple):
    pixels: np.ndarray
    is_valid: np.ndarray  # False outside the source image


class ClusterObjective:
    """Samples a batch of crops, and computes the cluster classifier's loss on it."""

    def __init__(self, examples: list[ClusterExample], recipe: Recipe) -> None:
        self._batch_size = recipe.cluster_classifier.batch_size
        self._limits = recipe.augmentation.model_copy(update={"zoom": 0.15, "shear": 0.1})
        totals: Counter[ExampleGroup] = Counter()
        for example in examples:
            totals[example.group] += example.weight  # type: ignore[assignment]
        self._examples = WeightedPool(
            (example, _GROUP_FRACTIONS[example.group] * example.weight / totals[example.group]) for example in examples
        )
        # The faintest false candidates are closest to plain tissue.
        self._normal_tissue = WeightedPool(
            (example, example.weight**-2)
            for example in examples
            if example.group is ExampleGroup.IMAGE_NEGATIVE and example.suspicious == 0
        )

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples crops, with the targets in the order of ClusterOutput."""
        crops, targets = zip(*(self._sample_example(random) for _ in range(self._batch_size)), strict=True)
        return {"crops": stack_as_tensor(crops).half(), "targets": stack_as_tensor(targets)}

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the errors of both logits, where their targets are known."""
        logits = torch.stack(network(add_channel_dimension(batch["crops"].float())), 1)
        return compute_attribute_loss(logits, smooth_labels(batch["targets"]), torch.ones_like(logits)).mean()

    def _sample_example(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        example = self._examples.sample(random)
        targets = np.array([example.suspicious, example.malignant], float)
        pixels, is_valid = self._sample_crop(example, random)
        if example.group is ExampleGroup.IMAGE_NEGATIVE:
            choice = random.random()
            if choice < _SYNTHETIC_SUSPICIOUS_FRACTION:
                pixels = synthesize_suspicious_group(pixels, random.normal(_CENTRE, _OFF_CENTRE_PX), random)
                targets = np.array([1, 0.6])
            elif choice < _SYNTHETIC_SUSPICIOUS_FRACTION + _SYNTHETIC_BENIGN_FRACTION:
                pixels = synthesize_benign_pattern(pixels, random.normal(_CENTRE, _OFF_CENTRE_PX), random)
        if self._normal_tissue and random.random() < _OVERLAY_PROBABILITY:
            overlay = self._sample_crop(self._normal_tissue.sample(random), random).pixels
            texture = overlay - cv2.blur(overlay, (25, 25))
            gain = (
                random.uniform(0.3, 0.9)
                * estimate_noise_level(pixels[::2, ::2])
                / estimate_noise_level(overlay[::2, ::2])
            )
            pixels = pixels + np.float32(gain) * texture
        crop = NoiseNormalisedImage(simulate_tile_processing(pixels, 1, random)).extract_cluster_crop(_CENTRE)
        if random.random() < _TRUNCATION_PROBABILITY:
            pose = sample_pose(random, self._limits) / random.uniform(35, 90, (2, 1))
            window = Affine.from_window(np.ones(2), CLUSTER_CROP_PX, pose)
            is_valid &= resample(np.ones((32, 32), np.float32), 1 / 16, window, CLUSTER_CROP_PX, 0) > 0.5
        return crop * is_valid, targets

    def _sample_crop(self, example: ClusterExample, random: np.random.Generator) -> _MaskedCrop:
        """Returns a random crop of example's tile. Beyond the source image it is mirrored, for the noise estimate."""
        tile = example.load_tile()
        is_valid = ~np.isnan(tile)
        rows, columns = np.flatnonzero(is_valid.any(axis=1)), np.flatnonzero(is_valid.any(axis=0))
        padding = (rows[0], TILE_PX - 1 - rows[-1], columns[0], TILE_PX - 1 - columns[-1])
        valid_part = tile[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        filled = cv2.copyMakeBorder(valid_part, *map(int, padding), cv2.BORDER_REFLECT)  # type: ignore[call-overload]
        centre = random.normal(TILE_PX / 2, _OFF_CENTRE_PX, 2)
        window = Affine.from_window(centre, CLUSTER_CROP_PX, sample_pose(random, self._limits))
        pixels = cv2.warpAffine(
            filled,
            np.column_stack([window.linear, window.offset]),
            (CLUSTER_CROP_PX, CLUSTER_CROP_PX),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,  # linear interpolation would blur the calcifications
            borderMode=cv2.BORDER_REFLECT,
        )
        return _MaskedCrop(pixels, resample(is_valid.astype(np.float32), 1, window, CLUSTER_CROP_PX, 0) > 0.5)
