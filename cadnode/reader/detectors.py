"""Lists the two-stage model's detector of each kind of lesion. A new kind is added here."""

from cadnode.findings.lesions import LesionKind
from cadnode.options import DistortionMethod
from cadnode.reader.calcifications.detector import CalcificationDetector
from cadnode.reader.detector_protocol import LesionDetector
from cadnode.reader.distortion.cascade_detector import CascadeDetector
from cadnode.reader.distortion.detector import DistortionDetector
from cadnode.reader.inference.backend import Backend
from cadnode.reader.masses.detector import MassDetector
from cadnode.reader.two_stage.description import TwoStageBundle, load_cascade


def build_detectors(
    bundle: TwoStageBundle, backend: Backend, method: DistortionMethod
) -> dict[LesionKind, LesionDetector]:
    """Returns the detectors of the kinds that `bundle` has operating points for. `method` is that of distortion."""
    description = bundle.description
    scorers = description.scorers
    detectors: dict[LesionKind, LesionDetector] = {}
    if LesionKind.MASS in description.operating_points:
        crop_px = description.verifier_crop_px
        detectors[LesionKind.MASS] = MassDetector(backend.verifier, crop_px, scorers, description.boundary)
    if method in description.distortion_points:
        detectors[LesionKind.DISTORTION] = _build_distortion_detector(bundle, backend, method)
    if LesionKind.CALCIFICATION_CLUSTER in description.operating_points:
        detectors[LesionKind.CALCIFICATION_CLUSTER] = CalcificationDetector(backend, scorers)
    return detectors


def _build_distortion_detector(bundle: TwoStageBundle, backend: Backend, method: DistortionMethod) -> LesionDetector:
    if method is DistortionMethod.LEARNED:
        return DistortionDetector(bundle.description.scorers)
    cascade = load_cascade(bundle)
    assert cascade and backend.feature_extractor
    return CascadeDetector(method, bundle.description.scorers, backend.feature_extractor, cascade)
