"""The shipped content segmenter on real images that it was not trained on, and the rules that use its labels."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cadnode.corpus.dataset import load_corpus
from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.coverage import describe_hidden_tissue
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.reader.preprocessing.cleaning import resample_to_scales
from cadnode.reader.preprocessing.content import Content, segment_content
from cadnode.reader.preprocessing.masks import MASK_MM, compute_area_mm2
from cadnode.reader.preprocessing.paddle import crop_to_paddle
from cadnode.reader.preprocessing.resampling import resize_by_area
from tests.support.artefacts import add_implant, add_paddle_edge, add_port, is_searched, sample_tissue_point
from tests.support.peers import get_test_data_path


@pytest.fixture(scope="module")
def held_out_images():
    return {image.image_id: image for image in load_corpus(get_test_data_path("data")) if image.fold == 0}


@pytest.fixture(scope="module", params=["cesm", "inbreast"])
def normal_mlo(request, held_out_images):
    image = next(
        image
        for image in held_out_images.values()
        if (image.dataset, image.view, image.birads) == (request.param, "MLO", 1)
    )
    mammogram = image.load_mammogram()
    return mammogram, find_breast(mammogram)


def count_marks(assessment):
    return sum(finding.shown for finding in assessment.findings)


@pytest.mark.parametrize(("name", "forward"), [("paddle_edge_1", (1, 0)), ("paddle_edge_2", (-1, 0))])
def test_real_paddle_edge_is_cropped_and_the_view_is_read_upright(reader, name, forward):
    pixels = cv2.imread(str(get_test_data_path(f"dicom/{name}.jpg")), cv2.IMREAD_GRAYSCALE)
    mammogram = Mammogram(pixels, 0.14, 0.14, Acquisition.DIGITAL, view="MLO")
    assessment = reader.assess(mammogram)
    assert (assessment.hidden_tissue, assessment.axes) == (None, (forward, (0, 1)))
    breast = find_breast(mammogram)
    height_mm, depth_mm = np.array(breast.mask.shape) * MASK_MM
    assert 185 < height_mm < 205  # without the edge and the strip
    assert depth_mm < 110  # without the background, which is brighter than the strip


@pytest.mark.parametrize(("strip_mm", "band_mm", "crosses_air"), [(0, 6, False), (12, 8, False), (28, 11, True)])
@pytest.mark.parametrize("turns", [0, 1, 2])
def test_drawn_paddle_edge_leaves_the_same_breast(normal_mlo, strip_mm, band_mm, crosses_air, turns):
    mammogram, expected = normal_mlo
    changed = add_paddle_edge(mammogram, strip_mm, band_mm, crosses_air)
    changed = replace(changed, pixels=np.rot90(changed.pixels, turns).copy())
    breast = find_breast(changed)
    assert describe_hidden_tissue(changed, breast, None) is None
    assert compute_area_mm2(breast.silhouette) == pytest.approx(compute_area_mm2(expected.silhouette), rel=0.04)
    assert breast.fine.max() < expected.fine.max() + 1


def test_paddle_edge_that_is_wide_enough_to_hide_a_lesion_is_reported(normal_mlo):
    changed = add_paddle_edge(normal_mlo[0], 10, 26, crosses_air=True)
    assert "not searched" in describe_hidden_tissue(changed, find_breast(changed), None)


@pytest.mark.parametrize(
    ("band_row", "intensity_beyond", "expected_first_row"), [(0, 1, 10), (4, 1, 0), (40, 1, 0), (20, 0.1, 30)]
)
def test_band_is_cropped_only_without_visible_tissue_beyond_it(band_row, intensity_beyond, expected_first_row):
    labels = np.zeros((200, 150), int)
    labels[:, :90] = Content.TISSUE
    image = labels.astype(float)
    image[:band_row] *= intensity_beyond
    labels[band_row : band_row + 8, :90] = Content.BAND
    rows, columns = crop_to_paddle(image, labels, (slice(0, 200), slice(0, 150)))
    assert (rows, columns) == (slice(expected_first_row, 200), slice(0, 150))


@pytest.mark.parametrize("radius_mm", [7, 13])
def test_port_is_reported_and_causes_no_mark(reader, normal_mlo, radius_mm):
    mammogram, breast = normal_mlo
    centre_mm = sample_tissue_point(breast, np.random.default_rng(radius_mm))
    changed = add_port(mammogram, breast, centre_mm, radius_mm)
    assert "device" in describe_hidden_tissue(changed, find_breast(changed), None)
    assert count_marks(reader.assess(changed)) <= count_marks(reader.assess(mammogram))


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("step", [1, -1])
def test_labels_do_not_depend_on_the_stored_orientation(normal_mlo, turns, step):
    _, image = resample_to_scales(normal_mlo[0].pixels, normal_mlo[0], resize_by_area)
    labels = segment_content(np.rot90(image[::step], turns)).labels
    np.testing.assert_array_equal(labels, np.rot90(segment_content(image).labels[::step], turns))


def test_implant_in_a_real_breast_is_refused(normal_mlo):
    with pytest.raises(UnsupportedImageError, match="shows an implant"):
        find_breast(add_implant(*normal_mlo))


@pytest.mark.parametrize("image_id", ["cesm_P279_R_MLO", "cmmd_D1-0658_MLO_R"])
def test_large_dense_cancer_is_searched(held_out_images, image_id):
    image = held_out_images[image_id]
    breast = find_breast(image.load_mammogram())
    assert {is_searched(breast, label.box.reshape(2, 2).mean(axis=0)) for label in image.labels} == {True}


@pytest.mark.parametrize("name", ["camera", "coins", "moon", "gravel", "cell", "page", "shepp_logan_phantom"])
def test_photograph_or_slice_is_refused(name):
    pixels = skimage.img_as_ubyte(getattr(skimage.data, name)())
    spacing_mm = 230 / max(pixels.shape)
    with pytest.raises(UnsupportedImageError, match=r"No breast|two separate"):
        find_breast(Mammogram(pixels, spacing_mm, spacing_mm, Acquisition.DIGITAL))
