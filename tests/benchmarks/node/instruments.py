"""Sets up, feeds and watches a running node."""

import re
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import psutil

from tests.support import peers
from tests.support.node import RunningNode


class Footprint(NamedTuple):
    gigabytes: float  # with shared pages counted once
    open_files: int


def make_default_node(directory, destinations, **options):
    """A node that waits for further images as long as the default settings say."""
    node = RunningNode(directory, destinations, **options)
    node.config.write_text(re.sub(r"(?m)^(quiet|settle)_seconds = .*$", "", node.config.read_text()))
    return node


def run_storescu(port, files, title="CADNODE", prefix=()):
    peers.run(*prefix, peers.require_executable("storescu"), "-aec", title, "127.0.0.1", port, *files, check=True)


def count_delivered_studies(node):
    """Counts them in the log, which costs the node nothing."""
    return node.log.read_text().count("delivered to")


def list_processes(*nodes):
    return [process for node in nodes for process in (psutil.Process(node.process.pid), *node.list_child_processes())]


def measure_footprint(*nodes):
    gigabytes = 0
    open_files = 0
    for process in list_processes(*nodes):
        with suppress(psutil.NoSuchProcess):
            gigabytes += process.memory_full_info().pss / 1e9
            open_files += process.num_fds()
    return Footprint(gigabytes, open_files)


@contextmanager
def sample_footprint(*nodes, seconds):
    """Yields a list that grows with their footprint."""
    samples = [measure_footprint(*nodes)]
    done = threading.Event()

    def watch():
        while not done.wait(seconds):
            samples.append(measure_footprint(*nodes))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def format_growth(samples):
    """Formats the peak, and the second quarter of the samples beside the last."""
    peak = f"peak {max(samples).gigabytes:.2f} GB"
    if len(samples) < 4:
        return peak
    _, second, _, last = (Footprint(*np.median(quarter, axis=0)) for quarter in np.array_split(samples, 4))
    return (
        f"{peak}; second quarter {second.gigabytes:.2f} GB and {second.open_files:.0f} files, "
        f"last {last.gigabytes:.2f} GB and {last.open_files:.0f} files"
    )
