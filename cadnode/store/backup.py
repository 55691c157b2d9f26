"""A copy of a running node's data directory, which is itself a data directory."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cadnode.errors import CadnodeError
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import SQLITE_FILE, Database

_DIRECTORIES = ("spool", "results", "headers")  # headers last, since retention writes one before it deletes


def create_backup(database: Database, data_directory: DataDirectory, output_directory: Path) -> None:
    """Copies the database and the files of a node on SQLite into a new directory.

    The database is copied first: every file that it references is already complete, and immutable.
    """
    if database.is_shared:
        raise CadnodeError("With PostgreSQL, run pg_dump, and then copy data_dir.")
    has_files = output_directory.exists() and any(output_directory.iterdir())
    if has_files or output_directory.resolve().is_relative_to(data_directory.root.resolve()):
        raise CadnodeError(f"{output_directory} must be a new or empty directory outside data_dir.")
    output_directory.mkdir(parents=True, exist_ok=True)
    output_directory.chmod(0o700)
    partial_path = output_directory / f"{SQLITE_FILE}.partial"
    with closing(sqlite3.connect(database.path)) as source, closing(sqlite3.connect(partial_path)) as copy:
        source.backup(copy)
    for name in _DIRECTORIES:
        directory = data_directory.root / name
        if directory.exists():
            shutil.copytree(directory, output_directory / name, copy_function=_copy_unless_deleted)
    partial_path.rename(output_directory / SQLITE_FILE)


def _copy_unless_deleted(source: str, target: str) -> None:
    with suppress(FileNotFoundError):
        shutil.copy2(source, target)
