"""`cadnode check` and the node's start refuse the same databases, with the same message."""

import sqlite3

import pytest
from sqlalchemy import text

from cadnode.errors import CadnodeError
from cadnode.node.preflight import check_all
from cadnode.node.supervisor.node import Node
from cadnode.settings import DatabaseSettings, Settings
from cadnode.store import requirements
from cadnode.store.database import SQLITE_FILE
from tests.support.database import create_sqlite_database
from tests.support.postgres import PASSWORD


def check_database(settings):
    return next(result for result in check_all(settings) if result.subject == "database")


def assert_refused(settings, expected_message):
    result = check_database(settings)
    assert not result.passed
    with pytest.raises(CadnodeError, match=expected_message) as raised, Node(settings, roles=[]):
        pass
    assert result.text == str(raised.value)


def set_sqlite_version(monkeypatch, version):
    monkeypatch.setattr(sqlite3, "sqlite_version", version)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", tuple(map(int, version.split("."))))


@pytest.mark.parametrize("version", ["3.26.0", "3.34.1", "3.35.4"])
def test_old_sqlite_is_refused_before_a_file_is_created(tmp_path, monkeypatch, version):
    set_sqlite_version(monkeypatch, version)
    assert_refused(Settings(data_dir=tmp_path), f"SQLite {version}, and the node needs 3.35.5.*Install")
    assert list(tmp_path.iterdir()) == []


def test_postgresql_needs_no_recent_sqlite(tmp_path, monkeypatch, postgres):
    set_sqlite_version(monkeypatch, "3.34.1")
    assert check_database(Settings(data_dir=tmp_path, database=postgres.create_database())).passed


def test_schema_of_later_release_is_refused(tmp_path):
    with create_sqlite_database(tmp_path).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert_refused(Settings(data_dir=tmp_path), "later release")


def test_corrupt_sqlite_file_is_refused(tmp_path):
    (tmp_path / SQLITE_FILE).write_bytes(bytes(range(256)) * 16)
    assert_refused(Settings(data_dir=tmp_path), "not a database")


def test_old_postgresql_is_refused(tmp_path, monkeypatch, postgres):
    monkeypatch.setattr(requirements, "_MIN_POSTGRESQL_VERSION", 99)
    assert_refused(Settings(data_dir=tmp_path, database=postgres.create_database()), "needs 99 or later")


@pytest.mark.parametrize(
    ("name", "statements", "expected_message"),
    [
        ("ascii", ["CREATE DATABASE ascii OWNER ascii TEMPLATE template0 LOCALE 'C' ENCODING SQL_ASCII"], "UTF8"),
        ("latin", ["CREATE DATABASE latin OWNER latin TEMPLATE template0 LOCALE 'C' ENCODING LATIN1"], "UTF8"),
        ("guest", ["CREATE DATABASE guest"], "CREATE privilege"),
        (
            "standby",
            ["CREATE DATABASE standby OWNER standby", "ALTER ROLE standby SET default_transaction_read_only = on"],
            "read-only",
        ),
    ],
)
def test_unsuitable_postgresql_database_is_refused(tmp_path, postgres, name, statements, expected_message):
    commands = [f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'", *statements]
    postgres.run_client("psql", "--dbname=postgres", "--set=ON_ERROR_STOP=1", *(f"-c{command}" for command in commands))
    url = f"postgresql://{name}@127.0.0.1:{postgres.port}/{name}"
    database = DatabaseSettings(url=url, password_file=postgres.password_file)
    assert_refused(Settings(data_dir=tmp_path, database=database), expected_message)
