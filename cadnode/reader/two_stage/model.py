"""The two-stage model behind the model interface."""

from collections.abc import Sequence

from cadnode.errors import CadnodeError
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Mammogram
from cadnode.reader.anatomy.location import compute_hanging_axes
from cadnode.reader.assessment.multi_view import NO_NIPPLE_FEATURE, score_study
from cadnode.reader.detection_context import DetectionContext, build_detection_context
from cadnode.reader.detector_protocol import DetectionResult
from cadnode.reader.detectors import build_detectors
from cadnode.reader.inference.backend import GpuError
from cadnode.reader.inference.selection import open_backend
from cadnode.reader.measurement import trace_breast_outline
from cadnode.reader.model.architecture import build_blank_inputs
from cadnode.reader.model.interface import ImageDetections, Model, Runtime, StudyImage, StudyScores
from cadnode.reader.two_stage.description import TwoStageBundle, TwoStageInfo, require_two_stage


class TwoStageModel(Model):
    """Runs a detector for each kind of lesion, and scores the findings with the bundle's linear scorers."""

    description_class = TwoStageInfo
    required_networks = frozenset({"detector", "verifier"})
    bundle: TwoStageBundle

    def __init__(self, bundle: TwoStageBundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        self.backend = open_backend(bundle, runtime.device_name, runtime.concurrency)
        self._probe_networks()

    def _probe_networks(self) -> None:
        """Runs each network once, so that an unusable device is detected before the first image."""
        for name in self.bundle.networks:
            inputs = build_blank_inputs(name, self.bundle.description.verifier_crop_px)
            try:
                getattr(self.backend, name)(*inputs.values())
            except (GpuError, FloatingPointError) as error:
                raise CadnodeError(f"The model's {name} does not run on {self.runtime.device_name}: {error}") from error

    def detect(self, mammogram: Mammogram) -> ImageDetections:
        """Returns the findings of every kind in `mammogram`. Raises UnsupportedImageError if it shows no breast."""
        return self.run_detectors(self.build_context(mammogram))

    def build_context(self, mammogram: Mammogram) -> DetectionContext:
        """Does the first half of `detect`: finds the breast, its anatomy and its soft-tissue candidates."""
        description = self.bundle.description
        detector = self.bundle.networks["detector"].architecture
        assert detector
        return build_detection_context(
            mammogram, self.backend, description.preprocessing, detector.spacing_mm, description.verifier_crop_px
        )

    def run_detectors(self, context: DetectionContext) -> ImageDetections:
        """Does the second half of `detect`: runs each kind's detector on `context`."""
        results: dict[LesionKind, DetectionResult] = {}
        not_searched = {}
        for kind, detector in build_detectors(self.bundle, self.backend, self.runtime.settings.distortion).items():
            result = detector.search(context)
            if isinstance(result, DetectionResult):
                results[kind] = result
            else:
                not_searched[kind] = result.reason

        features = {name: value for result in results.values() for name, value in result.image_features.items()}
        if context.anatomy and (context.anatomy.nipple is None or context.mammogram.is_partial_view):
            features[NO_NIPPLE_FEATURE] = 1.0
        return ImageDetections(
            searched=tuple(results),
            findings=tuple(finding for result in results.values() for finding in result.findings),
            not_searched=not_searched,
            searched_area_mm2={kind: round(result.area_mm2) for kind, result in results.items()},
            features={name: round(value, 3) for name, value in features.items()},
            breast=context.breast,
            muscle_mask=context.anatomy.muscle if context.anatomy else None,
            breast_outline=trace_breast_outline(context),
            axes=compute_hanging_axes(context.anatomy, context.breast.to_stored, context.mammogram),
            density_level=self._estimate_density(context),
        )

    def _estimate_density(self, context: DetectionContext) -> float | None:
        if context.anatomy is None:
            return None
        return self.bundle.description.scorers.estimate_density_level(
            context.anatomy.density, context.mammogram.acquisition
        )

    def score(self, study: Sequence[StudyImage]) -> StudyScores:
        """Gives each finding of `study` its suspicion, using the other views."""
        return score_study(study, self.bundle.description.scorers, self.runtime.settings.distortion)

    def limit_threads(self) -> None:
        """Limits the cores that the calling thread uses."""
        self.backend.limit_threads()

    def recover_device(self) -> bool:
        """Frees the device's memory after a GpuError, and returns whether the device still works."""
        return self.backend.recover()


def require_two_stage_model(model: Model, operation: str) -> TwoStageModel:
    """Returns `model`. Raises CadnodeError, naming `operation`, if it is of another model type."""
    require_two_stage(model.bundle, operation)
    assert isinstance(model, TwoStageModel)
    return model
