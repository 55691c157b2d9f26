from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

from cadnode.calibration.from_images import calibrate_marks
from cadnode.errors import CadnodeError
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.pipeline.study import read_files
from cadnode.reader.assessment.birads import assign_birads
from cadnode.reader.assessment.marks import apply_thresholds
from cadnode.reader.model.bundle_io import save_bundle
from cadnode.reader.reader import Reader, _build_identity
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.settings import ReaderSettings
from dicom_sr_templates import read_report
from tests.support.findings import POINTS, make_finding
from tests.support.images import make_mammogram, save

DIGITAL = Acquisition.DIGITAL


def make_assessments(reader, image_count=200):
    """Half of the images have a candidate, between the sensitive and the specific threshold."""
    specific, _, sensitive = reader.identity.operating_points[LesionKind.MASS][DIGITAL]
    scores = np.linspace(sensitive.threshold, specific.threshold - 1e-4, image_count // 2)
    return [
        Assessment(findings, 1, 0, DIGITAL)
        for score in scores
        for findings in ((make_finding(score, suspicion=score),), ())
    ]


@pytest.mark.parametrize(("target_rate", "expected_rate"), [(0.1, 0.1), (0.45, 0.45), (3, 0.5), (0.001, 0)])
def test_calibrate_marks_reaches_target_rate_within_bounds(reader, target_rate, expected_rate):
    bundle, rates = calibrate_marks(reader, make_assessments(reader), target_rate)
    assert rates[DIGITAL].after == pytest.approx(expected_rate, abs=0.006)
    for kind, tables in bundle.description.operating_points.items():
        before = reader.identity.operating_points[kind]
        assert (tables[Acquisition.FILM], tables[DIGITAL][::2]) == (before[Acquisition.FILM], before[DIGITAL][::2])
        assert tables[DIGITAL][0].threshold >= tables[DIGITAL][1].threshold >= tables[DIGITAL][2].threshold


def test_report_omits_metrics_of_moved_operating_point(reader, tmp_path):
    save_bundle(calibrate_marks(reader, make_assessments(reader), 0.3)[0], tmp_path / "bundle")
    calibrated = Reader.load(ReaderSettings(bundle=tmp_path / "bundle", device="cpu"))
    cad = next(encode_result_objects(read_files(calibrated, save(tmp_path, make_mammogram(mass=True)))))
    default, sensitive = read_report(pydicom.dcmread(BytesIO(cad.content))).detections[0].operating_points
    assert (default.lesion_sensitivity_percent, default.false_markers_per_image) == (None, None)
    assert sensitive.lesion_sensitivity_percent is not None
    assert (
        calibrated.bundle.description.origins[-1].checksum == reader.identity.checksum != calibrated.identity.checksum
    )


def test_mark_hidden_by_calibration_remains_suspicious(reader):
    default = reader.identity.operating_points[LesionKind.MASS][DIGITAL][1].threshold
    image_points = dict.fromkeys(Acquisition, POINTS)
    description = reader.bundle.description.model_copy(update={"image_operating_points": image_points})
    calibrated = SimpleNamespace(bundle=replace(reader.bundle, description=description), identity=reader.identity)
    for _ in range(2):
        bundle, _ = calibrate_marks(calibrated, make_assessments(reader), 0.001)
        calibrated = SimpleNamespace(bundle=bundle, identity=_build_identity(bundle, ReaderSettings()))
        [lesion] = apply_thresholds([make_finding(0.9, suspicion=default)], calibrated.identity, DIGITAL)
        assert (lesion.shown, assign_birads(lesion, calibrated.identity).birads) == (False, 4)
        assert calibrated.identity.image_operating_points == image_points


def test_calibrate_marks_rejects_too_few_images(reader):
    with pytest.raises(CadnodeError, match=r"needs 100 .* There are 98"):
        calibrate_marks(reader, make_assessments(reader, 98), 0.3)
