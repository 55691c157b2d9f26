"""The verifier's objective: off-centre crops of lesions, and the detector's false positives."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.masses.candidates import compute_cell_centres
from cadnode.reader.masses.verification import build_crop_window, compute_log_size
from cadnode.reader.model.architecture import MASK_STRIDE, TYPICAL_DIAMETER_MM
from cadnode.reader.model.networks import VerifierOutput
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.training.data.annotations import LesionTarget
from cadnode.training.data.augmentation import augment_intensity, sample_log_uniform, sample_pose
from cadnode.training.data.benign_objects import sample_object_diameter, synthesize_benign_object
from cadnode.training.data.cache import TrainingImage
from cadnode.training.data.sampling import Sampler
from cadnode.training.data.synthetic_lesions import synthesize_distortion, synthesize_mass
from cadnode.training.data.targets import (
    ATTRIBUTE_WEIGHTS,
    SYNTHETIC_DISTORTION_DIAMETERS_MM,
    UNKNOWN_ATTRIBUTES,
    build_lesion_attributes,
    build_normal_attributes,
    build_synthetic_distortion_attributes,
    get_convergence_weight,
)
from cadnode.training.networks.batches import Batch, stack_as_tensor
from cadnode.training.networks.verifier_loss import compute_label_loss, compute_teacher_loss
from cadnode.training.recipe import Recipe

_LESIONS_PER_EIGHT_CROPS = 5
_SYNTHETIC_MASS_DIAMETERS_MM = (7, 60)
_ELLIPSE_EDGE_WEIGHT = 0.15
_SUBPIXEL_BITS = 4
_TEACHER_WEIGHT = 3  # of the distillation loss, relative to the label loss


class _VerifierCrop(NamedTuple):
    case: TrainingImage
    pixels: np.ndarray
    to_frame: Affine
    log_size: float  # as the detector might have estimated it


class _Extent(NamedTuple):
    inside: np.ndarray
    loss_weight: np.ndarray  # in each pixel of `inside`
    sides: np.ndarray  # four strips within a tight box, each of which the lesion must reach


class _VerifierExample(NamedTuple):
    crop: _VerifierCrop
    is_lesion: float  # NaN if unknown
    convergence: float
    attributes: np.ndarray
    extent: _Extent


class VerifierObjective:
    """Samples a batch of crops, and computes the verifier's loss on it."""

    def __init__(self, sampler: Sampler, recipe: Recipe, teacher: nn.Module | None = None) -> None:
        self._batch_size = recipe.verifier.batch_size
        self._teacher = teacher
        self._sampler = sampler
        self._recipe = recipe
        self._side = recipe.verifier.crop_px
        self._cells = compute_cell_centres(self._side // MASK_STRIDE, self._side // MASK_STRIDE) * MASK_STRIDE
        zeros = np.zeros(self._cells.shape[:2], np.float32)
        self._no_extent = _Extent(zeros, zeros, np.zeros((4, *zeros.shape), bool))

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples crops and their targets."""
        examples = [
            self._sample_positive(random) if index % 8 < _LESIONS_PER_EIGHT_CROPS else self._sample_negative(random)
            for index in range(self._batch_size)
        ]
        crops = [example.crop for example in examples]
        return {
            "crops": stack_as_tensor(crop.pixels for crop in crops).half(),
            "background": stack_as_tensor(crop.case.background for crop in crops),
            "log_size": stack_as_tensor(crop.log_size for crop in crops),
            "is_digital": stack_as_tensor(crop.case.image.acquisition is Acquisition.DIGITAL for crop in crops),
            "is_lesion": stack_as_tensor(example.is_lesion for example in examples),
            "convergence": stack_as_tensor(example.convergence for example in examples),
            "attributes": stack_as_tensor(example.attributes for example in examples),
            "attribute_weights": stack_as_tensor(ATTRIBUTE_WEIGHTS),
            "inside": stack_as_tensor(example.extent.inside for example in examples),
            "loss_weight": stack_as_tensor(example.extent.loss_weight for example in examples),
            "sides": torch.from_numpy(np.array([example.extent.sides for example in examples], bool)),
        }

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns the errors against the labels, and against the teacher if there is one."""
        is_donor = batch["is_lesion"] == 0
        crops = augment_intensity(batch["crops"], batch["background"], self._recipe.augmentation, is_donor)
        inputs = (crops, batch["log_size"], batch["is_digital"])
        output: VerifierOutput = network(*inputs)
        total = compute_label_loss(output, batch)
        if self._teacher:
            with torch.no_grad():
                teacher_output = self._teacher(*inputs)
            total = total + _TEACHER_WEIGHT * compute_teacher_loss(output, teacher_output, batch["attribute_weights"])
        return total

    def _sample_positive(self, random: np.random.Generator) -> _VerifierExample:
        if self._sampler.digital_backgrounds and random.random() < self._recipe.synthetic_mass_fraction:
            return self._synthesize_mass(random)
        if random.random() < self._recipe.synthetic_distortion_fraction:
            normal = self._sampler.sample_normal_point(random, margin_mm=18, clearance_mm=25)
            if normal:
                return self._synthesize_distortion(*normal, random)
        case, lesion = self._sampler.lesions.sample(random)
        crop = self._extract_jittered_crop(case, lesion.centre, lesion.diameter_mm, random)
        convergence = get_convergence_weight(lesion.label, self._recipe.spiculated_weight)
        attributes = build_lesion_attributes(case.image, lesion)
        is_lesion = 1 if lesion.is_soft_tissue_lesion else np.nan
        return _VerifierExample(
            crop, is_lesion, convergence, attributes, self._build_extent(case, lesion, crop.to_frame)
        )

    def _sample_negative(self, random: np.random.Generator) -> _VerifierExample:
        return _VerifierExample(self._sample_normal_crop(random), False, -1, build_normal_attributes(), self._no_extent)

    def _sample_normal_crop(self, random: np.random.Generator) -> _VerifierCrop:
        if random.random() < self._recipe.benign_object_fraction:
            normal = self._sampler.sample_normal_point(random, margin_mm=8, clearance_mm=25)
            if normal:
                return self._synthesize_benign_object(*normal, random)
        if self._sampler.false_positives:
            case, candidate = self._sampler.false_positives.sample(random)
            return self._extract_jittered_crop(case, candidate.centre, candidate.diameter_mm, random)
        case = self._sampler.backgrounds.sample(random)
        return self._extract_jittered_crop(case, case.sample_point(random), TYPICAL_DIAMETER_MM, random)

    def _synthesize_benign_object(
        self, case: TrainingImage, centre: np.ndarray, random: np.random.Generator
    ) -> _VerifierCrop:
        diameter = sample_object_diameter(random)
        crop = self._extract_jittered_crop(case, centre, diameter, random)
        offsets = crop.to_frame(compute_cell_centres(self._side, self._side)) - centre
        return crop._replace(pixels=synthesize_benign_object(crop.pixels, offsets, diameter, random))

    def _synthesize_mass(self, random: np.random.Generator) -> _VerifierExample:
        """Returns a synthetic mass. Its mask is exact, whereas labelled outlines are approximate."""
        case = self._sampler.digital_backgrounds.sample(random)
        diameter = sample_log_uniform(*_SYNTHETIC_MASS_DIAMETERS_MM, random)
        centre = case.sample_point(random, margin_mm=5 + 0.4 * diameter)
        crop = self._extract_jittered_crop(case, centre, diameter, random)
        offsets = crop.to_frame(compute_cell_centres(self._side, self._side)) - centre
        pixels, mask = synthesize_mass(crop.pixels, offsets, diameter, case.background, random)
        inside = cv2.resize(mask, self._cells.shape[:2], interpolation=cv2.INTER_AREA)
        extent = _Extent(inside, np.ones_like(inside), self._no_extent.sides)
        return _VerifierExample(crop._replace(pixels=pixels.astype(np.float32)), True, 0, UNKNOWN_ATTRIBUTES, extent)

    def _synthesize_distortion(
        self, case: TrainingImage, centre: np.ndarray, random: np.random.Generator
    ) -> _VerifierExample:
        diameter = random.uniform(*SYNTHETIC_DISTORTION_DIAMETERS_MM)
        crop = self._extract_jittered_crop(case, centre, diameter, random)
        centre_px = crop.to_frame.invert()(centre)
        radius_px = diameter / 2 / crop.to_frame.scale
        pixels = synthesize_distortion(crop.pixels, centre_px, radius_px, case.background, random)
        return _VerifierExample(
            crop._replace(pixels=pixels), True, 0.5, build_synthetic_distortion_attributes(), self._no_extent
        )

    def _extract_jittered_crop(
        self, case: TrainingImage, centre: np.ndarray, diameter: float, random: np.random.Generator
    ) -> _VerifierCrop:
        """Returns a crop with random errors in `centre` and `diameter`, like the detector's."""
        limits = self._recipe.augmentation
        centre = centre + random.normal(0, 0.45 * limits.shift * diameter, 2)
        diameter *= np.exp(random.normal(0, 1.1 * limits.zoom))
        pose = sample_pose(random, limits.model_copy(update={"zoom": 0}))  # the size error is the zoom
        to_frame = build_crop_window(centre, diameter, self._side, pose)
        return _VerifierCrop(case, case.crop(to_frame, self._side), to_frame, compute_log_size(diameter))

    def _build_extent(self, case: TrainingImage, lesion: LesionTarget, to_frame: Affine) -> _Extent:
        if not lesion.label.is_mass or case.image.dataset in self._recipe.loose_boxes:
            return self._no_extent
        large = np.zeros((2 * self._side, 2 * self._side), np.uint8)
        corners = (2 * to_frame.invert()(lesion.outline) - 0.5) * 2**_SUBPIXEL_BITS
        cv2.fillPoly(large, [corners.round().astype(np.int32)], (255,), shift=_SUBPIXEL_BITS)
        inside = cv2.resize(large, self._cells.shape[:2], interpolation=cv2.INTER_AREA) / 255
        if lesion.label.outline:
            return _Extent(inside, np.ones_like(inside), self._no_extent.sides)

        points = to_frame(self._cells)
        x, y = np.moveaxis(points - lesion.centre, -1, 0)
        half_width, half_height = lesion.half_size
        to_sides = np.stack([half_width - x, half_height - y, half_width + x, half_height + y])
        in_box = (to_sides > 0).all(axis=0)
        strips = in_box & (to_sides < 1.2 * MASK_STRIDE * to_frame.scale)
        is_uncertain = in_box & (lesion.compute_normalized_distance(points) > 0.7)
        return _Extent(inside, np.where(is_uncertain, _ELLIPSE_EDGE_WEIGHT, 1), strips)
