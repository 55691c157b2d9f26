"""Reads corpus images once with newly trained networks, so that every scorer can be fitted on the stored output."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import UnreadableImageError
from cadnode.evaluation.predictions import Prediction
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.options import DistortionMethod
from cadnode.reader.detector_protocol import DetectionResult
from cadnode.reader.detectors import build_detectors
from cadnode.reader.model.linear_scorers import Features, Scorers
from cadnode.reader.reader import Reader
from cadnode.reader.two_stage.model import require_two_stage_model
from cadnode.training.run_directory import write_atomically


@dataclass(frozen=True, eq=False)
class UncalibratedPrediction:
    """The networks' output for one corpus image, read without its other views."""

    image: CorpusImage
    assessment: Assessment
    distortions: dict[DistortionMethod, list[Finding]]  # by each further method that was asked for
    density: Features | None
    mm_per_pixel: float

    def list_findings(self, kind: LesionKind, method: DistortionMethod = DistortionMethod.LEARNED) -> list[Finding]:
        """Returns the findings of one kind."""
        if kind is LesionKind.DISTORTION and method in self.distortions:
            return self.distortions[method]
        return [finding for finding in self.assessment.findings if finding.kind is kind]

    def has_method(self, method: DistortionMethod) -> bool:
        """Returns whether the image was searched for distortion by method."""
        return method is DistortionMethod.LEARNED or method in self.distortions

    def apply_scorers(
        self, scorers: Scorers, method: DistortionMethod = DistortionMethod.LEARNED, model: str = ""
    ) -> Prediction:
        """Returns the prediction with its findings rescored by `scorers`. Marks and BI-RADS are not updated."""
        by_kind = {
            LesionKind.MASS: scorers.mass,
            LesionKind.DISTORTION: scorers.distortion.get(method),
            LesionKind.CALCIFICATION_CLUSTER: scorers.cluster.get(self.image.acquisition),
        }
        findings = []
        for kind, scorer in by_kind.items():
            if scorer:
                kind_findings = self.list_findings(kind, method)
                findings += [
                    replace(finding, score=round(scorer.score(finding.features), 6)) for finding in kind_findings
                ]
        assessment = replace(self.assessment, findings=tuple(findings), model=model)
        if self.density:
            level = scorers.estimate_density_level(self.density, self.image.acquisition)
            assessment = replace(assessment, density_level=level)
        return Prediction(self.image, assessment, self.mm_per_pixel)


_Stored = tuple[Assessment, dict[DistortionMethod, list[Finding]], Features | None, float]
_STORED = TypeAdapter(dict[str, _Stored])  # by image


def save_predictions(predictions: Iterable[UncalibratedPrediction], path: Path) -> None:
    """Writes `predictions` to `path`, without their corpus images."""
    stored = {
        prediction.image.image_id: (
            prediction.assessment,
            prediction.distortions,
            prediction.density,
            prediction.mm_per_pixel,
        )
        for prediction in predictions
    }
    write_atomically(path, _STORED.dump_json(stored))


def load_predictions(path: Path, images: Iterable[CorpusImage]) -> list[UncalibratedPrediction]:
    """Reads the predictions for `images` from `path`. An image that the reader refused has none."""
    stored = _STORED.validate_json(path.read_bytes())
    return [UncalibratedPrediction(image, *stored[image.image_id]) for image in images if image.image_id in stored]


def predict_uncalibrated(
    reader: Reader, image: CorpusImage, methods: list[DistortionMethod]
) -> UncalibratedPrediction | None:
    """Reads an image, and searches it for distortion by further methods. Returns None if the reader refuses it."""
    model = require_two_stage_model(reader.model, "Training")
    try:
        context = model.build_context(image.load_mammogram())
    except UnreadableImageError:
        return None
    distortions = {}
    for method in methods:
        if method is not model.runtime.settings.distortion:
            result = build_detectors(model.bundle, model.backend, method)[LesionKind.DISTORTION].search(context)
            if isinstance(result, DetectionResult):
                distortions[method] = list(result.findings)
    density = context.anatomy.density if context.anatomy else None
    mm_per_pixel = (context.mammogram.row_spacing_mm * context.mammogram.column_spacing_mm) ** 0.5
    assessment = reader.assess_detections(context.mammogram, model.run_detectors(context))
    return UncalibratedPrediction(image, assessment, distortions, density, mm_per_pixel)
