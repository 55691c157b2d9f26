import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from cadnode.errors import CadnodeError
from cadnode.store import audit
from cadnode.store.data_directory import DataDirectory
from cadnode.store.tables.base import Base


def record_events(database, count=1):
    for _ in range(count):
        with database.write() as session:
            audit.record(session, audit.Event.RECEIVED, study="1.2", reason="é")


def verify_chain(database, checkpoint=None):
    with database.read() as session:
        return audit.verify(session, checkpoint)


def execute_without_triggers(database, statement):
    """Drops the audit log's triggers, as the database's owner can, and executes `statement`."""
    triggers = ["audit_no_change ON audit_events"] if database.is_shared else ["audit_no_update", "audit_no_delete"]
    with database.write() as session:
        for sql in [*(f"DROP TRIGGER IF EXISTS {trigger}" for trigger in triggers), statement]:
            session.execute(text(sql))


def test_migrations_match_the_tables_and_are_idempotent(database):
    database.migrate()
    node_tables = {"include_name": lambda name, kind, _: kind != "table" or name in Base.metadata.tables}  # not DBOS's
    with database.read() as session:
        context = MigrationContext.configure(session.connection(), opts=node_tables)
        assert compare_metadata(context, Base.metadata) == []
    database.require_current()


def test_migrate_rejects_schema_of_later_release(database):
    execute_without_triggers(database, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CadnodeError, match="later release"):
        database.migrate()


def test_audit_chain_is_valid_with_concurrent_writers(database):
    writers = [copy.copy(database) for _ in range(4)]
    for writer in writers:
        writer._writer = threading.Lock()  # as in another process
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer: record_events(writer, 10), writers))
    assert verify_chain(database) == 40


def test_audit_event_is_rolled_back_with_its_transaction(database):
    with pytest.raises(ZeroDivisionError), database.write() as session:
        audit.record(session, audit.Event.RECEIVED)
        session.flush()
        raise ZeroDivisionError
    assert verify_chain(database) == 0


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE audit_events SET outcome = 'failure' WHERE id = 2", "event 2 was altered"),
        ("UPDATE audit_events SET user_name = 'other' WHERE id = 2", "event 2 was altered"),
        ("DELETE FROM audit_events WHERE id = 2", "event 2 is missing"),
    ],
)
def test_verify_names_the_first_broken_event(database, statement, message):
    record_events(database, 3)
    with pytest.raises(DBAPIError, match="append-only"), database.write() as session:
        session.execute(text(statement))
    execute_without_triggers(database, statement)
    with pytest.raises(CadnodeError, match=message):
        verify_chain(database)


def test_checkpoint_detects_truncated_and_rewritten_log(database):
    record_events(database, 3)
    with database.read() as session:
        checkpoint = audit.get_checkpoint(session)
    record_events(database)
    assert verify_chain(database, checkpoint) == 4
    execute_without_triggers(database, "DELETE FROM audit_events WHERE id > 1")
    with pytest.raises(CadnodeError, match="events 2 to 3 are missing"):
        verify_chain(database, checkpoint)
    record_events(database, 3)
    with pytest.raises(CadnodeError, match="rewritten at or before event 3"):
        verify_chain(database, checkpoint)


@given(st.text("./\\0129a\n\0", min_size=1))
def test_uid_cannot_escape_results_directory(tmp_path_factory, uid):
    root = tmp_path_factory.getbasetemp()
    assert DataDirectory(root).get_results_directory(uid, 1).resolve().parents[1] == root / "results"


def test_a_failed_write_leaves_no_file(tmp_path, monkeypatch):
    data_directory = DataDirectory(tmp_path)
    data_directory.prepare()
    monkeypatch.setattr("os.fsync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        data_directory.write(data_directory.get_object_path("abcd"), b"half")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
