"""Durable receipt of 27 MB images from DCMTK's storescu, beside Orthanc, which syncs to disk too."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.common import make_full_size_study, save_studies, scale_count
from tests.benchmarks.node.instruments import make_default_node, run_storescu
from tests.support.orthanc import DICOM_PORT, run_orthanc


def measure_seconds_per_image(port, title, inside, files, senders):
    batches = [files[first::senders] for first in range(senders)]
    os.sync()
    started = time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(lambda batch: run_storescu(port, batch, title, inside), batches))
    return (time.perf_counter() - started) / len(files)


def compare(node, inside, directory, senders):
    node_times = []
    orthanc_times = []
    for _ in range(scale_count(3)):
        files = save_studies(directory / "new", make_full_size_study(), scale_count(8, minimum=2))
        node_times.append(measure_seconds_per_image(node.port, "CADNODE", inside, files, senders))
        orthanc_times.append(measure_seconds_per_image(DICOM_PORT, "PACS", inside, files, senders))
        for file in files:
            file.unlink()
    node_seconds = statistics.median(node_times)
    orthanc = statistics.median(orthanc_times)
    return f"{node_seconds:.3f} s an image, {orthanc / node_seconds:.1f} times faster than its {orthanc:.3f} s"


def run(directory):
    with (
        run_orthanc(directory) as (inside, _),
        make_default_node(directory, {}, prefix=inside, roles=["receiver"]) as node,
    ):
        print(f"From one sender, beside Orthanc: {compare(node, inside, directory, senders=1)}")
        return {"Durable receipt from 8 senders, beside Orthanc": compare(node, inside, directory, senders=8)}
