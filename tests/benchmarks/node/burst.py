"""A burst of 500 studies beside one of 50, from four senders. It needs 35 GB of disk."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks.common import SMALL, make_full_size_study, save_studies, scale_count
from tests.benchmarks.node.instruments import (
    count_delivered_studies,
    format_growth,
    make_default_node,
    run_storescu,
    sample_footprint,
)
from tests.support.node import Pacs
from tests.support.peers import wait_until

SENDERS = 4


def send_study(node, directory, number):
    """The breasts are of another size each time, as real ones are."""
    views = copy.deepcopy(make_full_size_study(SMALL))
    for index, view in enumerate(views):
        view.ImagerPixelSpacing = [round(0.07 - 0.0004 * (number % 25), 4), round(0.07 - 0.004 * index, 4)]
    files = save_studies(directory, views)
    run_storescu(node.port, files)
    for file in files:
        file.unlink()


def send_burst(node, pacs, directory, studies):
    """Sends the studies, and formats the node's metrics."""
    expected = count_delivered_studies(node) + studies

    def are_delivered():
        pacs.stored.clear()
        pacs.offered.clear()
        return count_delivered_studies(node) >= expected

    started = time.perf_counter()
    with sample_footprint(node, seconds=1) as samples, ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(partial(send_study, node, directory), range(studies)))
        wait_until(are_delivered, timeout_seconds=3600)
    return f"{studies} studies: {(time.perf_counter() - started) / studies:.2f} s each; {format_growth(samples)}"


def run(directory):
    pacs = Pacs().start()
    try:
        with make_default_node(directory, {"pacs": pacs.port}) as node:
            send_burst(node, pacs, directory / "new", studies=1)  # to warm up
            for studies in (50, 500):
                print(send_burst(node, pacs, directory / "new", scale_count(studies)))
    finally:
        pacs.stop()
