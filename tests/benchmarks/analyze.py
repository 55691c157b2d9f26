"""`cadnode analyze` with its default overlays and tables, on studies of four 27 MB images."""

import itertools

from tests.benchmarks.baseline import format_baseline_comparison, measure_baseline_seconds
from tests.benchmarks.common import (
    get_device,
    make_full_size_study,
    measure_median_seconds,
    run_cadnode,
    save_studies,
    scale_count,
    time_once,
)


def run(directory):
    baseline = measure_baseline_seconds()
    studies = scale_count(20, minimum=2)
    save_studies(directory / "one", make_full_size_study())
    save_studies(directory / "many", make_full_size_study(), studies)
    numbers = itertools.count()

    def analyze(source):
        run_cadnode(directory, "analyze", source, "--out", f"results-{next(numbers)}", "--device", get_device())

    single = measure_median_seconds(lambda: analyze("one"), repeats=3)
    many = time_once(lambda: analyze("many"))
    print(f"Each study after the first: {format_baseline_comparison((many - single) / (studies - 1), images=4)}")
    return {
        f"cadnode analyze on {studies} studies, with its start": format_baseline_comparison(many, images=4 * studies),
        "cadnode analyze on one study, from a cold start": f"{single:.2f} s, {single / baseline:.2f} of the baseline",
    }
