"""`cadnode retrieve`: starts, follows and cancels retrievals of past exams."""

import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import (
    ConfigOption,
    SinceOption,
    UntilOption,
    create_progress_display,
    escape_control_characters,
    get_shell_user,
    open_node_database,
    print_warning,
)
from cadnode.errors import CadnodeError
from cadnode.options import NodeRole

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from cadnode.settings import Settings
    from cadnode.store.database import Database
    from cadnode.store.retrievals import Progress

_POLL_SECONDS = 1
_NO_NODE = "No node with a sender is running. The retrieval goes on once `cadnode serve` does."


def retrieve(
    config: ConfigOption = None,
    source: Annotated[str | None, typer.Option(help="The name of one of the sources in the settings.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    accessions: Annotated[Path | None, typer.Option(help="A list of accession numbers: text, CSV or XLSX.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show the progress until every exam is read.")] = False,
    cancel: Annotated[int | None, typer.Option(metavar="NUMBER", min=1, max=10**9, help="Stop a retrieval.")] = None,
) -> None:
    """Retrieve past exams from a PACS and read them, without sending any result. With no --source, show progress."""
    from cadnode.node.retrieval import requests
    from cadnode.store.retrievals import list_retrieval_progress

    if source is None and (since or until or accessions):
        raise CadnodeError("Give --source, the name of one of the [[sources]] in the settings.")
    if source is not None and cancel:
        raise CadnodeError("--cancel goes with no other option than --config.")

    with open_node_database(config) as (settings, database):
        if cancel:
            with database.write() as session:
                requests.cancel(session, get_shell_user(), requests.find_retrieval(session, cancel))
            numbers = [cancel]
        elif source is not None:
            numbers = [_start_retrieval(settings, database, source, since, until, accessions)]
            if not wait:
                return
        else:
            with database.read() as session:
                listed = list_retrieval_progress(session)
            active = [entry for entry in listed if entry.is_active]
            numbers = [entry.number for entry in (active if wait and active else listed)]
        if not numbers:
            print("Nothing has been retrieved yet.")
        if wait:
            for number in numbers:
                _wait_with_progress(settings, database, number)
        has_failures = [_print_summary(settings, database, number) for number in numbers]
    if wait and any(has_failures):
        raise typer.Exit(1)


def _start_retrieval(
    settings: "Settings",
    database: "Database",
    name: str,
    since: datetime | None,
    until: datetime | None,
    accessions: Path | None,
) -> int:
    from cadnode.node.retrieval import requests
    from cadnode.spreadsheets.accession_numbers import read_accession_numbers

    source = settings.get_source(name)
    numbers = read_accession_numbers(accessions) if accessions else []
    with database.write() as session:
        if accessions and not (since or until):
            retrieval = requests.retrieve_accession_numbers(session, get_shell_user(), source, numbers)
            subject = f"Accession numbers: {len(numbers)}"
        elif since and until and not accessions:
            retrieval = requests.retrieve_days(session, get_shell_user(), source, since.date(), until.date())
            subject = f"Days: {retrieval.since} to {retrieval.until}"
        else:
            raise CadnodeError("Give either --since and --until, or --accessions.")
        is_running = _has_sender(session, settings)
    print(f"Retrieval {retrieval.id} from {source.name} is queued. {subject}. No result will be sent.", flush=True)
    if not is_running:
        print_warning(_NO_NODE)
    return retrieval.id


def _has_sender(session: "Session", settings: "Settings") -> bool:
    from cadnode.store.heartbeat import list_live_processes

    return any(NodeRole.SENDER in process.roles for process in list_live_processes(session, settings.database))


def _wait_with_progress(settings: "Settings", database: "Database", number: int) -> None:
    """Shows progress bars until the retrieval has ended, and prints each new error message once."""
    from cadnode.node.retrieval.requests import find_retrieval
    from cadnode.store.retrievals import get_retrieval_progress

    last_error = None
    with create_progress_display() as display:
        searching = display.add_task("Searched")
        reading = display.add_task("Exams", total=None)
        while True:
            with database.read() as session:
                state = get_retrieval_progress(session, find_retrieval(session, number))
                error_message = state.error_message if _has_sender(session, settings) else _NO_NODE
            display.update(searching, completed=state.searched, total=state.searches)
            display.update(
                reading, completed=state.finished_count, total=state.found, description=state.waits_for or "Exams"
            )
            if not state.is_active:
                return
            if error_message and error_message != last_error:
                print_warning(error_message)
            last_error = error_message
            time.sleep(_POLL_SECONDS)


def _print_summary(settings: "Settings", database: "Database", number: int) -> bool:
    """Prints the state of the retrieval `number`, and returns whether the source failed to send any instance."""
    from cadnode.node.retrieval.requests import find_retrieval
    from cadnode.store.retrievals import get_retrieval_progress, list_missing_items

    with database.read() as session:
        retrieval = find_retrieval(session, number)
        state = get_retrieval_progress(session, retrieval)
        missing_items = list_missing_items(session, retrieval)
        is_idle = retrieval.ended_at is None and not _has_sender(session, settings)
    subject = f"{state.since} to {state.until}" if state.since else "by accession number"
    print(f"Retrieval {number} from {state.source}, {subject}: {state.stage}.")
    print(f"  Searched: {state.searched} of {state.searches}. {_format_exam_counts(state)}")
    wait_reason = _NO_NODE if is_idle else state.error_message or state.waits_for
    if wait_reason:
        print(f"  {escape_control_characters(wait_reason)}")
    for item in missing_items:
        print(f"  {escape_control_characters(item.subject)}: {item.reason}")
    return any(item.is_failure for item in missing_items)


def _format_exam_counts(state: "Progress") -> str:
    required_counts = {"Exams found": state.found, "Fetched": state.fetched, "Read": state.read}
    optional_counts = {
        "Not readable": state.not_read,
        "Sent only in part": state.partial,
        "Not sent": state.failed,
        "Without a 2D mammogram": state.without_mammogram,
        "Read by another model": state.other_model,
    }
    counts = required_counts | {name: count for name, count in optional_counts.items() if count}
    return " ".join(f"{name}: {count}." for name, count in counts.items())
