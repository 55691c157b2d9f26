"""The administrator's commands: `cadnode retry`, `resend`, `reprocess`, `dismiss` and `backup`."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from cadnode.cli.common import ConfigOption, SinceOption, UntilOption, get_shell_user, open_node_database, print_warning
from cadnode.errors import CadnodeError


def retry(
    config: ConfigOption = None,
    study: Annotated[str | None, typer.Option(help="Only the failures of this Study Instance UID.")] = None,
) -> None:
    """Retry failed readings, reports and deliveries now, and read old studies that the age limit now allows."""
    from cadnode.store import admin_actions

    with open_node_database(config) as (settings, database), database.write() as session:
        selected_study = None if study is None else admin_actions.find_study(session, study)
        count = admin_actions.retry(session, settings, get_shell_user(), selected_study)
    print(f"Studies to be tried again: {count}.")


def resend(
    study: Annotated[str, typer.Option(help="A Study Instance UID.")],
    config: ConfigOption = None,
    destination: Annotated[
        str | None, typer.Option(help="Only to this destination, even if the study is silent.")
    ] = None,
) -> None:
    """Send a study's latest results again, under the same UIDs."""
    from cadnode.store import admin_actions

    with open_node_database(config) as (settings, database), database.write() as session:
        selected_study = admin_actions.find_study(session, study)
        count = admin_actions.resend(session, settings, get_shell_user(), selected_study, destination)
    print(f"Destinations that get the results: {count}.")


def reprocess(
    config: ConfigOption = None,
    study: Annotated[str | None, typer.Option(help="A Study Instance UID.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> None:
    """Read a study or a range of days again with the current model and settings, and rebuild deleted results.

    Without --until, the range ends today.
    """
    from cadnode.store import admin_actions

    if (study is None) == (since is None) or (until and not since):
        raise CadnodeError("Give either --study, or --since with an optional --until.")
    last_day = until.date() if until else date.today()
    if since and since.date() > last_day:
        raise CadnodeError(f"--since is after the last day, {last_day}.")
    with open_node_database(config) as (settings, database):
        with database.read() as session:
            uids = admin_actions.list_study_uids(session, since.date(), last_day) if since else [str(study)]
        user = get_shell_user()
        counts = []
        for uid in uids:
            try:
                with database.write() as session:  # one transaction per study, so that the receiver is not blocked
                    selected_study = admin_actions.find_study(session, uid)
                    counts.append(admin_actions.reprocess(session, settings, user, selected_study))
            except CadnodeError as error:
                if study:
                    raise
                print_warning(f"{uid}: {error}")
    print(
        f"Studies: {len(counts)}. Objects to be read again: {sum(counts)}. A report that changes gets a new revision."
    )
    if len(counts) < len(uids):
        raise typer.Exit(1)


def dismiss(
    key: Annotated[str, typer.Argument(help="A failure's key, as `cadnode status` shows it.")],
    config: ConfigOption = None,
    undo: Annotated[bool, typer.Option("--undo", help="Restore a dismissed failure.")] = False,
) -> None:
    """Remove a handled or unresolvable failure from the failure list."""
    from cadnode.store import admin_actions

    action = admin_actions.restore if undo else admin_actions.dismiss
    with open_node_database(config) as (_, database), database.write() as session:
        action(session, get_shell_user(), key)
    print(f"{key} is listed again." if undo else f"{key} is dismissed.")


def create_backup(
    output_directory: Annotated[Path, typer.Option("--out", help="A new directory.")], config: ConfigOption = None
) -> None:
    """Copy the database, images and results of a node on SQLite, even while it runs."""
    from cadnode.store.backup import create_backup
    from cadnode.store.data_directory import DataDirectory

    with open_node_database(config) as (settings, database):
        create_backup(database, DataDirectory(settings.data_dir), output_directory)
    print(f"The backup is in {output_directory}. To restore it, make it the data_dir.")
