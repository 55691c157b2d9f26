"""Moves a node from SQLite to PostgreSQL, with every row of every table. An interrupted move can be repeated."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Table, delete, func, insert, select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.options import NodeRole
from cadnode.settings import DatabaseSettings
from cadnode.store import audit
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import MOVED_SQLITE_FILE, SQLITE_FILE, Database
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.base import Base
from cadnode.store.tables.processes import Process

_BATCH_SIZE = 1000
_SQLITE_SIDECAR_SUFFIXES = ("-wal", "-shm")
_TABLES = [table for table in Base.metadata.sorted_tables if table is not Process.__table__]


def move_to_postgresql(data_dir: Path, settings: DatabaseSettings) -> dict[str, int]:
    """Copies the SQLite database of `data_dir` in one transaction, and returns each table's number of rows.

    The SQLite file is then renamed, so that no node forks the audit chain. It is authoritative until that rename, and
    the copy from then on. `data_dir` stays in use.
    """
    with _acquire_role_locks(data_dir), ExitStack() as stack:
        # A Database refuses a directory that holds an SQLite file, and PostgreSQL needs none.
        target = Database(data_dir / "unused", settings)
        stack.callback(target.engine.dispose)
        if (data_dir / SQLITE_FILE).exists():
            _copy_database(data_dir, target)
            DataDirectory(data_dir).commit_file(data_dir / SQLITE_FILE, data_dir / MOVED_SQLITE_FILE)
        _rename_sidecar_files(data_dir)
        _require_moved_to(data_dir, target)
        target.migrate()  # enqueues jobs for all pending work
        with target.translate_errors(), target.read() as session:
            return {table.name: _count_rows(session.connection(), table) for table in _TABLES}


@contextmanager
def _acquire_role_locks(data_dir: Path) -> Iterator[None]:
    """Holds the locks that a node on SQLite holds while it runs."""
    with ExitStack() as stack:
        for role in NodeRole:
            lock = stack.enter_context((data_dir / f"{role}.lock").open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CadnodeError("The node is running. Stop it first, so that nothing is left behind.") from None
        yield


@contextmanager
def _open_sqlite_database(data_dir: Path, file_name: str) -> Iterator[Database]:
    database = Database(data_dir, file_name=file_name)
    try:
        yield database
    finally:
        database.engine.dispose()


def _copy_database(data_dir: Path, target: Database) -> None:
    with _open_sqlite_database(data_dir, SQLITE_FILE) as source:
        source.upgrade_schema()
        target.upgrade_schema()
        with target.translate_errors(), source.write() as source_session, target.write() as target_session:
            if not _is_replaceable(target_session, source_session):
                raise CadnodeError(f"{target.name} holds a node's data already. Give an empty database.")
            _copy_tables(source_session, target_session)
            audit.verify(target_session, audit.get_checkpoint(source_session))


def _is_replaceable(target_session: Session, source_session: Session) -> bool:
    """Returns whether the target is empty, or an unused copy of the source from an interrupted move.

    A node that started on the copy would have appended an audit event that the source lacks.
    """
    checkpoint = audit.get_checkpoint(target_session)
    if checkpoint.id:
        return _has_checkpoint(source_session, checkpoint)
    return not any(_count_rows(target_session.connection(), table) for table in _TABLES)


def _has_checkpoint(session: Session, checkpoint: audit.Checkpoint) -> bool:
    return (session.scalar(select(AuditEvent.hash).filter_by(id=checkpoint.id)) or "") == checkpoint.hash


def _copy_tables(source_session: Session, target_session: Session) -> None:
    """Replaces the target's rows, since the node may have run on SQLite after an earlier copy. Events are appended."""
    target_connection = target_session.connection()
    for table in reversed(_TABLES):
        if table is not AuditEvent.__table__:
            target_connection.execute(delete(table))
    for table in _TABLES:
        query = select(table).execution_options(yield_per=_BATCH_SIZE)
        if table is AuditEvent.__table__:
            query = query.where(AuditEvent.id > audit.get_checkpoint(target_session).id)
        for batch in source_session.connection().execute(query).mappings().partitions():
            target_connection.execute(insert(table), [dict(row) for row in batch])
        _advance_sequence(target_connection, table)


def _count_rows(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def _advance_sequence(connection: Connection, table: Table) -> None:
    """Sets the id sequence of `table` to its highest id, since inserts with explicit ids do not advance it."""
    column = table.autoincrement_column
    if column is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.max(column))))


def _rename_sidecar_files(data_dir: Path) -> None:
    """They exist if another program has the database open. Renamed before it, the WAL would take commits from it."""
    for suffix in _SQLITE_SIDECAR_SUFFIXES:
        sidecar = data_dir / f"{SQLITE_FILE}{suffix}"
        if sidecar.exists():
            sidecar.rename(data_dir / f"{MOVED_SQLITE_FILE}{suffix}")


def _require_moved_to(data_dir: Path, target: Database) -> None:
    """Raises CadnodeError unless `target` has the last audit event of the renamed SQLite file."""
    with _open_sqlite_database(data_dir, MOVED_SQLITE_FILE) as moved, moved.translate_errors(), moved.read() as session:
        checkpoint = audit.get_checkpoint(session)
    with target.translate_errors(), target.read() as session:
        if not (target.get_schema(session) and _has_checkpoint(session, checkpoint)):
            raise CadnodeError(f"The database of {data_dir} was moved already, and not to {target.name}.")
