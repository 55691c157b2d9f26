"""The network of Orthanc's mammography plugin, which speeds are compared with."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

from tests.benchmarks.common import get_device, measure_median_seconds

CORES = len(os.sched_getaffinity(0))


def time_network():
    import torch
    from torchvision.models.detection import retinanet_resnet50_fpn

    torch.set_num_threads(CORES)  # whatever OMP_NUM_THREADS says, since the product takes all cores too
    network = retinanet_resnet50_fpn(weights_backbone=None, num_classes=2, min_size=1664, max_size=2048)
    network.eval().to(get_device())
    pixels = torch.rand(3, 2048, 1664, device=get_device())
    with torch.inference_mode():
        return measure_median_seconds(lambda: network([pixels])[0]["boxes"].cpu(), repeats=2)


@cache
def measure_baseline_seconds():
    """The time for one image. It runs in a process of its own, which takes PyTorch's threads and memory with it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        taken = process.submit(time_network).result()
    print(f"Baseline: {taken:.2f} s an image on {get_device()}, with {CORES} cores")
    return taken


def format_baseline_comparison(taken, images):
    """Formats the time for some images, and how it compares."""
    return f"{taken:.2f} s, {images * measure_baseline_seconds() / taken:.0f} times faster"
