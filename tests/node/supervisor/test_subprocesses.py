"""How a node tells a child of new jobs."""

import psutil
import pytest

from cadnode.node.supervisor.subprocesses import ChildProcess, receive_tasks, send_status
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.store.jobs import Task
from tests.support.peers import wait_until

pytestmark = pytest.mark.slow


def record_tasks(settings, node, roles, process_id):
    send_status(node, {})
    for task in filter(None, receive_tasks(node)):
        (settings.data_dir / task).touch()


def test_announce_notifies_child_and_does_not_block_when_it_is_suspended_or_dead(tmp_path):
    child = ChildProcess(
        "tests.node.supervisor.test_subprocesses:record_tasks", Settings(data_dir=tmp_path), [NodeRole.WORKER]
    )
    try:
        child.wait_until_ready()
        child.announce(Task.REPORT)
        wait_until((tmp_path / Task.REPORT).exists)

        process = psutil.Process(child.process.pid)
        process.suspend()
        for _ in range(10_000):  # far more than its pipe holds
            child.announce(Task.READ)
        process.resume()
    finally:
        child.stop()
    assert child.process.exitcode == 0
    assert (tmp_path / Task.READ).exists()
    child.announce(Task.READ)
