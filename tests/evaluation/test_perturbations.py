import numpy as np
import pytest

from cadnode.evaluation.options import Alteration
from cadnode.evaluation.perturbations import apply_alteration
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.preprocessing.breast import find_breast
from tests.support.images import SPACING, make_mammogram


@pytest.mark.parametrize("column_step", [1, -1], ids=["chest wall left", "chest wall right"])
def test_edge_enhancement_amplifies_detail_and_brightens_only_the_skin_line(column_step):
    original = make_mammogram().pixel_array
    mammogram = Mammogram(original[:, ::column_step].copy(), SPACING, SPACING, Acquisition.DIGITAL)
    altered = apply_alteration(mammogram, Alteration.EDGE_ENHANCEMENT)
    assert find_breast(altered).has_skin_line

    row_index = len(original) // 2
    before = original[row_index] / original.max()
    after = altered.pixels[row_index, ::column_step] / 65535
    skin_index = np.flatnonzero(before > 0.05)[-1]
    skin = slice(skin_index - 10, skin_index + 10)
    interior = slice(20, skin_index - 40)
    chest_wall = slice(0, 10)
    assert after[skin].max() > 0.7 > before[skin].max()
    assert np.diff(after[interior]).std() > 2 * np.diff(before[interior]).std()
    assert after[chest_wall].mean() < before[chest_wall].mean()
    assert after[skin_index + 40 :].max() < 0.05
