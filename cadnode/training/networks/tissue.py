"""The tissue segmenter's objective: labelled tissue maps, density grades, and pseudo-labels for unlabelled images."""

from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.anatomy.segmentation import OVERVIEW_MM, build_overview
from cadnode.reader.masses.candidates import compute_cell_centres
from cadnode.reader.model.architecture import MASK_STRIDE
from cadnode.reader.model.networks import TissueOutput
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.reader.preprocessing.masks import MASK_MM
from cadnode.training.data.augmentation import augment_intensity, sample_pose
from cadnode.training.data.cache import TrainingImage
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.recipe import Recipe

_PSEUDO_LABEL_WEIGHT = 0.3
_LABEL_WEIGHTS = np.array([1, 2, 0.3])[:, None, None]  # of breast, muscle and dense tissue
_DENSITY_NOISE = 0.25  # a grade is a bin, so errors this small cost little
_BREAST = 0  # the layers of the maps
_MUSCLE = 1


class _TissueExample(NamedTuple):
    pixels: np.ndarray
    background: float
    maps: np.ndarray
    loss_weight: np.ndarray
    density: int  # 0 if it is not to be learned


class TissueObjective:
    """Samples a batch of whole breasts, and computes the tissue segmenter's loss on it."""

    def __init__(self, cases: list[TrainingImage], recipe: Recipe) -> None:
        self._config = recipe.tissue_segmenter
        self._limits = recipe.augmentation.model_copy(update={"rotation_degrees": 8, "shear": 0.15, "strength": 0.5})
        with_density = [case for case in cases if case.image.density]
        by_acquisition = [
            [case for case in with_density if case.image.acquisition is acquisition] for acquisition in Acquisition
        ]
        # Density is learned from the commoner acquisition. The network would overfit the other's few patients.
        graded = max(by_acquisition, key=len)
        self._graded = set(graded)
        minority_cases = [case for case in with_density if case not in self._graded]
        mapped = [case for case in cases if case.image.tissue_file]
        self._groups = [group for group in (mapped, graded, graded, minority_cases, mapped, graded) if group]
        self._masks = {case: case.image.load_tissue_masks() for case in mapped}

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples whole breasts, with their maps and density."""
        examples = []
        for index in range(self._config.batch_size):
            group = self._groups[index % len(self._groups)]
            examples.append(self._sample_example(group[random.integers(len(group))], random))
        return {
            name: stack_as_tensor(getattr(example, name) for example in examples) for name in _TissueExample._fields
        }

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the errors of the maps and of the density."""
        output: TissueOutput = network(augment_intensity(batch["pixels"], batch["background"], self._limits))
        density = batch["density"]
        density_error = smooth_l1_loss(output.density, density, reduction="none", beta=2 * _DENSITY_NOISE)
        map_error = cross_entropy(output.maps, batch["maps"], batch["loss_weight"])
        return 12 * map_error + (density_error * (density > 0)).mean()

    def _sample_example(self, case: TrainingImage, random: np.random.Generator) -> _TissueExample:
        side = self._config.crop_px
        breast = case.load_breast()
        linear = sample_pose(random, self._limits) * OVERVIEW_MM
        linear[:, 0] *= np.sign(linear[0, 0])  # the chest wall stays on the left
        linear[:, 1] *= random.choice([-1, 1])
        height_mm = len(breast.mask) * MASK_MM
        middle_of_wall = np.array([-abs(random.normal(0, 4)), height_mm / 2 + random.normal(0, 8)])
        to_frame = Affine(linear, middle_of_wall - linear @ np.array([0, side / 2]))
        pixels = resample(build_overview(breast), OVERVIEW_MM, to_frame, side, breast.background)
        maps, loss_weight = (
            self._build_labelled_maps(case, to_frame)
            if case.image.tissue_file
            else self._build_pseudo_label_maps(case, breast, to_frame)
        )
        density = case.image.density if case in self._graded else None
        return _TissueExample(pixels, case.background, maps, loss_weight, density or 0)

    def _build_labelled_maps(self, case: TrainingImage, to_frame: Affine) -> tuple[np.ndarray, np.ndarray]:
        side = self._config.crop_px
        to_stored = case.to_stored
        crop_to_stored = Affine(to_stored.linear @ to_frame.linear, to_stored(to_frame.offset))
        maps = []
        for mask in self._masks[case]:
            large = resample(mask.astype(np.float32), 1, crop_to_stored, side, 0)
            maps.append(cv2.resize(large, (side // MASK_STRIDE, side // MASK_STRIDE), interpolation=cv2.INTER_AREA))
        return np.stack(maps), np.ones_like(maps) * _LABEL_WEIGHTS

    def _build_pseudo_label_maps(
        self, case: TrainingImage, breast: PreprocessedImage, to_frame: Affine
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns pseudo-labels: the middle of the bright region is breast, and there is no muscle far from the
        chest wall.
        """
        side = self._config.crop_px // MASK_STRIDE
        cells = Affine(to_frame.linear * MASK_STRIDE, to_frame.offset)
        depth = resample(breast.depth_mm, MASK_MM, cells, side, 0)
        is_bright = resample(build_overview(breast), OVERVIEW_MM, cells, side, -9) > breast.background + 0.25
        is_outside = depth == 0
        is_deep = depth > 12
        maps = np.zeros((3, side, side))
        loss_weight = np.zeros((3, side, side))
        maps[_BREAST] = (is_bright & ~is_outside) | is_deep
        loss_weight[_BREAST] = is_outside | is_deep | (case.image.acquisition is Acquisition.DIGITAL)

        is_cc = case.image.view == "CC"
        max_muscle_distance_mm = 30 if is_cc else 0.75 * breast.mask.shape[1] * MASK_MM
        from_wall = cells(compute_cell_centres(side, side))[..., 0]
        near_wall_weight = 0.2 if is_cc else 0
        loss_weight[_MUSCLE] = np.where((from_wall > max_muscle_distance_mm) | is_outside, 1, near_wall_weight)
        return maps, loss_weight * _PSEUDO_LABEL_WEIGHT
