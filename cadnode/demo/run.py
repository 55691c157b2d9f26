"""Sends studies through a temporary node, and collects the results that its PACS receives."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import func, select

from cadnode.demo.pacs import run_demo_pacs
from cadnode.errors import CadnodeError
from cadnode.node.sender.c_store import store_files
from cadnode.node.supervisor.node import Node
from cadnode.settings import ConsoleSettings, Destination, ReceiverSettings, Settings
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.studies import IN_PROGRESS, Instance, Study

_STALL_TIMEOUT_SECONDS = 180
_RECEIVER = ReceiverSettings(port=0, quiet_seconds=3, min_free_gb=0.1)


@contextmanager
def run_demo_node(data_dir: Path, output_directory: Path) -> Iterator[tuple[Node, list[Path]]]:
    """Run a node, and yield it with the list of files that its PACS has stored in `output_directory`."""
    with run_demo_pacs(output_directory) as (pacs, received):
        # Not validated, so that no CADNODE_ variable can point the demo at a real node's data or PACS.
        settings = Settings.model_construct(
            data_dir=data_dir, receiver=_RECEIVER, destinations=(pacs,), console=ConsoleSettings(port=0)
        )
        with Node(settings) as node:
            stop = threading.Event()
            thread = threading.Thread(target=node.run, args=(stop,))
            thread.start()
            try:
                yield node, received
            finally:
                stop.set()
                thread.join()


def send_studies(node: Node, studies: list[list[Path]], print_message: Callable[[str], None]) -> None:
    """Send each study over a separate association, and return once all results are delivered."""
    address = Destination(name="node", ae_title=_RECEIVER.ae_title, host=_RECEIVER.host, port=node.port)
    print_message(f"Sending {sum(map(len, studies))} files by C-STORE to {address.ae_title} on port {address.port}.")
    for files in studies:
        for file, result in zip(files, store_files("DEMO_UNIT", address, files), strict=True):
            if result.error_message:
                print_message(f"{file} was not sent. {result.error_message}")
    _wait_until_idle(node)


def _wait_until_idle(node: Node) -> None:
    pending_conditions = (Instance.status.is_(None), Study.state.in_(IN_PROGRESS), Delivery.is_pending)
    last_counts = None
    last_progress = time.monotonic()
    while time.monotonic() - last_progress < _STALL_TIMEOUT_SECONDS:
        with node.database.read() as session:
            counts = [session.scalar(select(func.count()).where(condition)) for condition in pending_conditions]
        if not any(counts):
            return
        if counts != last_counts:
            last_counts = counts
            last_progress = time.monotonic()
        time.sleep(0.1)
    raise CadnodeError(f"The node has made no progress for {_STALL_TIMEOUT_SECONDS} seconds.")
