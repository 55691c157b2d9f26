"""`cadnode migrate`: upgrades the database, or moves it to PostgreSQL."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import ConfigOption
from cadnode.errors import CadnodeError, format_validation_error

if TYPE_CHECKING:
    from cadnode.settings import Settings

_NO_DATABASE = "There is no database at {}. Give the node's --config."


def migrate(
    config: ConfigOption = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Move a stopped node from SQLite to this empty PostgreSQL database."),
    ] = None,
    password_file: Annotated[Path | None, typer.Option(help="The file with the password for --to.")] = None,
) -> None:
    """Upgrade the database schema, as starting the node does, or move it to PostgreSQL."""
    from cadnode.settings import load_settings
    from cadnode.store.database import SCHEMA, Database

    settings = load_settings(config)
    if to is not None:
        _move_database(settings, to, password_file)
        return
    if password_file:
        raise CadnodeError("--password-file goes with --to.")
    database = Database(settings.data_dir, settings.database)
    if not (database.is_shared or database.path.exists()):
        raise CadnodeError(_NO_DATABASE.format(database.path))
    database.migrate()
    print(f"{database.name} has schema {SCHEMA}.")


def _move_database(settings: "Settings", url: str, password_file: Path | None) -> None:
    from pydantic import ValidationError

    from cadnode.settings import DatabaseSettings
    from cadnode.store.copy_database import move_to_postgresql
    from cadnode.store.database import MOVED_SQLITE_FILE, SQLITE_FILE

    sqlite_path = settings.data_dir / SQLITE_FILE
    moved_path = settings.data_dir / MOVED_SQLITE_FILE
    if settings.database.url and not sqlite_path.exists():
        raise CadnodeError("This node is on PostgreSQL already. To move between servers, use pg_dump.")
    if not (sqlite_path.exists() or moved_path.exists()):
        raise CadnodeError(_NO_DATABASE.format(sqlite_path))
    try:
        target = DatabaseSettings(url=url, password_file=password_file)
    except ValidationError as error:
        raise CadnodeError(f"--to: {format_validation_error(error)}") from None
    row_counts = move_to_postgresql(settings.data_dir, target)
    studies, users, events = (row_counts[table] for table in ("studies", "users", "audit_events"))
    print(f"Moved. Studies: {studies}. Users: {users}. Audit events: {events}, intact.")
    print(f"The old database is kept as {moved_path}.")
    print("Keep data_dir as it is, add this to the settings, and start the node:\n")
    print(f"[database]\nurl = {json.dumps(target.url, ensure_ascii=False)}")
    if password_file:
        print(f"password_file = {json.dumps(str(password_file.absolute()), ensure_ascii=False)}")
