import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cadnode.training.data.augmentation import augment_intensity, sample_pose
from cadnode.training.recipe import Augmentation

BACKGROUND_LEVEL = -3.0
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]),
]


def make_crops(count=8, device="cpu"):
    """Tissue in the left three quarters, with a bright square."""
    crops = 0.3 * torch.randn(count, 64, 64, generator=torch.Generator().manual_seed(0))
    crops[:, 24:40, 16:32] += 3
    crops[:, :, 48:] = BACKGROUND_LEVEL
    return crops.to(device), torch.full((count,), BACKGROUND_LEVEL, device=device)


@pytest.mark.parametrize("device", DEVICES)
@given(seed=st.integers(0, 2**32))
def test_augment_intensity_keeps_lesion_brighter_than_tissue_and_tissue_brighter_than_background(device, seed):
    torch.manual_seed(seed)
    crops, background = make_crops(device=device)
    augmented = augment_intensity(crops, background, Augmentation(), torch.ones(8, device=device))[:, 0]
    lesion, tissue, outside = (
        part.mean((1, 2)) for part in (augmented[:, 24:40, 16:32], augmented[:, 44:, :32], augmented[:, :, 56:])
    )
    assert (lesion > tissue + 0.3).all() and (tissue > outside).all()
    assert (augmented - crops).abs().mean() > 0.1


def test_augment_intensity_changes_nothing_when_disabled():
    crops, background = make_crops()
    limits = Augmentation(tone=False, coarsened=0, overlay=0)
    assert torch.allclose(augment_intensity(crops, background, limits, torch.ones(8))[:, 0], crops, atol=1e-4)


@pytest.mark.parametrize(("donor_flag", "is_changed"), [(0.0, False), (1.0, True)])
def test_augment_intensity_overlays_only_donors(donor_flag, is_changed):
    torch.manual_seed(0)
    crops, background = make_crops()
    limits = Augmentation(tone=False, coarsened=0, overlay=1)
    augmented = augment_intensity(crops, background, limits, torch.full((8,), donor_flag))[:, 0]
    assert torch.allclose(augmented, crops, atol=1e-4) is not is_changed


def test_augment_intensity_is_finite_on_background_alone():
    crops = torch.full((32, 64, 64), BACKGROUND_LEVEL)
    assert (
        augment_intensity(crops, torch.full((32,), BACKGROUND_LEVEL), Augmentation(strength=2), torch.ones(32))
        .isfinite()
        .all()
    )


def sample_poses(**limits):
    random = np.random.default_rng(0)
    disabled = {"rotation_degrees": 0, "zoom": 0, "shear": 0}
    return np.array([sample_pose(random, Augmentation(**disabled | limits)) for _ in range(200)])


def test_sample_pose_only_mirrors_when_disabled():
    assert np.unique(sample_poses(), axis=0).tolist() == [[[-1, 0], [0, 1]], [[1, 0], [0, 1]]]


def test_sample_pose_spans_rotation_limit():
    poses = sample_poses(rotation_degrees=30)
    angles = np.degrees(np.arctan2(-poses[:, 0, 1], poses[:, 1, 1]))
    assert -30 <= angles.min() < -27 and 27 < angles.max() <= 30


def test_sample_pose_changes_scale_only_by_zoom():
    scales = np.sqrt(np.abs(np.linalg.det(sample_poses(rotation_degrees=180, shear=0.5, zoom=0.2))))
    assert 0.8 <= scales.min() < 0.82 and 1.18 < scales.max() <= 1.2


def test_augment_intensity_is_determined_by_seed():
    def augment_with_seed(seed):
        torch.manual_seed(seed)
        return augment_intensity(*make_crops(), Augmentation())

    assert torch.equal(augment_with_seed(0), augment_with_seed(0))
    assert not torch.equal(augment_with_seed(0), augment_with_seed(1))
