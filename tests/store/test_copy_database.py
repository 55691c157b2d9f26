"""A node moves from SQLite to PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select, text
from typer.testing import CliRunner

from cadnode.cli import app
from cadnode.errors import CadnodeError
from cadnode.settings import DatabaseSettings
from cadnode.store import audit, copy_database, jobs
from cadnode.store.copy_database import move_to_postgresql
from cadnode.store.database import MOVED_SQLITE_FILE, Database
from cadnode.store.tables.base import Base
from tests.support.database import create_postgresql_database, create_sqlite_database
from tests.support.images import STUDY, make_small_mammogram, make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.node import CADNODE, FIXED_DELAY, RunningNode
from tests.support.peers import run, wait_until
from tests.support.postgres import format_settings_table

NODE_OPTIONS = {"command": FIXED_DELAY, "roles": ["receiver", "worker", "sender"], "quiet_seconds": 0.3}


def read_all_rows(database):
    with database.read() as session:
        tables = [table for table in Base.metadata.sorted_tables if table.name != "processes"]
        rows = {table.name: session.execute(select(table)).all() for table in tables}
    database.engine.dispose()
    return {name: sorted(map(repr, table_rows)) for name, table_rows in rows.items()}


def test_move_preserves_studies_users_audit_chain_and_pending_jobs(tmp_path, pacs, postgres):
    target = postgres.create_database()
    move = ("migrate", "--to", target.url, "--password-file", target.password_file)
    with RunningNode(tmp_path, {"pacs": pacs.port}, **NODE_OPTIONS) as node:
        node.send(*make_small_views(SpecificCharacterSet="ISO_IR 192", PatientName="Müller^Anna"))
        wait_until(lambda: node.list_events(event="delivered"))
        node.run_command("user", "add", "ana", "--role", "auditor", input="a long password\n" * 2)
        assert "Stop it first" in run(*CADNODE, *move, "--config", node.config).stderr
    with RunningNode(tmp_path, {}, roles=["receiver"]) as node:
        node.send(make_small_mammogram(study="1.9"))
    (tmp_path / "checkpoint").write_text(node.run_command("audit", "checkpoint"))
    before = read_all_rows(Database(node.data))

    output = node.run_command(*move)
    assert read_all_rows(Database(node.data, target)) == before
    assert "Studies: 2. Users: 1." in output
    settings = output[output.index("[database]") :]
    assert settings.strip() in format_settings_table(target)

    with RunningNode(tmp_path, {"pacs": pacs.start().port}, top=settings, **NODE_OPTIONS) as node:
        node.send(*make_small_views("1.10"))
        wait_until(lambda: pacs.list_reports(STUDY) and pacs.list_reports("1.9") and pacs.list_reports("1.10"))
        assert "intact" in node.run_command("audit", "verify", "--checkpoint", tmp_path / "checkpoint")


def create_database_with_event(database):
    database.migrate()
    with database.write() as session:
        audit.record(session, audit.Event.NODE_STARTED)
    return database


def test_move_rejects_nonempty_target(tmp_path, postgres):
    target = postgres.create_database()
    before = read_all_rows(create_database_with_event(Database(tmp_path, target)))
    source = create_database_with_event(Database(tmp_path))
    with pytest.raises(CadnodeError, match="holds a node's data already"):
        move_to_postgresql(tmp_path, target)
    assert source.path.exists()
    assert read_all_rows(Database(tmp_path / "other", target)) == before


def test_failed_move_changes_neither_database(tmp_path, postgres):
    source = create_database_with_event(Database(tmp_path))
    with source.write() as session:
        session.execute(text("DROP TRIGGER audit_no_update"))
        session.execute(text("UPDATE audit_events SET outcome = 'failure'"))
    target = postgres.create_database()
    with pytest.raises(CadnodeError, match="event 1 was altered"):
        move_to_postgresql(tmp_path, target)
    assert source.path.exists()
    assert not any(read_all_rows(Database(tmp_path / "other", target)).values())


def interrupt_move(data_dir, target, owner, name):
    """Runs a move that gets a KeyboardInterrupt right after its first call of `owner.name`."""
    function = getattr(owner, name)

    def call_and_interrupt(*arguments):
        function(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, call_and_interrupt)
        move_to_postgresql(data_dir, target)


def receive_image(data_dir, study):
    database = Database(data_dir)
    InProcessNode(database, data_dir).receive(make_small_mammogram(study=study))
    return read_all_rows(database)


@pytest.fixture
def target(tmp_path, postgres):
    """The settings of a PostgreSQL database without rows. `tmp_path` gets an SQLite database with one study."""
    database = create_postgresql_database(tmp_path, postgres)
    create_sqlite_database(tmp_path)
    receive_image(tmp_path, "1.1")
    return DatabaseSettings(url=database.name, password_file=postgres.password_file)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(copy_database, "_copy_tables"), (copy_database, "_copy_database"), (Path, "replace"), (Database, "migrate")],
    ids=["before the commit", "after the commit", "after the rename", "before the output"],
)
def test_interrupted_move_can_be_repeated(tmp_path, target, owner, name):
    expected_rows = read_all_rows(Database(tmp_path))
    interrupt_move(tmp_path, target, owner, name)

    config = tmp_path / "node.toml"
    config.write_text(f'data_dir = "{tmp_path}"')
    arguments = ["migrate", "--config", config, "--to", target.url, "--password-file", target.password_file]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    assert "Studies: 1." in result.output and target.url in result.output
    moved = Database(tmp_path, target)
    with moved.read() as session:
        assert jobs.count_waiting(session)["read"] == 1
    assert read_all_rows(moved) == expected_rows


def test_repeated_move_includes_what_sqlite_stored_after_the_commit(tmp_path, target):
    interrupt_move(tmp_path, target, copy_database, "_copy_database")
    expected_rows = receive_image(tmp_path, "1.2")
    assert move_to_postgresql(tmp_path, target)["studies"] == 2
    assert read_all_rows(Database(tmp_path, target)) == expected_rows


def test_repeated_move_preserves_a_copy_that_a_node_has_used(tmp_path, target):
    interrupt_move(tmp_path, target, copy_database, "_copy_database")
    used_copy = create_database_with_event(Database(tmp_path / "other", target))
    expected_rows = read_all_rows(used_copy)
    receive_image(tmp_path, "1.2")
    with pytest.raises(CadnodeError, match="holds a node's data already"):
        move_to_postgresql(tmp_path, target)
    assert read_all_rows(used_copy) == expected_rows


def test_interrupted_rename_preserves_commits_in_the_write_ahead_log(tmp_path, target):
    with closing(sqlite3.connect(Database(tmp_path).path)) as other_program:
        other_program.execute("SELECT count(*) FROM studies").fetchall()
        expected_rows = receive_image(tmp_path, "1.2")
        interrupt_move(tmp_path, target, Path, "rename")
        assert move_to_postgresql(tmp_path, target)["studies"] == 2
        assert read_all_rows(Database(tmp_path, file_name=MOVED_SQLITE_FILE)) == expected_rows


def test_finished_move_is_not_reported_for_another_database(tmp_path, target, postgres):
    move_to_postgresql(tmp_path, target)
    with pytest.raises(CadnodeError, match="moved already, and not to"):
        move_to_postgresql(tmp_path, postgres.create_database())
