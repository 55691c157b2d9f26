"""The number of cores that this process may use, which sizes every thread pool and process pool."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    """Returns the lowest of the CPU affinity, the cgroup CPU quotas rounded up, and OMP_NUM_THREADS."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    limits = [affinity_count, int(thread_limit) if thread_limit.isdecimal() else 0]
    limits += map(_read_quota_cores, _iter_cpu_cgroups())
    return min(limit for limit in limits if limit > 0)


def limit_library_threads() -> None:
    """Limits OpenMP, BLAS, PyTorch and OpenCV to CORE_COUNT threads, if they are loaded later or in a child process."""
    if (os.cpu_count() or 1) > CORE_COUNT:
        os.environ["OMP_NUM_THREADS"] = str(CORE_COUNT)
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", str(CORE_COUNT))


def _iter_cpu_cgroups() -> Iterator[Path]:
    """Yields the directories of this process's cgroup and of its ancestors, whose quotas apply too.

    In a container without a cgroup namespace, only the last exists: the container's cgroup is mounted as the root.
    """
    try:
        memberships = _CGROUP_MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):  # cgroup v2 names no controllers
            hierarchy = _CGROUP_ROOT / "cpu" if controllers else _CGROUP_ROOT
            cgroup = Path(path.lstrip("/"))
            yield from (hierarchy / ancestor for ancestor in (cgroup, *cgroup.parents))


def _read_quota_cores(cgroup: Path) -> int:
    """Returns the CPU quota of a v2 or v1 `cgroup` in cores, or 0 if it has none."""
    try:
        if (cgroup / "cpu.max").exists():
            quota, period = (cgroup / "cpu.max").read_text().split()
        else:
            quota, period = ((cgroup / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
        return max(0, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # v2 writes an unlimited quota as "max", and v1 as -1
        return 0


CORE_COUNT = count_usable_cores()
