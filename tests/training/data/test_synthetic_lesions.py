import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cadnode.reader.masses.candidates import compute_cell_centres
from cadnode.training.data.benign_objects import synthesize_benign_object
from cadnode.training.data.synthetic_lesions import synthesize_distortion, synthesize_mass

SIDE_PX = 96
SPACING_MM = 0.5
BACKGROUND_LEVEL = -3.0
OFFSETS_MM = (compute_cell_centres(SIDE_PX, SIDE_PX) - SIDE_PX / 2) * SPACING_MM
DISTANCES_MM = np.linalg.norm(OFFSETS_MM, axis=-1)
TISSUE = np.random.default_rng(0).normal(0, 0.2, (SIDE_PX, SIDE_PX)).astype(np.float32)
IS_BACKGROUND = OFFSETS_MM[..., 0] > 4
BREAST_EDGE = np.where(IS_BACKGROUND, np.float32(BACKGROUND_LEVEL), TISSUE)
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)


@given(GENERATORS)
def test_synthetic_mass_brightens_its_mask_and_has_requested_diameter(random):
    pixels, mask = synthesize_mass(TISSUE, OFFSETS_MM, 16, BACKGROUND_LEVEL, random)
    assert 15 < 2 * np.sqrt(mask.sum() / np.pi) * SPACING_MM < 18
    assert (pixels - TISSUE)[mask > 0].mean() > 0.3
    assert np.array_equal(pixels[DISTANCES_MM > 20], TISSUE[DISTANCES_MM > 20])


@given(GENERATORS)
def test_synthetic_mass_mask_excludes_background(random):
    _, mask = synthesize_mass(BREAST_EDGE, OFFSETS_MM, 16, BACKGROUND_LEVEL, random)
    assert mask.any() and not mask[IS_BACKGROUND].any()


@given(GENERATORS)
def test_synthetic_distortion_changes_only_tissue_near_its_centre(random):
    pixels = synthesize_distortion(BREAST_EDGE, np.full(2, SIDE_PX / 2), 12, BACKGROUND_LEVEL, random)
    change = np.abs(pixels - BREAST_EDGE)
    assert change[(DISTANCES_MM < 4)].mean() > 0.05
    assert change[DISTANCES_MM > 18].max() < 0.01 and not change[IS_BACKGROUND].any()


@given(GENERATORS, st.floats(5, 40))
def test_benign_object_only_brightens_and_stays_within_intensity_range(random, diameter_mm):
    pixels = synthesize_benign_object(TISSUE, OFFSETS_MM, diameter_mm, random)
    assert (pixels >= TISSUE).all() and (pixels - TISSUE).max() > 0.5 and pixels.max() <= 8
