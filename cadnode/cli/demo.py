"""The commands for trying cadnode out: cadnode demo and cadnode phantom."""

import logging
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from cadnode.cli.common import escape_control_characters, find_studies
from cadnode.errors import CadnodeError


def run_demo(
    directory: Annotated[
        Path | None, typer.Argument(help="DICOM files to send, instead of a synthetic phantom.")
    ] = None,
    output_directory: Annotated[Path, typer.Option("--out", help="The demo PACS's storage directory.")] = Path(
        "demo-results"
    ),
    wait: Annotated[bool | None, typer.Option(help="Keep the console open. Default: in a terminal.")] = None,
) -> None:
    """Send studies through a real node to a small PACS, and show the results."""
    from rich.console import Console

    from cadnode.demo.phantom import write_phantom_study
    from cadnode.demo.run import run_demo_node, send_studies
    from cadnode.demo.summary import summarize_results
    from cadnode.logs import configure_logging

    if wait is None:
        wait = sys.stdin.isatty() and sys.stdout.isatty()
    configure_logging(logging.WARNING)
    console = Console(markup=False, highlight=False)
    with tempfile.TemporaryDirectory(prefix="cadnode-demo-") as temporary_directory:
        if directory is None:
            console.print("Drawing a four-view phantom with one mass in the left breast.")
            directory = Path(temporary_directory, "phantom")
            write_phantom_study(directory)
        inventory = find_studies([directory])
        output_directory.mkdir(parents=True, exist_ok=True)
        console.print("Starting the node and loading the model.")
        with run_demo_node(Path(temporary_directory, "node"), output_directory) as (node, received):
            send_studies(
                node, list(inventory.studies.values()), lambda line: console.print(escape_control_characters(line))
            )
            for study in dict.fromkeys(file.parent for file in received):
                console.print(f"\n{study}", style="bold", soft_wrap=True)
                console.print(summarize_results([file for file in received if file.parent == study]))
            if not received:
                console.print("The PACS received no results: the files contain no image.")
            console.print(f"\nA one-time link to the console: {node.detail['link']}", soft_wrap=True)
            if wait:
                console.print("Ctrl-C ends the demo.")
                with suppress(KeyboardInterrupt):
                    signal.pause()
            else:
                console.print("The demo ends now, and the link with it. --wait keeps it running.")
    if inventory.unusable or not received:
        raise typer.Exit(1)


def write_phantom(directory: Annotated[Path, typer.Argument(help="A new or empty directory.")]) -> None:
    """Write a synthetic four-view study with one mass, for testing a node or a connection."""
    if directory.exists() and any(directory.iterdir()):
        raise CadnodeError(f"{directory} is not empty. Choose a new directory.")

    from cadnode.demo.phantom import write_phantom_study

    study_uid = write_phantom_study(directory)
    print(escape_control_characters(f"Study {study_uid}, of the patient PHANTOM, is in {directory}."))
