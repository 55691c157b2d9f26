"""Reports a new bundle's metrics on the held-out patients, beside those of the starting bundle."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from cadnode.evaluation.metrics import evaluate_datasets
from cadnode.evaluation.metrics.by_breast import compute_breast_metrics
from cadnode.evaluation.report.page import render_report
from cadnode.training.build_bundle import MIN_CANCER_COUNT, MIN_NORMAL_BREAST_COUNT, BuiltBundle

_METHOD_DESCRIPTION = (
    "Each held-out patient is read with networks, scorers and thresholds that were fitted without that patient."
)


def format_summary(built: BuiltBundle) -> Iterator[str]:
    """Yields the metrics by breast for each data set, and what was kept of the starting bundle."""
    yield (
        _METHOD_DESCRIPTION
        if built.after
        else "No patient is held out and new to the starting bundle, so there are no metrics."
    )
    for dataset in sorted({prediction.image.dataset for prediction in built.after}):
        before = compute_breast_metrics(
            [prediction for prediction in built.before if prediction.image.dataset == dataset]
        )
        after = compute_breast_metrics(
            [prediction for prediction in built.after if prediction.image.dataset == dataset]
        )
        for name, estimate in after.items():
            if estimate and before[name]:
                yield f"  {dataset}, {name}: before {before[name]}, after {estimate}"
            elif estimate:
                yield f"  {dataset}, {name}: {estimate}"
    for acquisition in built.retained_acquisitions:
        yield (
            f"The starting bundle's calibration of {acquisition} images is kept. A new one needs "
            f"{MIN_NORMAL_BREAST_COUNT} held-out breasts whose lesions are all labelled, "
            f"and {MIN_CANCER_COUNT} cancers."
        )


def write_report(built: BuiltBundle, directory: Path) -> None:
    """Writes every metric of the held-out patients, as `evaluate` gives them."""
    datasets = evaluate_datasets(built.after)
    metric_tables = {name: metrics.compute_table() for name, metrics in datasets.items()}
    (directory / "evaluation.json").write_text(json.dumps(metric_tables, indent=1, default=asdict))
    (directory / "evaluation.html").write_text(
        render_report(datasets, metric_tables, {"Patients": _METHOD_DESCRIPTION}), encoding="utf-8"
    )
