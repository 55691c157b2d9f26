"""The charts of a validation."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from cadnode.evaluation.classification import Accuracy
from cadnode.evaluation.report.html import create_chart, label_curves, render_png
from cadnode.evaluation.validation.metrics import GroupMetrics, Validation

_MAX_CURVE_COUNT = 8


def render_main_charts(validation: Validation) -> dict[str, bytes]:
    """Returns, by title, the ROC curves and sensitivity against recall rate, as PNGs."""
    readers = {"The program, as it calls": validation.exams.accuracy}
    if validation.two_readers:
        readers["Radiologists"] = validation.two_readers.radiologists
    groups = {"Exams": validation.exams}
    if validation.breasts:
        groups["Breasts"] = validation.breasts
    roc = _plot_roc("ROC curves", groups)
    tradeoff = _plot_recall_tradeoff(validation.exams)
    for (name, accuracy), marker in zip(readers.items(), ("ko", "rD"), strict=False):
        if accuracy.sensitivity and accuracy.specificity and accuracy.recall_rate:
            roc.plot(1 - accuracy.specificity.value, accuracy.sensitivity.value, marker, label=name, clip_on=False)
            tradeoff.plot(accuracy.recall_rate.value, accuracy.sensitivity.value, marker, label=name, clip_on=False)
    tradeoff.set_xlim(left=0)
    return {
        roc.get_title(): _render_chart(roc, "Without cancer, but called (1 - specificity)"),
        tradeoff.get_title(): _render_chart(tradeoff, "Exams called (recall rate)"),
    }


def render_subgroup_chart(subject: str, groups: dict[str, GroupMetrics]) -> bytes | None:
    """Returns the ROC curves of the largest subgroups as a PNG, if there are two to compare."""
    measurable = [name for name, group in groups.items() if group.auc]
    largest = sorted(measurable, key=lambda name: len(groups[name].sample), reverse=True)[:_MAX_CURVE_COUNT]
    if len(largest) < 2:
        return None
    axes = _plot_roc(f"ROC curves by {subject}", {name: groups[name] for name in measurable if name in largest})
    return _render_chart(axes, "Without cancer, but called (1 - specificity)")


def _plot_roc(title: str, groups: dict[str, GroupMetrics]) -> Axes:
    axes = create_chart(title)
    axes.plot((0, 1), (0, 1), color="grey", linestyle=":", linewidth=1)
    for name, group in groups.items():
        if group.auc:
            # Matplotlib reads text between dollar signs as a formula, and hides a label that starts with _.
            text = name[:30].replace("$", r"\$").lstrip("_")
            axes.plot(*group.sample.compute_roc_curve(), label=f"{text}: AUC {group.auc.value:.2f}")
    axes.set_xlim(0, 1)
    return axes


def _plot_recall_tradeoff(exams: GroupMetrics) -> Axes:
    axes = create_chart("What more recalls would find")
    points: list[Accuracy] = list(exams.by_threshold.values())
    rates = [point.recall_rate.value for point in points if point.recall_rate]
    sensitivities = [point.sensitivity for point in points if point.sensitivity]
    axes.plot(rates, [estimate.value for estimate in sensitivities], marker=".", label="Thresholds, with 95% intervals")
    axes.fill_between(
        rates, [estimate.low for estimate in sensitivities], [estimate.high for estimate in sensitivities], alpha=0.15
    )
    return axes


def _render_chart(axes: Axes, x_label: str) -> bytes:
    label_curves(axes, x_label, "Cancers called (sensitivity)")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return render_png(axes)
