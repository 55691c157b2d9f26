"""`cadnode serve`, which runs the node, and `cadnode check`, which runs its preflight checks."""

import logging
import signal
import threading
from typing import Annotated

import typer

from cadnode.cli.common import ConfigOption, escape_control_characters
from cadnode.options import NodeRole


def serve(
    config: ConfigOption = None,
    role: Annotated[list[NodeRole] | None, typer.Option(help="Run only this role. Default: all of them.")] = None,
) -> None:
    """Receive studies over DICOM, read them, and deliver the results."""
    from cadnode.settings import load_settings

    settings = load_settings(config)

    from cadnode.logs import configure_logging
    from cadnode.node.supervisor.node import Node

    configure_logging(logging.INFO)
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # this thread may be within `stop.wait`, and hold its lock

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    with Node(settings, role or list(NodeRole)) as node:
        node.run(stop)


def check(config: ConfigOption = None) -> None:
    """Check the settings, the disk, every destination and source, and the model bundle."""
    from cadnode.settings import load_settings

    settings = load_settings(config)
    peers = f"Destinations: {len(settings.destinations)}. Sources: {len(settings.sources)}."
    print(f"ok      settings: They are valid. {peers}")

    from cadnode.node.preflight import check_all

    all_passed = True
    for result in check_all(settings):
        verdict = "ok" if result.passed else "FAILED"
        print(escape_control_characters(f"{verdict:7} {result.subject}: {result.text}"), flush=True)
        all_passed = all_passed and result.passed
    if not all_passed:
        raise typer.Exit(1)
