import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.calcifications.clustering import find_clusters
from cadnode.reader.calcifications.detection import Calcifications, NoiseNormalisedImage
from cadnode.training.data.calcification_patterns import synthesize_benign_pattern, synthesize_suspicious_group
from tests.support.images import set_pixels
from tests.support.lesions import CALCIFICATION_COUNT, CLUSTER_MM, FINE_SPACING, make_lesion_mammogram


@pytest.mark.parametrize("stored", ["plainly", "mirrored", "upside down", "with low contrast"])
def test_cluster_in_one_view_is_marked_at_its_location_with_its_count(read, stored):
    source = make_lesion_mammogram("cluster")
    pixels, (x, y) = source.pixel_array, np.array(CLUSTER_MM["CC"]) / FINE_SPACING
    pixels, centre = {
        "plainly": (pixels, (x, y)),
        "mirrored": (pixels[:, ::-1], (source.Columns - x, y)),
        "upside down": (pixels[::-1], (x, source.Rows - y)),
        "with low contrast": (pixels // 3, (x, y)),
    }[stored]
    [in_cc] = read(set_pixels(source, pixels)).reading.images
    [cluster] = in_cc.shown
    assert cluster.kind == "calcification_cluster"
    assert cluster.centre == pytest.approx(centre, abs=1.5 / FINE_SPACING)
    assert cluster.calcifications == pytest.approx(CALCIFICATION_COUNT, abs=2)


def test_noise_is_no_cluster(read):
    [outcome] = read(make_lesion_mammogram()).reading.images
    assert "calcification_cluster" in outcome.assessment.searched and not outcome.shown


@given(st.integers(0, 2**32), st.integers(0, 80))
def test_no_calcification_is_in_two_clusters(seed, count):
    random = np.random.default_rng(seed)
    clusters = find_clusters(
        Calcifications(random.uniform(0, 40, (count, 2)), random.normal(0, 3, count), np.full(count, 4))
    )
    points = [tuple(point) for cluster in clusters for point in cluster.points]
    assert len(points) == len(set(points))
    assert all(np.isfinite(list(cluster.features.values())).all() and len(cluster.outline) > 2 for cluster in clusters)


def make_calcifications(*points):
    return Calcifications(np.array(points, float), np.full(len(points), 5.0), np.full(len(points), 6.0))


def test_two_calcifications_are_no_cluster():
    assert find_clusters(make_calcifications((10, 10), (11, 10))) == []


def test_a_line_of_calcifications_with_a_gap_is_one_cluster():
    line = [(x, 10) for x in (*range(10), *np.arange(12.5, 22))]
    [cluster] = find_clusters(make_calcifications(*line))
    assert np.ptp(cluster.points[:, 0]) > 20


@pytest.mark.parametrize(
    ("draw", "is_suspicious"), [(synthesize_suspicious_group, True), (synthesize_benign_pattern, False)]
)
def test_classifier_separates_suspicious_groups_from_benign_patterns(reader, draw, is_suspicious):
    random = np.random.default_rng(0)
    middle = np.full(2, 80)
    tissue = make_lesion_mammogram().pixel_array[800:960, 200:360].astype(np.float32)
    images = [NoiseNormalisedImage(draw(tissue, middle, random)).extract_cluster_crop(middle) for _ in range(40)]
    logits, _ = reader.model.backend.cluster_classifier(np.stack(images))
    assert np.mean((logits > 0) == is_suspicious) > 0.75


def test_coarse_pixels_are_not_searched_and_the_reason_is_given(reader):
    coarse = Mammogram(make_lesion_mammogram("cluster").pixel_array[::2, ::2], 0.25, 0.25, Acquisition.DIGITAL)
    assessment = reader.assess(coarse)
    assert "too coarse" in assessment.not_searched["calcification_cluster"]
    assert set(assessment.searched_area_mm2) == set(assessment.searched) == {"mass", "distortion"}
