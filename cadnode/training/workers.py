"""The processes in which a run preprocesses and reads images, and trains several splits at once."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import cv2
import torch
from threadpoolctl import threadpool_limits

from cadnode.cores import CORE_COUNT
from cadnode.training.cost import record_cost
from cadnode.training.progress import RunProgress

Item = TypeVar("Item")
Result = TypeVar("Result")

_IMAGE_WORKER_NICENESS = 5  # so that they yield to the processes that feed a GPU


def start_processes(count: int, thread_count: int, niceness: int = 0) -> ProcessPoolExecutor:
    """Returns a pool whose processes inherit no CUDA context and no OpenMP threads, which do not survive a fork."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cadnode.training.split_run"])
    return ProcessPoolExecutor(count, context, _initialize_process, (thread_count, niceness))


def map_images(
    function: Callable[[Item], Result], items: Sequence[Item], run_directory: Path, progress: RunProgress, task: str
) -> list[Result]:
    """Applies function to items on all cores, and shows the progress as task."""
    if not items:
        return []
    with start_processes(min(CORE_COUNT, len(items)), thread_count=1, niceness=_IMAGE_WORKER_NICENESS) as processes:
        results = processes.map(partial(_call_and_record, function, run_directory), items)
        return [result for _, result in zip(progress.track(items, task), results, strict=True)]


def _call_and_record(function: Callable[[Item], Result], run_directory: Path, item: Item) -> Result:
    result = function(item)
    record_cost(run_directory)
    return result


def _initialize_process(thread_count: int, niceness: int) -> None:
    os.nice(niceness)
    cv2.setNumThreads(1)
    threadpool_limits(thread_count)
    torch.set_num_threads(thread_count)
