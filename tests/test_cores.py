"""The core count under cgroup quotas, and the thread pools that follow it."""

import json
import os
import sys

import pytest

from cadnode import cores
from tests.support.peers import ROOT, build_unshare_prefix, run

V1_MEMBERSHIP = "4:memory:/other\n3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n0::/"
V2_MEMBERSHIP = "0::/system.slice/cadnode.service"
PRINT_THREAD_COUNTS = """
import json, cadnode, cv2, scipy.linalg, threadpoolctl, torch
from cadnode.cores import CORE_COUNT
counts = {pool["prefix"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
print(json.dumps(counts | {"cadnode": CORE_COUNT, "opencv": cv2.getNumThreads(), "torch": torch.get_num_threads()}))
"""


def build_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100000}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{content}\n")


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    """The empty cgroup file system of a host with 64 cores."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "200000 50000"}, 4),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        (V2_MEMBERSHIP, {"system.slice/cadnode.service/cpu.max": "300000 100000"}, 3),
        (V2_MEMBERSHIP, {"system.slice/cadnode.service/cpu.max": "8 1", "system.slice/cpu.max": "5 1"}, 5),
        (V2_MEMBERSHIP, {"user.slice/cpu.max": "100000 100000"}, 64),
        (V1_MEMBERSHIP, build_v1_files("cpu", 200000), 2),
        (V1_MEMBERSHIP, build_v1_files("cpu", -1) | build_v1_files("cpu/docker/abc", 250000), 3),
        (V1_MEMBERSHIP, build_v1_files("cpu", -1) | build_v1_files("cpu/other", 100000), 64),
    ],
)
def test_cgroup_quota_limits_usable_cores(cgroup_root, membership, files, expected_count):
    write_files(cgroup_root, {"membership": membership, **files})
    assert cores.count_usable_cores() == expected_count


@pytest.mark.parametrize(("limit", "expected_count"), [("2", 2), ("200", 64), ("0", 64), ("", 64), ("4,2", 64)])
def test_omp_num_threads_limits_usable_cores(cgroup_root, monkeypatch, limit, expected_count):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert cores.count_usable_cores() == expected_count


@pytest.mark.slow
def test_libraries_use_one_thread_under_a_quota_of_one_core(tmp_path):
    write_files(tmp_path, {"cpu.max": "100000 100000", **build_v1_files("cpu", 100000)})
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    command = [*build_unshare_prefix("--mount"), "sh", "-c", script, tmp_path, sys.executable, "-c"]
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    result = run(*command, PRINT_THREAD_COUNTS, env=environment, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    thread_counts = json.loads(result.stdout)
    assert any("blas" in library for library in thread_counts)
    assert set(thread_counts.values()) == {1}, thread_counts
