import numpy as np
import pytest
import torch

from cadnode.reader.model.architecture import MASK_STRIDE, Attribute
from cadnode.training.data.sampling import Sampler
from cadnode.training.networks.verifier import VerifierObjective
from cadnode.training.recipe import Recipe


def sample_batch(case, **recipe_fields):
    fields = {"synthetic_mass_fraction": 0, "synthetic_distortion_fraction": 0} | recipe_fields
    recipe = Recipe(**fields)
    return VerifierObjective(Sampler([case], recipe), recipe).sample_batch(np.random.default_rng(0))


def test_extent_target_covers_lesion_in_augmented_crop(mass_case):
    batch = sample_batch(mass_case)
    is_lesion = batch["is_lesion"] == 1
    assert is_lesion.float().mean() == 5 / 8
    assert torch.equal(batch["loss_weight"].flatten(1).any(1), is_lesion)
    cells = torch.nn.functional.avg_pool2d(batch["crops"].float(), MASK_STRIDE)
    for crop, inside in zip(cells[is_lesion], batch["inside"][is_lesion], strict=True):
        assert inside[crop > 0.7 * crop.max()].mean() > 0.9


def test_loose_box_gives_no_extent_target(mass_case):
    batch = sample_batch(mass_case, loose_boxes=(mass_case.image.dataset,))
    assert batch["is_lesion"].any() and not batch["loss_weight"].any() and not batch["sides"].any()


@pytest.mark.parametrize(
    ("fraction_name", "expected_malignancy"), [("synthetic_mass_fraction", np.nan), ("benign_object_fraction", 0.8)]
)
def test_only_real_lesions_have_malignancy_target(mass_case, fraction_name, expected_malignancy):
    batch = sample_batch(mass_case, **{fraction_name: 1})
    malignancy = batch["attributes"][:, Attribute.MALIGNANT].numpy()
    is_lesion = batch["is_lesion"].numpy() == 1
    assert malignancy[is_lesion] == pytest.approx(expected_malignancy, nan_ok=True)
    assert malignancy[~is_lesion] == pytest.approx(0.02)
