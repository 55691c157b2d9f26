"""The latency of the commands that load no model."""

from functools import partial

from cadnode.store.database import Database
from tests.benchmarks.common import measure_median_seconds, run_cadnode


def run(directory):
    (directory / "var").mkdir()
    Database(directory / "var").migrate()
    for word in ("--help", "audit", "status"):
        print(f"cadnode {word}: {measure_median_seconds(partial(run_cadnode, directory, word), repeats=3):.2f} s")
