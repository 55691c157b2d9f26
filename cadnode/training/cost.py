"""Accounts for a run's processor and GPU time, across its processes and across restarts."""

import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

_COST_FILE_NAME = "cost.txt"  # each line: core-seconds, and the start and end of an interval on the GPU


@dataclass
class _Totals:
    core_seconds: float = 0


@cache
def _get_recorded_totals(process_id: int) -> _Totals:
    return _Totals()


def record_cost(run_directory: Path, gpu_start_time: float | None = None) -> None:
    """Appends the processor time of this process and its ended children since the last call.

    gpu_start_time is the time.time() since which the caller has trained on a GPU.
    """
    totals = _get_recorded_totals(os.getpid())
    core_seconds = sum(os.times()[:4])
    now = time.time()
    with (run_directory / _COST_FILE_NAME).open("a") as file:
        file.write(f"{core_seconds - totals.core_seconds:.2f} {gpu_start_time or now:.1f} {now:.1f}\n")
    totals.core_seconds = core_seconds


def read_cost(run_directory: Path) -> tuple[float, float]:
    """Returns a run's core-hours and GPU hours. Overlapping intervals on the GPU count once."""
    rows = np.loadtxt(run_directory / _COST_FILE_NAME, ndmin=2)
    core_seconds, starts, ends = rows[rows[:, 1].argsort()].T
    earlier_ends = np.maximum.accumulate(np.concatenate([starts[:1], ends[:-1]]))
    gpu_seconds = (ends - np.maximum(starts, earlier_ends)).clip(min=0).sum()
    return round(float(core_seconds.sum()) / 3600, 2), round(float(gpu_seconds) / 3600, 2)
