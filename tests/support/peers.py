"""External programs and test data. A missing one skips the test, or fails it in CI."""

import itertools
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("CADNODE_TEST_DATA", ROOT.parent / "shared"))
# Not PATH: pynetdicom installs a storescu of its own beside the interpreter.
SYSTEM_PATH = "/usr/bin:/usr/sbin:/bin:/sbin:/usr/local/bin:/opt/homebrew/bin"
# Below those of outgoing connections, one of which could take the port of a peer that is down for a moment.
_FIRST_PORT = int(os.environ.get("CADNODE_TEST_PORT", 20000 + os.getpid() % 12 * 1000))
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = itertools.cycle(range(_FIRST_PORT + _WORKER, _FIRST_PORT + 1000, _WORKERS))


def skip_or_fail(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def require_executable(name):
    return shutil.which(name, path=SYSTEM_PATH) or skip_or_fail(name)


def require_path(path):
    return path if path.exists() else skip_or_fail(path)


def get_test_data_path(name):
    return require_path(SHARED / name)


def run(*command, **options):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace", **options)


def build_unshare_prefix(kind):
    """Return the command prefix that runs a command in a new namespace of type `kind`."""
    prefix = [require_executable("unshare"), "--map-root-user", kind]
    return skip_or_fail(f"unshare {kind}") if run(*prefix, "true").returncode else prefix


def find_free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, timeout_seconds=120):
    """Returns the first true result of `condition`. It polls a costly one less often, to leave the CPU to the node."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        cpu_seconds = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout_seconds} s"
        time.sleep(min(0.05 + 8 * (time.thread_time() - cpu_seconds), 0.4))
