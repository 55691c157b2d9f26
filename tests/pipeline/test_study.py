import threading
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from cadnode.intake.header import read_header
from cadnode.pipeline.study import read_studies
from cadnode.reader.inference.onnx_backend import OnnxNetwork
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import SPACING, make_mammogram, make_small_views, save, set_pixels, truncate_pixel_data
from tests.support.lesions import make_lesion_mammogram


def make_for_processing_image(side, view):
    return make_mammogram(side, view, SOPClassUID=uid.DigitalMammographyXRayImageStorageForProcessing)


def test_marks_are_invariant_to_image_encoding(read):
    original = make_mammogram(mass=True)
    pixels = original.pixel_array
    [expected] = read(original).reading.images[0].shown
    x, y = expected.centre
    for variant, centre in [
        (set_pixels(make_mammogram(), pixels[:, ::-1]), (original.Columns - x, y)),
        (set_pixels(make_mammogram(), 4095 - pixels, "MONOCHROME1"), (x, y)),
        (set_pixels(make_mammogram(ImagerPixelSpacing=[2 * SPACING, SPACING]), pixels[::2]), (x, y / 2)),
    ]:
        actual = read(variant).reading.images[0].shown[0]
        assert actual.centre == pytest.approx(centre, abs=3)
        assert actual.score == pytest.approx(expected.score, abs=0.1)


@pytest.mark.parametrize("part", ["detector", "verifier", "tissue_segmenter", "calcification_filter"])
def test_a_failing_model_is_a_failed_image(read, reader, monkeypatch, part):
    network = reader.bundle.networks[part]
    weights = {name: array * np.nan if array.dtype.kind == "f" else array for name, array in network.weights.items()}
    broken = OnnxNetwork(replace(network, weights=weights), threads=1)
    monkeypatch.setattr(reader.model, "backend", replace(reader.model.backend, **{part: broken}))
    [outcome] = read(make_lesion_mammogram("mass", "cluster")).reading.images
    assert (outcome.status, outcome.assessment) == ("failed", None)
    assert "FloatingPointError" in outcome.reason


def test_breast_with_unread_view_has_no_normal_category(read):
    reading = read(
        make_mammogram("R", "CC"),
        truncate_pixel_data(make_mammogram("R", "MLO")),
        make_mammogram("L", "CC", True),
        make_for_processing_image("L", "MLO"),
    ).reading
    assert reading.get_birads("R") is None
    assert reading.get_birads("L") >= 4


def save_studies(directory, count):
    return [list(map(read_header, save(directory, *make_small_views(f"1.{number}")))) for number in range(count)]


def test_read_studies_yields_in_order_and_prefetches(tmp_path):
    studies = save_studies(tmp_path, 4)
    next_is_read = threading.Event()
    seen_headers = []

    def on_image(header, mammogram):
        seen_headers.append(header)
        if header is studies[1][-1]:
            next_is_read.set()

    revisions = read_studies(FixedDelayReader(), studies, on_image)
    first = next(revisions)
    assert next_is_read.wait(60)
    assert [revision.reading.study_instance_uid for revision in (first, *revisions)] == ["1.0", "1.1", "1.2", "1.3"]
    assert len(seen_headers) == len(set(seen_headers)) == 16


def test_read_studies_limits_prefetching(tmp_path):
    studies = iter(save_studies(tmp_path, 6))
    revisions = read_studies(FixedDelayReader(), studies)
    next(revisions)
    revisions.close()
    assert len(list(studies)) == 3
