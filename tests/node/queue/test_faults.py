"""Every acknowledged image is in the latest report of each destination, and no revision is made twice."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.faults import FaultInjectionRun
from tests.support.images import STUDY, make_small_views
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.peers import build_unshare_prefix, wait_until
from tests.support.postgres import PASSWORD, format_settings_table

pytestmark = pytest.mark.slow


def test_single_node_reports_every_acknowledged_image_under_every_fault(tmp_path):
    with FaultInjectionRun(tmp_path, seed=1) as fault_run:
        fault_run.run(studies=15, faults=len(fault_run.faults))
        assert fault_run.check() >= 14  # one study may be rejected before its report


def test_cluster_reports_every_acknowledged_image_under_every_fault(tmp_path, postgres):
    with FaultInjectionRun(tmp_path, seed=2, postgres=postgres) as fault_run:
        fault_run.run(studies=16, faults=len(fault_run.faults))
        assert fault_run.check() >= 15  # one study may be rejected before its report


def test_study_split_between_receivers_is_reported_after_permanent_worker_loss(tmp_path, postgres, pacs, monkeypatch):
    monkeypatch.setenv("MODEL_SECONDS", "2")
    options = {
        "top": format_settings_table(postgres.create_database(), 6),
        "quiet_seconds": 600,
        "command": FIXED_DELAY,
    }
    layout = [["receiver"], ["receiver"], ["worker"], ["worker"], ["worker", "sender"]]
    pacs.start()
    nodes = [RunningNode(tmp_path, {"pacs": pacs.port}, roles=r, name=f"n{i}", **options) for i, r in enumerate(layout)]
    first, second, *workers = nodes
    views = make_small_views()
    with ExitStack() as stack:
        for node in nodes[:3]:  # so that the first worker takes the jobs
            stack.callback(node.launch().kill)
        for node in nodes[:3]:
            node.wait_until_ready()
        first.send(*views[:2])
        with second.open_association(views) as association:
            for view in views[2:]:
                association.send_c_store(view)
            wait_until(lambda: first.list_events(event="read"))
            workers[0].kill()
            for worker in workers[1:]:
                stack.callback(worker.start().kill)
            wait_until(lambda: len({event.sop_instance_uid for event in first.list_events(event="read")}) == 4, 60)
            assert first.list_events(event="worker_died")
            assert not first.list_events(event="study_complete")
        [report] = wait_until(lambda: pacs.list_reports(STUDY))
        assert len(report.images) == 4 and len(first.get_health().processes["worker"]) == 2
    assert not any(PASSWORD in node.log.read_text() for node in nodes)


def test_a_dump_and_a_copy_of_the_directory_restore_a_node_on_postgresql(tmp_path, postgres, pacs):
    old = postgres.create_database()
    new = postgres.create_database()
    with RunningNode(tmp_path, {"pacs": pacs.port}, top=format_settings_table(old), command=FIXED_DELAY) as node:
        node.send(*make_small_views())
        wait_until(lambda: node.list_events(event="delivered", outcome="failure"))
        postgres.run_client("pg_dump", "-Fc", "-n", "public", "-f", "dump", old.url.rsplit("/")[-1])
    (tmp_path / "restored").mkdir()
    node.data.rename(tmp_path / "restored" / "var")
    postgres.run_client("pg_restore", "--clean", "--if-exists", "-d", new.url.rsplit("/")[-1], "dump")
    with RunningNode(
        tmp_path / "restored", {"pacs": pacs.start().port}, top=format_settings_table(new), roles=["sender"]
    ) as node:
        [report] = wait_until(lambda: pacs.list_reports(STUDY))
        assert len(report.images) == 4
        assert "intact" in node.run_command("audit", "verify")


def test_full_disk_refuses_images_and_the_study_completes_once_space_is_freed(tmp_path, pacs):
    """The node has a small file system of its own, which this test reaches through /proc."""
    (tmp_path / "var").mkdir()
    mount = ("sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"', tmp_path / "var")
    prefix = (*build_unshare_prefix("--mount"), *mount)
    views = make_small_views()
    node = RunningNode(tmp_path, {"pacs": pacs.start().port}, prefix, extra="min_free_gb = 0.02", command=FIXED_DELAY)
    with node:
        filler_file = Path(f"/proc/{node.process.pid}/root{node.data}/filler_file")
        node.send(*views[:3])
        for megabytes in (50, 100):
            with suppress(OSError):
                filler_file.write_bytes(bytes(megabytes << 20))
            node.send(views[3], expect=0xA700)
        refused_since = time.monotonic()
        while time.monotonic() < refused_since + 4:  # the modality goes on trying for longer than the quiet period
            node.send(views[3], expect=0xA700)
        assert not pacs.stored
        filler_file.unlink()
        node.send(views[3])
        assert [len(report.images) for report in wait_until(lambda: pacs.list_reports(STUDY))] == [4]
