"""Samples the detector's batches: large crops of breasts, with a target for each cell of its maps."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from cadnode.reader.masses.candidates import compute_cell_centres
from cadnode.reader.model.architecture import DETECTOR_STRIDE, TYPICAL_DIAMETER_MM
from cadnode.reader.model.networks import DetectorOutput
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.training.data.annotations import LesionTarget
from cadnode.training.data.augmentation import augment_intensity, sample_pose
from cadnode.training.data.benign_objects import sample_object_diameter, synthesize_benign_object
from cadnode.training.data.cache import TrainingImage
from cadnode.training.data.sampling import Sampler, WeightedPool, compute_lesion_fractions
from cadnode.training.data.synthetic_lesions import synthesize_distortion
from cadnode.training.data.targets import (
    ATTRIBUTE_WEIGHTS,
    SYNTHETIC_DISTORTION_DIAMETERS_MM,
    UNKNOWN_ATTRIBUTES,
    build_lesion_attributes,
    build_synthetic_distortion_attributes,
    get_convergence_weight,
)
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.networks.detector_loss import (
    DISTORTION_LAYER,
    LESION_LAYER,
    compute_label_loss,
    compute_teacher_loss,
)
from cadnode.training.recipe import Recipe

_ON_LESION_PROBABILITY = 0.85  # that a crop of an image with lesions contains one
_FALSE_POSITIVE_FRACTION = 0.12
_MAX_SHIFT = 0.3  # of the crop's side, from its centre to the sampled point
_POSITIVE_DISTANCE = 0.55  # in radii of a lesion; the rest of the lesion is neither positive nor negative
_IGNORED_DISTANCE = 1.15
_SYNTHETIC_WEIGHT = 0.5
_LOOSE_SIZE_WEIGHT = 0.2
_CANCER_MARGIN_CELLS = 3
_BESIDE_CANCER_WEIGHT = 0.4  # of the rest of a breast with cancer, which may hold unlabelled foci
_SUBPIXEL_BITS = 4


class _CellTarget(NamedTuple):
    centre: np.ndarray
    half_size: np.ndarray
    attributes: np.ndarray
    convergence: float
    lesion_weight: float  # 0 for a region that is neither a lesion nor normal tissue
    size_weight: float
    malignancy: float


@dataclass
class _TargetMaps:
    """The targets and weights of one crop."""

    positive: np.ndarray  # weights, in LESION_LAYER and DISTORTION_LAYER
    negative: np.ndarray
    size_weight: np.ndarray
    log_size: np.ndarray
    offset: np.ndarray
    attributes: np.ndarray
    cancer_core: np.ndarray  # weights of the cells that are certainly on a cancer
    cancer_bag: np.ndarray  # the cells of which at least one is on a cancer
    cancer_bag_weight: float
    cancer_free: np.ndarray
    cancer_free_weight: float


class DetectorObjective:
    """Samples a batch of crops, and computes the detector's loss on it."""

    def __init__(self, sampler: Sampler, recipe: Recipe, spacing_mm: float, teacher: nn.Module | None = None) -> None:
        self._teacher = teacher
        self._sampler = sampler
        self._recipe = recipe
        self._spacing_mm = spacing_mm
        self._side = recipe.detector.crop_px
        self._cells = compute_cell_centres(self._side // DETECTOR_STRIDE, self._side // DETECTOR_STRIDE)

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples crops and their targets."""
        examples = [self._sample_example(random) for _ in range(self._recipe.detector.batch_size)]
        cases, crops, maps = zip(*examples, strict=True)
        targets = {
            field.name: stack_as_tensor(getattr(target, field.name) for target in maps) for field in fields(_TargetMaps)
        }
        return targets | {
            "crops": stack_as_tensor(crops).half(),
            "background": stack_as_tensor(case.background for case in cases),
            "is_donor": stack_as_tensor(target.negative.all() for target in maps),
            "attribute_weights": stack_as_tensor(ATTRIBUTE_WEIGHTS),
        }

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the errors against the labels, and against the teacher if there is one."""
        crops = augment_intensity(batch["crops"], batch["background"], self._recipe.augmentation, batch["is_donor"])
        output: DetectorOutput = network(crops)
        total = compute_label_loss(output, batch)
        if self._teacher:
            with torch.no_grad():
                teacher_output = self._teacher(crops)
            total = total + compute_teacher_loss(output, teacher_output, batch["attribute_weights"])
        return total / len(crops)

    def _sample_point(self, random: np.random.Generator) -> tuple[TrainingImage, np.ndarray]:
        if self._sampler.false_positives and random.random() < _FALSE_POSITIVE_FRACTION:
            case, candidate = self._sampler.false_positives.sample(random)
            return case, candidate.centre
        case = self._sampler.images.sample(random)
        if case.lesions and (random.random() < _ON_LESION_PROBABILITY or not case.has_negatives):
            return case, WeightedPool(compute_lesion_fractions(case)).sample(random).centre
        return case, case.sample_point(random, margin_mm=10)

    def _sample_example(self, random: np.random.Generator) -> tuple[TrainingImage, np.ndarray, _TargetMaps]:
        case, point = self._sample_point(random)
        linear = sample_pose(random, self._recipe.augmentation) * self._spacing_mm
        # Towards another point of the breast, so that the crop holds little background.
        max_shift_mm = _MAX_SHIFT * self._side * self._spacing_mm
        shift = (case.sample_point(random, margin_mm=15) - point) * random.uniform(0.3, 1)
        shift *= min(1, max_shift_mm / (np.linalg.norm(shift) + 1e-6))
        to_frame = Affine.from_window(point + shift, self._side, linear)
        pixels = case.crop(to_frame, self._side, nominal_mm=0.9 * self._spacing_mm)
        targets = [self._get_cell_target(case, lesion) for lesion in case.lesions]

        if case.has_negatives and random.random() < self._recipe.synthetic_distortion_fraction / 2:
            centre = case.sample_point(random, margin_mm=18)
            centre_px = to_frame.invert()(centre)
            if case.has_clearance(centre, 25) and self._is_in_crop(centre_px):
                radius = random.uniform(*SYNTHETIC_DISTORTION_DIAMETERS_MM) / 2
                pixels = synthesize_distortion(pixels, centre_px, radius / to_frame.scale, case.background, random)
                half_size = np.full(2, radius)
                targets.append(
                    _CellTarget(
                        centre, half_size, build_synthetic_distortion_attributes(), 1, _SYNTHETIC_WEIGHT, 0.5, np.nan
                    )
                )
        if random.random() < self._recipe.benign_object_fraction:
            self._add_benign_object(pixels, case, to_frame, random)
        return case, pixels, self._build_maps(case, targets, to_frame)

    def _is_in_crop(self, point_px: np.ndarray) -> bool:
        return bool(((point_px > 0) & (point_px < self._side)).all())

    def _add_benign_object(
        self, pixels: np.ndarray, case: TrainingImage, to_frame: Affine, random: np.random.Generator
    ) -> None:
        centre = case.sample_point(random, margin_mm=8)
        centre_px = to_frame.invert()(centre)
        diameter_mm = sample_object_diameter(random)
        if not (case.has_clearance(centre, diameter_mm / 2) and self._is_in_crop(centre_px)):
            return
        radius_px = (0.75 * diameter_mm + 4) / to_frame.scale
        corners = np.array([centre_px - radius_px, centre_px + radius_px]).clip(0, self._side).astype(int)
        (left, top), (right, bottom) = corners
        offsets = to_frame(compute_cell_centres(bottom - top, right - left) + corners[0]) - centre
        window = np.s_[top:bottom, left:right]
        pixels[window] = synthesize_benign_object(pixels[window], offsets, diameter_mm, random)

    def _get_cell_target(self, case: TrainingImage, lesion: LesionTarget) -> _CellTarget:
        is_loose = case.image.dataset in self._recipe.loose_boxes or not lesion.label.is_soft_tissue
        return _CellTarget(
            lesion.centre,
            lesion.half_size,
            build_lesion_attributes(case.image, lesion),
            get_convergence_weight(lesion.label, self._recipe.spiculated_weight),
            lesion_weight=float(lesion.is_soft_tissue_lesion),
            size_weight=_LOOSE_SIZE_WEIGHT * bool(lesion.label.region) if is_loose else 1,
            malignancy=lesion.malignancy,
        )

    def _build_maps(self, case: TrainingImage, targets: list[_CellTarget], to_frame: Affine) -> _TargetMaps:
        points = to_frame(self._cells * DETECTOR_STRIDE)
        grid = points.shape[:2]
        cell_mm = DETECTOR_STRIDE * to_frame.scale
        bag, bag_weight = self._build_cancer_bag(case, to_frame)
        margin = np.ones((2 * _CANCER_MARGIN_CELLS + 1,) * 2, np.uint8)
        maps = _TargetMaps(
            positive=np.zeros((2, *grid)),
            negative=np.full((2, *grid), float(case.has_negatives)),
            size_weight=np.zeros(grid),
            log_size=np.zeros(grid),
            offset=np.zeros_like(points),
            attributes=np.tile(UNKNOWN_ATTRIBUTES, (*grid, 1)),
            cancer_core=np.zeros(grid),
            cancer_bag=bag,
            cancer_bag_weight=bag_weight,
            cancer_free=cv2.dilate(bag, margin) == 0,
            cancer_free_weight=case.has_negatives * (_BESIDE_CANCER_WEIGHT if case.image.is_malignant else 1),
        )
        for target in sorted(targets, key=lambda target: target.lesion_weight):
            normalized_distance = np.linalg.norm((points - target.centre) / target.half_size, axis=-1)
            distance = np.linalg.norm(points - target.centre, axis=-1)
            is_ignored = (normalized_distance < _IGNORED_DISTANCE) | (distance < 1.5 * cell_mm)
            maps.negative[:, is_ignored] = 0
            core = (normalized_distance < _POSITIVE_DISTANCE) | (distance < 0.75 * cell_mm)
            # Small and large lesions weigh the same, and a lesion that is partly in the crop weighs less.
            cell_weight = 1 / max(core.sum(), 2, np.pi * (_POSITIVE_DISTANCE * target.half_size / cell_mm).prod())
            if np.isnan(target.malignancy):
                maps.cancer_free &= ~is_ignored
            elif target.malignancy >= 0.5:
                maps.cancer_core[core] = cell_weight * target.malignancy
            diameter = 2 * np.sqrt(target.half_size.prod())
            maps.size_weight[core] = cell_weight * target.size_weight
            maps.log_size[core] = np.log(diameter * self._spacing_mm / to_frame.scale / TYPICAL_DIAMETER_MM)
            if target.lesion_weight:
                weight = target.lesion_weight * cell_weight
                maps.positive[LESION_LAYER, core] = weight
                maps.positive[DISTORTION_LAYER, core] = weight * max(target.convergence, 0)
                maps.negative[DISTORTION_LAYER, core] = weight if target.convergence < 0 else 0
                maps.offset[core] = to_frame.invert()(target.centre) / DETECTOR_STRIDE - self._cells[core]
                maps.attributes[core] = target.attributes
        return maps

    def _build_cancer_bag(self, case: TrainingImage, to_frame: Affine) -> tuple[np.ndarray, float]:
        """Returns the cells of the lesions that may be the cancer, and the confidence that the crop contains it."""
        to_crop = to_frame.invert()
        bag = np.zeros(self._cells.shape[:2], np.uint8)
        confidence = 0.0
        for lesion in (lesion for lesion in case.lesions if lesion.may_be_cancer):
            corners = (to_crop(lesion.outline) / DETECTOR_STRIDE - 0.5) * 2**_SUBPIXEL_BITS
            cv2.fillPoly(bag, [corners.round().astype(np.int32)], (1,), shift=_SUBPIXEL_BITS)
            if lesion.malignancy >= 0.5 and self._is_in_crop(to_crop(lesion.centre)):
                confidence = max(confidence, lesion.malignancy)
        return bag, confidence * bag.any()
