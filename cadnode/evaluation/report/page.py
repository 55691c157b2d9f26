"""Puts the metrics, charts and galleries of a corpus on one page."""

from cadnode.evaluation.metrics import DatasetMetrics, MetricTable
from cadnode.evaluation.report.charts import render_charts
from cadnode.evaluation.report.gallery import render_galleries
from cadnode.evaluation.report.html import create_environment


def build_table_rows(metric_tables: dict[str, MetricTable]) -> dict[str, dict[str, list[str]]]:
    """Returns, by section and name, a cell for each data set."""
    rows: dict[str, dict[str, list[str]]] = {}
    largest_first = sorted(metric_tables.values(), key=len, reverse=True)  # whose order of sections the table keeps
    for dataset in largest_first:
        for section, estimates in dataset.items():
            for name in estimates:
                cells = [str(table.get(section, {}).get(name, "")) for table in metric_tables.values()]
                rows.setdefault(section, {})[name] = cells
    return rows


def render_report(
    datasets: dict[str, DatasetMetrics], metric_tables: dict[str, MetricTable], metadata: dict[str, str]
) -> str:
    """Returns the report as HTML."""
    images = {name: (render_charts(metrics), render_galleries(metrics)) for name, metrics in datasets.items()}
    template = create_environment().get_template("report/report.html")
    return template.render(metadata=metadata, rows=build_table_rows(metric_tables), datasets=images)
