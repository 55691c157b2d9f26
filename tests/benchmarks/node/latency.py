"""A node with all roles: the time from last image to last result, and its latency and memory under load."""

import statistics
import time
from datetime import datetime

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from tests.benchmarks.baseline import format_baseline_comparison, measure_baseline_seconds
from tests.benchmarks.common import make_full_size_study, measure_median_seconds, save_studies, scale_count, time_once
from tests.benchmarks.node.instruments import (
    count_delivered_studies,
    make_default_node,
    measure_footprint,
    run_storescu,
    sample_footprint,
)
from tests.support.node import Pacs
from tests.support.peers import wait_until

PROBES = 8  # images whose C-STORE is timed


def measure_time_to_results(node, pacs, files):
    """The seconds from when the node has a study's last image until the PACS has its last result."""
    arrivals = []

    def record_arrival(event):
        arrivals.append(time.time())
        return 0

    pacs.respond = record_arrival
    before = count_delivered_studies(node)
    run_storescu(node.port, files)
    wait_until(lambda: count_delivered_studies(node) > before)
    last_image = node.list_events(event="received")[-1]
    return arrivals[-1] - datetime.fromisoformat(last_image.time).timestamp()


def measure_response_times(node, files):
    """The median seconds of a C-ECHO, and of a C-STORE in an association of its own."""
    ae = AE("PROBE")
    ae.add_requested_context(Verification, ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", node.port, ae_title="CADNODE")
    echo = measure_median_seconds(association.send_c_echo, repeats=100)
    association.release()
    stores = [time_once(lambda file=file: run_storescu(node.port, [file])) for file in files]
    return {"C-ECHO": echo, "C-STORE": statistics.median(stores)}


def process_backlog(node, directory):
    """Prints how fast the node answers before and while it reads a backlog. Returns its peak memory."""
    probes = save_studies(directory, make_full_size_study(), studies=2 * PROBES // 4)
    backlog = save_studies(directory, make_full_size_study(), studies=scale_count(8))
    worker = node.freeze_worker()
    idle = measure_response_times(node, probes[:PROBES])
    run_storescu(node.port, backlog)
    read_before = len(node.list_events(event="read"))
    with sample_footprint(node, seconds=0.1) as samples:
        worker.resume()
        wait_until(lambda: len(node.list_events(event="read")) > read_before)
        busy = measure_response_times(node, probes[PROBES:])
        waiting = node.get_health().queue["read"]
        node.wait_until_idle(600)
    for name in idle:
        print(
            f"{name}: idle {1000 * idle[name]:.1f} ms; with {waiting} or more images to read {1000 * busy[name]:.1f} ms"
        )
    return max(samples).gigabytes


def run(directory):
    measure_baseline_seconds()
    pacs = Pacs().start()
    try:
        with make_default_node(directory, {"pacs": pacs.port}) as node:
            print(f"Memory before the first image: {measure_footprint(node).gigabytes:.2f} GB")
            studies = (save_studies(directory / "new", make_full_size_study()) for _ in range(1 + scale_count(5)))
            first, *later = (measure_time_to_results(node, pacs, files) for files in studies)
            print(
                f"Last image to last result: {first:.2f} s after a start, then {min(later):.2f} to {max(later):.2f} s"
            )
            peak = process_backlog(node, directory / "new")
    finally:
        pacs.stop()
    return {
        "From a study's last C-STORE to its last result, beside four images": format_baseline_comparison(
            statistics.median(later), images=4
        ),
        "The node's peak memory": f"{peak:.2f} GB",
    }
