"""Curves and confusion matrices of one data set."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from cadnode.corpus.breasts import get_breast_key, get_exam_key
from cadnode.evaluation.classification import Sample
from cadnode.evaluation.froc import Froc, is_false_positive
from cadnode.evaluation.intervals import Bootstrap
from cadnode.evaluation.metrics import DatasetMetrics
from cadnode.evaluation.metrics.by_breast import build_cancer_sample, list_evaluable_groups
from cadnode.evaluation.metrics.by_image import GradePair, list_birads_grades, list_density_grades
from cadnode.evaluation.metrics.by_lesion import DetectionMetrics
from cadnode.evaluation.report.html import create_chart, label_curves, render_png
from cadnode.findings.assessment import DENSITIES
from cadnode.results.lesion_codes import KINDS

_FROC_FALSE_POSITIVE_RATES = np.geomspace(1 / 32, 4, 22)
_ROC_FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_SCORE_BIN_COUNT = 8


def render_charts(metrics: DatasetMetrics) -> dict[str, bytes]:
    """Returns, by title, each chart that the labels allow, as a PNG."""
    predictions = metrics.predictions
    labelled = [detection for detection in metrics.detections if detection.lesions]
    by_breast = {
        "Breasts": build_cancer_sample(list_evaluable_groups(predictions, get_breast_key)),
        "Exams": build_cancer_sample(list_evaluable_groups(predictions, get_exam_key)),
    }
    by_image = {"Malignancy": build_cancer_sample(list_evaluable_groups(predictions, lambda image: image.image_id))}
    by_image |= {
        f"{KINDS[detection.kind].title} against normal": detection.build_image_sample() for detection in labelled
    }
    plots = [
        _plot_roc("ROC by breast and exam", by_breast),
        _plot_froc(labelled),
        _plot_roc("ROC by image", by_image),
        _plot_calibration(labelled),
        _plot_confusion_matrix("BI-RADS", list_birads_grades(predictions), "12345"),
        _plot_confusion_matrix("Density", list_density_grades(predictions), DENSITIES),
    ]
    return {axes.get_title(): render_png(axes) for axes in plots if axes}


def _plot_froc(detections: list[DetectionMetrics]) -> Axes | None:
    if not detections:
        return None
    axes = create_chart("FROC")
    for detection in detections:
        curve = partial(_compute_sensitivities, detection.curve)
        _plot_with_band(axes, _FROC_FALSE_POSITIVE_RATES, curve, detection.bootstrap, KINDS[detection.kind].title)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.2g}")
    label_curves(axes, "False positives per image", "Sensitivity")
    return axes


def _compute_sensitivities(curve: Froc, weights: np.ndarray | None) -> np.ndarray | None:
    values = [curve.compute_sensitivity_at_rate(rate, weights) for rate in _FROC_FALSE_POSITIVE_RATES]
    return None if None in values else np.array(values)


def _plot_roc(title: str, samples: dict[str, Sample]) -> Axes | None:
    samples = {name: sample for name, sample in samples.items() if len(set(sample.labels)) == 2}
    if not samples:
        return None
    axes = create_chart(title)
    for name, sample in samples.items():
        curve = partial(_compute_true_positive_rates, sample)
        _plot_with_band(axes, _ROC_FALSE_POSITIVE_RATES, curve, Bootstrap(sample.patients), name)
    label_curves(axes, "1 - specificity", "Sensitivity")
    return axes


def _compute_true_positive_rates(sample: Sample, weights: np.ndarray | None) -> np.ndarray | None:
    if weights is not None and not (weights[sample.labels].any() and weights[~sample.labels].any()):
        return None
    return np.interp(_ROC_FALSE_POSITIVE_RATES, *sample.compute_roc_curve(weights))


def _plot_with_band(
    axes: Axes, x: np.ndarray, curve: Callable[[np.ndarray | None], np.ndarray | None], bootstrap: Bootstrap, label: str
) -> None:
    axes.plot(x, np.array(curve(None)), label=label)
    low, high = bootstrap.compute_interval(curve)
    axes.fill_between(x, low, high, alpha=0.15)


def _plot_calibration(detections: list[DetectionMetrics]) -> Axes | None:
    if not detections:
        return None
    axes = create_chart("Calibration")
    axes.plot((0, 1), (0, 1), color="grey", linestyle=":")
    for detection in detections:
        found = [
            (prediction.image, finding)
            for prediction in detection.complete
            for finding in prediction.findings
            if finding.kind is detection.kind
        ]
        if not found:
            continue
        positive_fractions, mean_scores = calibration_curve(
            [not is_false_positive(image, finding) for image, finding in found],
            [finding.score for _, finding in found],
            n_bins=_SCORE_BIN_COUNT,
        )
        axes.plot(mean_scores, positive_fractions, marker="o", label=KINDS[detection.kind].title)
    label_curves(axes, "Score", "Fraction of findings on a lesion")
    return axes


def _plot_confusion_matrix(title: str, grades: list[GradePair], names: str) -> Axes | None:
    if not grades:
        return None
    ticks = np.arange(len(names))
    counts = confusion_matrix([grade.label for grade in grades], [grade.estimate for grade in grades], labels=ticks + 1)
    axes = create_chart(title)
    axes.imshow(counts, cmap="Blues", vmax=1.6 * counts.max())
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center")
    axes.set_xticks(ticks, list(names))
    axes.set_yticks(ticks, list(names))
    axes.set(xlabel="Estimate", ylabel="Label")
    return axes
