from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.intake.header import read_header
from cadnode.intake.load import load_mammogram
from cadnode.options import DistortionMethod
from cadnode.reader import detection_context
from cadnode.reader.anatomy.segmentation import find_anatomy
from cadnode.reader.distortion.parenchyma import sample_parenchyma, segment_parenchyma
from cadnode.reader.distortion.region_features import FeatureMap
from cadnode.reader.distortion.svm_cascade import SvmCascade, cluster_by_mean_shift
from cadnode.reader.preprocessing.breast import MASK_MM, find_breast
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from tests.support.images import save
from tests.support.lesions import DISTORTION_MM, FINE_SPACING, make_lesion_mammogram


@pytest.fixture
def mammogram(tmp_path):
    return lambda *lesions, **view: load_mammogram(
        read_header(*save(tmp_path, make_lesion_mammogram(*lesions, **view)))
    )


@pytest.mark.parametrize("method", DistortionMethod)
def test_each_method_finds_converging_lines_deterministically(reader, mammogram, method):
    method_reader, image = (
        Reader(reader.bundle, ReaderSettings(device="cpu", distortion=method)),
        mammogram("distortion"),
    )
    y, x = np.indices(image.pixels.shape) * FINE_SPACING
    gland = np.exp(-(np.hypot((x - 50) / 50, (y - 130) / 55) ** 2))  # the cascade samples dense tissue alone
    image = replace(image, pixels=(image.pixels * (1 + 0.16 * gland)).astype(np.uint16))
    assessment = method_reader.assess(image)
    strongest = max(
        (finding for finding in assessment.findings if finding.kind is LesionKind.DISTORTION),
        key=lambda finding: finding.score,
    )
    assert np.array(strongest.centre) * FINE_SPACING == pytest.approx(DISTORTION_MM["CC"], abs=7)
    assert method_reader.assess(image) == assessment


@pytest.mark.parametrize("method", DistortionMethod)
def test_a_breast_without_parenchyma_reads_cleanly(reader, mammogram, monkeypatch, method):
    def find_muscle_only_anatomy(*arguments):
        anatomy = find_anatomy(*arguments)
        return replace(anatomy, muscle=anatomy.breast)

    monkeypatch.setattr(detection_context, "find_anatomy", find_muscle_only_anatomy)
    assessment = Reader(reader.bundle, ReaderSettings(device="cpu", distortion=method)).assess(mammogram("mass"))
    assert LesionKind.DISTORTION in assessment.searched
    assert [finding.kind for finding in assessment.findings if finding.shown] == [LesionKind.MASS]


@pytest.mark.parametrize(("view", "has_muscle"), [("CC", False), ("MLO", True)])
def test_points_lie_in_the_parenchyma_and_off_the_muscle(reader, mammogram, view, has_muscle):
    breast = find_breast(mammogram(view=view))
    anatomy = find_anatomy(reader.model.backend.tissue_segmenter, breast)
    mask = segment_parenchyma(breast, anatomy)
    cells = (sample_parenchyma(mask)[:, ::-1] / MASK_MM).astype(int)
    assert anatomy.muscle.any() == has_muscle
    assert len(np.unique(cells, axis=0)) == 480
    assert (mask & anatomy.breast & ~anatomy.muscle)[*cells.T].all()


@given(st.floats(15, 45), st.floats(15, 45))
def test_pooling_gives_the_mean_of_a_region_between_cells_too(x, y):
    ramps = np.stack(np.meshgrid(*[(np.arange(20) + 0.5) * 3.2] * 2), axis=-1)
    assert FeatureMap([ramps]).pool(np.array([[x, y]])) == pytest.approx(np.tile([x, y], (3, 2)), abs=0.2)


@given(st.integers(0, 2**32))
def test_mean_shift_keeps_distant_groups_apart(seed):
    points = np.random.default_rng(seed).uniform(-4, 4, (30, 2)) + np.repeat([[0, 0], [40, 0]], [20, 10], axis=0)
    assert [members.tolist() for members in cluster_by_mean_shift(points)] == [list(range(20)), list(range(20, 30))]


@pytest.mark.parametrize(("points", "last_bias", "clusters"), [(5, 1, 1), (4, 1, 0), (5, -1, 0), (0, 1, 0)])
def test_a_cluster_needs_15_regions_that_pass_every_level(points, last_bias, clusters):
    levels = np.array([[0, 1]] * 4 + [[0, last_bias]])
    cascade = SvmCascade(np.zeros((2, 4)), np.zeros((4, 1)), levels, np.array([[0, np.log(20)]] * 2))
    actual = cascade.search(FeatureMap([np.ones((20, 20, 2))]), np.full((points, 2), 30.0), Acquisition.FILM)
    assert [(*cluster.centre, *cluster.size_mm, cluster.confidence) for cluster in actual] == [
        pytest.approx((30, 30, 20, 20, 1))
    ] * clusters
