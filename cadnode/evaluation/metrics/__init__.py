"""The accuracy metrics of a corpus, computed within each data set."""

from collections.abc import Iterable

from cadnode.corpus.breasts import group_by
from cadnode.evaluation.intervals import Estimate
from cadnode.evaluation.metrics.by_breast import compare_with_radiologist, compute_breast_metrics
from cadnode.evaluation.metrics.by_image import compute_grading_metrics, compute_image_metrics
from cadnode.evaluation.metrics.by_lesion import DetectionMetrics
from cadnode.evaluation.metrics.kinds import compute_kind_metrics
from cadnode.evaluation.predictions import Prediction
from cadnode.findings.lesions import LesionKind
from cadnode.results.lesion_codes import KINDS

MetricTable = dict[str, dict[str, Estimate]]  # by section and name


class DatasetMetrics:
    """The accuracy of the predictions of one data set."""

    def __init__(self, predictions: list[Prediction]) -> None:
        self.predictions = predictions
        assessments = [prediction.assessment for prediction in predictions if prediction.assessment]
        searched = {kind for assessment in assessments if assessment.localizes for kind in assessment.searched}
        self.detections = [DetectionMetrics(predictions, kind) for kind in LesionKind if kind in searched]

    def compute_table(self) -> MetricTable:
        """Returns each metric that the labels allow, those by breast and exam first."""
        sections = {
            "Breasts and exams": compute_breast_metrics(self.predictions),
            "Radiologist and model": compare_with_radiologist(self.predictions),
            "Images": compute_image_metrics(self.predictions),
        }
        for detection in self.detections:
            sections[KINDS[detection.kind].title] = detection.compute_rows() | compute_kind_metrics(detection)
        sections["Grading"] = compute_grading_metrics(self.predictions)
        available = {
            title: {name: estimate for name, estimate in rows.items() if estimate} for title, rows in sections.items()
        }
        return {title: rows for title, rows in available.items() if rows}


def evaluate_datasets(predictions: Iterable[Prediction]) -> dict[str, DatasetMetrics]:
    """Returns the metrics of each data set, by name."""
    datasets = group_by(predictions, lambda prediction: prediction.image.dataset)
    return {members[0].image.dataset: DatasetMetrics(members) for members in datasets}
