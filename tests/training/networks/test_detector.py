from dataclasses import replace

import numpy as np
import pytest
import torch

from cadnode.reader.masses.candidates import compute_cell_centres
from cadnode.reader.model.architecture import DETECTOR_STRIDE, TYPICAL_DIAMETER_MM
from cadnode.training.data.annotations import map_lesions
from cadnode.training.data.sampling import Sampler
from cadnode.training.networks.detector import DetectorObjective
from cadnode.training.networks.detector_loss import LESION_LAYER
from cadnode.training.recipe import Recipe

SPACING_MM = 0.4


def sample_batch(case, **image_fields):
    image = case.image.model_copy(update=image_fields)
    case = replace(case, image=image, lesions=map_lesions(image, case.to_stored))
    recipe = Recipe(synthetic_distortion_fraction=0, benign_object_fraction=0)
    return DetectorObjective(Sampler([case], recipe), recipe, SPACING_MM).sample_batch(np.random.default_rng(0))


@pytest.mark.parametrize("is_malignant", [True, False])
def test_cancer_targets_follow_pathology(mass_case, is_malignant):
    batch = sample_batch(mass_case, malignant=is_malignant)
    cells = torch.nn.functional.avg_pool2d(batch["crops"].float(), DETECTOR_STRIDE)
    on_lesion = batch["positive"][:, LESION_LAYER] > 0
    assert cells[on_lesion].mean() > 2
    assert (batch["cancer_bag"][on_lesion] == is_malignant).all()
    assert (batch["cancer_free"][on_lesion] != is_malignant).all()
    assert bool(batch["cancer_bag_weight"].any()) is is_malignant


def test_offset_and_size_targets_match_lesion_in_augmented_crop(mass_case):
    batch = {name: tensor.float().numpy() for name, tensor in sample_batch(mass_case).items()}
    on_lesion = batch["positive"][:, LESION_LAYER] > 0
    cells = compute_cell_centres(*on_lesion.shape[1:])
    indices = np.flatnonzero(on_lesion.sum((1, 2)) > 4)
    assert len(indices) >= 6
    for index in indices:
        bright_points = np.argwhere(batch["crops"][index] > 0.7 * batch["crops"][index].max())[:, ::-1] + 0.5
        centres = DETECTOR_STRIDE * (cells + batch["offset"][index])[on_lesion[index]]
        assert np.abs(centres - bright_points.mean(axis=0)).max() * SPACING_MM < 2
        diameters_mm = TYPICAL_DIAMETER_MM * np.exp(batch["log_size"][index][on_lesion[index]])
        bright_diameter_mm = 2 * np.sqrt(len(bright_points) / np.pi) * SPACING_MM
        assert diameters_mm / bright_diameter_mm == pytest.approx(1.2, abs=0.2)  # the bright core is smaller


@pytest.mark.parametrize("is_complete", [True, False])
def test_negative_cells_require_complete_findings_and_exclude_lesion(mass_case, is_complete):
    batch = sample_batch(mass_case, findings_complete=is_complete)
    on_lesion = batch["positive"][:, LESION_LAYER] > 0
    assert on_lesion.any() and not batch["negative"][:, LESION_LAYER][on_lesion].any()
    assert bool(batch["negative"].any()) is bool(batch["cancer_free_weight"].any()) is is_complete
