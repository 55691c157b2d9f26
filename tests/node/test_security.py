"""Unknown callers, TLS in both directions against DCMTK, and the receiver's limits."""

import json
import signal
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from cadnode.node.sender.c_store import store_files
from cadnode.settings import Destination
from tests.support.images import STUDY, make_small_mammogram, save, set_pixels
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.orthanc import run_isolated
from tests.support.peers import require_executable, run, wait_until

pytestmark = pytest.mark.slow
LIMITS = """timeout_seconds = 3
max_object_mb = 2
max_study_objects = 2
max_associations = 2
[[receiver.callers]]
ae_title = "UNIT"
address = "127.0.0.0/31"
[[receiver.callers]]
ae_title = "ROOM2"
address = "127.0.0.2"
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with RunningNode(tmp_path_factory.mktemp("node"), {}, extra=LIMITS, roles=["receiver"]) as node:
        yield node


@contextmanager
def associate(node, title="UNIT", address="127.0.0.1"):
    ae = AE(title)
    ae.add_requested_context(Verification)
    association = ae.associate("127.0.0.1", node.port, ae_title="CADNODE", bind_address=(address, 0))
    yield association
    association.release()


def list_refusals(node, text):
    return [event for event in node.list_events(outcome="failure") if text in event.detail]


@pytest.mark.parametrize(
    ("title", "address", "reason"),
    [
        ("UNIT", "127.0.0.1", None),
        ("ROOM2", "127.0.0.2", None),
        ("ROOM2", "127.0.0.1", "Calling AE title not recognised"),
        ("UNIT", "127.0.0.3", "not in receiver.callers"),
    ],
)
def test_a_caller_needs_its_own_title_at_its_own_address(node, title, address, reason):
    with associate(node, title, address) as association:
        assert association.is_established == (reason is None)
    if reason:
        assert json.loads(wait_until(lambda: list_refusals(node, reason))[0].detail)["address"] == address


def test_object_beyond_a_limit_is_refused_permanently_and_leaves_no_file(node):
    node.send(set_pixels(make_small_mammogram(), np.ones((1100, 1000), np.uint16)), expect=0xC001)
    accepted = [make_small_mammogram(), make_small_mammogram()]
    node.send(*accepted)
    node.send(make_small_mammogram(), expect=0xC001)
    node.send(accepted[0])
    assert list_refusals(node, "max_object_mb") and list_refusals(node, "max_study_objects")
    assert len(list(node.data.glob("spool/*/*"))) == 2
    assert list(node.data.glob("incoming/*")) == []


def test_associations_beyond_the_limit_are_rejected(node):
    with associate(node) as first, associate(node) as second, associate(node) as third:
        assert (first.is_established, second.is_established, third.is_rejected) == (True, True, True)
        wait_until(lambda: node.get_health().are_associations_taken)
        assert "max_associations" in " ".join(node.get_health().readiness_errors)
    wait_until(lambda: not node.get_health().are_associations_taken)


@pytest.mark.parametrize("opening", [b"", struct.pack(">BBL", 1, 0, 500), struct.pack(">BBL", 1, 0, 2**32 - 1)])
def test_a_silent_stalled_or_oversized_request_is_dropped(node, opening):
    with socket.create_connection(("127.0.0.1", node.port), timeout=30) as connection:
        connection.sendall(opening)
        assert connection.recv(1) in (b"", b"\x07")  # closed, or aborted


def test_a_destination_that_stalls_within_a_pdu_times_out(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as held:
        threading.Thread(target=lambda: held.enter_context(server.accept()[0]).sendall(b"\2\0\0\0\1\0")).start()
        address = Destination(name="x", ae_title="X", host="127.0.0.1", port=server.getsockname()[1], timeout_seconds=1)
        [send_result] = store_files("CADNODE", address, save(tmp_path, make_small_mammogram()))
    assert "No answer" in send_result.error_message and not send_result.is_refusal


def test_sigterm_lets_an_open_association_finish(tmp_path):
    with RunningNode(tmp_path, {}, roles=["receiver"]) as node:
        with node.open_association([make_small_mammogram()]) as association:
            node.process.send_signal(signal.SIGTERM)
            wait_until(lambda: run(require_executable("echoscu"), "-aec", "CADNODE", "127.0.0.1", node.port).returncode)
            assert association.send_c_store(make_small_mammogram()).Status == 0
        node.process.wait(60)


def test_mutual_tls_in_both_directions(tmp_path, certificates):
    def get_dcmtk_options(name):
        return "+tls", certificates / f"{name}.key", certificates / f"{name}.pem", "+cf", certificates / "ca.pem"

    def get_tls_settings(name):
        return {"certificate_file": certificates / f"{name}.pem", "key_file": certificates / f"{name}.key"}

    (tmp_path / "pacs").mkdir()
    ca_options = {"ca_file": certificates / "ca.pem"}
    pacs = {"ae_title": "PACS", "host": "127.0.0.1", "port": 2762, "tls": True}
    destinations = {
        "mutual": pacs | ca_options | get_tls_settings("client"),
        "anonymous": pacs | ca_options,
        "distrusting": pacs | get_tls_settings("client"),
        "misnamed": pacs | ca_options | get_tls_settings("client") | {"host": "127.0.0.2"},
    }
    extra = "".join(f'{key} = "{path}"\n' for key, path in (get_tls_settings("server") | ca_options).items())
    with (
        run_isolated(
            [require_executable("storescp"), *get_dcmtk_options("server"), "-od", tmp_path / "pacs", 2762],
            subprocess.DEVNULL,
        ) as inside,
        RunningNode(tmp_path, destinations, prefix=inside, extra=extra, command=FIXED_DELAY) as node,
    ):
        send = (
            *inside,
            require_executable("storescu"),
            "-aec",
            "CADNODE",
            "127.0.0.1",
            node.port,
            *save(tmp_path, make_small_mammogram()),
        )
        for options in ((), ("+tla", "+cf", certificates / "ca.pem"), get_dcmtk_options("stranger")):
            assert run(*send, *options).returncode != 0
        assert len(wait_until(lambda: list_refusals(node, "TLS handshake")[2:])) == 1 and not node.list_events(STUDY)
        run(*send, *get_dcmtk_options("client"), check=True)
        wait_until(lambda: len(node.list_events(event="delivered")) >= 8)
        wait_until(
            lambda: len(node.list_events(event="delivered", outcome="success")) >= 2
        )  # failures alone may make 8
    delivered = {
        json.loads(event.detail)["destination"] for event in node.list_events(event="delivered", outcome="success")
    }
    assert delivered == {"mutual"} and len(list((tmp_path / "pacs").iterdir())) == 2
