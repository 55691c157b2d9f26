import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.draw import polygon2mask

from cadnode.results.masks import rasterize_outline

SHAPE = (40, 30)


@given(st.integers(0, 2**32 - 1), st.integers(3, 12))
def test_rasterize_outline_matches_scikit_image_for_arbitrary_polygons(seed, corners):
    outline = np.random.default_rng(seed).uniform(-10, 50, (corners, 2))
    assert (rasterize_outline(outline, SHAPE) == polygon2mask(SHAPE, outline[:, ::-1] - 0.5)).all()
