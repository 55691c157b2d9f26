import cv2
import numpy as np
import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.reader.preprocessing.parameters import DEFAULT_PREPROCESSING
from cadnode.training.data.cache import cache_image
from tests.support.corpus import write_corpus


@pytest.fixture
def image(tmp_path):
    return next(image for image in load_corpus(write_corpus(tmp_path / "corpus")) if image.labels)


@pytest.mark.parametrize("pixel_mm", [0.15, 0.6])
def test_cached_crop_equals_crop_of_reader(image, tmp_path, pixel_mm):
    case = cache_image(image, tmp_path / "cache", DEFAULT_PREPROCESSING)
    breast = find_breast(image.load_mammogram())
    window = Affine.from_window(case.lesions[0].centre, 256, np.array([[0.8, -0.6], [0.6, 0.8]]) * pixel_mm)
    error = np.abs(case.crop(window, 256) - breast.crop(window, 256))
    assert error.mean() < 2e-3 and error.max() < 0.15  # OpenCV interpolates int16 at steps of 1/32 pixel
    assert np.allclose(case.load_breast().fine, breast.fine, atol=1e-3)
    assert np.array_equal(case.load_breast().mask, breast.mask)


def test_cached_image_is_not_decoded_again(image, tmp_path):
    first = cache_image(image, tmp_path / "cache", DEFAULT_PREPROCESSING)
    image.file.unlink()
    second = cache_image(image, tmp_path / "cache", DEFAULT_PREPROCESSING)
    assert second.lesions[0].centre == pytest.approx(first.lesions[0].centre)


def test_cache_image_returns_reason_for_refused_image(image, tmp_path):
    cv2.imwrite(str(image.file), np.zeros((900, 700), np.uint16))
    assert "No breast was found" in cache_image(image, tmp_path / "cache", DEFAULT_PREPROCESSING)
