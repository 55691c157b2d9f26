"""A node and `read_study` connect to nothing but configured peers. It runs in a network that has only loopback."""

import re
import sys
import time
from pathlib import Path

import pytest

from cadnode import read_study
from tests.support.images import STUDY, make_mammogram
from tests.support.node import Pacs, RunningNode
from tests.support.peers import ROOT, SYSTEM_PATH, build_unshare_prefix, require_executable, run, wait_until

pytestmark = pytest.mark.slow

OBSERVED_SECONDS = 11  # ONNX Runtime's telemetry first connects 9 s after the import
# An empty /run hides the host's resolver daemons, whose Unix sockets a network namespace does not isolate.
ISOLATE = 'ip link set lo up && mount -t tmpfs none /run && exec "$@"'


def run_node_and_read_study(directory):
    """Runs within the namespace, and prints the ports of the PACS and the receiver."""
    pacs = Pacs().start()
    node = RunningNode(directory, {"pacs": pacs.port}, quiet_seconds=0.5).launch()
    try:
        assert read_study(make_mammogram()).read
        node.wait_until_ready()
        end = time.monotonic() + OBSERVED_SECONDS
        node.send(make_mammogram())
        wait_until(lambda: pacs.list_reports(STUDY))
        time.sleep(max(0, end - time.monotonic()))
    finally:
        node.kill()
        pacs.stop()
    print(pacs.port, node.port)


def test_no_connection_but_to_configured_peers_and_no_device_id(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    trace = tmp_path / "trace"
    tracer = [
        require_executable("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    environment = {"HOME": str(home), "PATH": SYSTEM_PATH, "PYTHONPATH": str(ROOT)}  # no CI, proxy or opt-out variable
    isolated = [*build_unshare_prefix("--net"), "--mount", "sh", "-c", ISOLATE, "sh"]
    result = run(*isolated, *tracer, sys.executable, "-P", __file__, tmp_path, env=environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    # Port 0 is left out: getaddrinfo connects a UDP socket to it to sort its results, and sends nothing.
    addresses = set(re.findall(r'sin6?_port=htons\(([1-9]\d*)\)[^}]*?"([^"]+)"', trace.read_text()))
    assert addresses == {(port, "127.0.0.1") for port in result.stdout.split()}
    assert [path for path in home.rglob("*") if "onnxruntime" in path.name] == []


if __name__ == "__main__":
    run_node_and_read_study(Path(sys.argv[1]))
