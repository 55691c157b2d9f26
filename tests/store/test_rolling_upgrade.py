"""No migration runs while a process of an earlier release uses the database."""

import socket
import time
from types import SimpleNamespace

import pytest
from alembic import command, config

from cadnode.errors import CadnodeError
from cadnode.options import NodeRole
from cadnode.settings import DatabaseSettings
from cadnode.store.database import MIGRATIONS, SCHEMA, Database
from cadnode.store.heartbeat import Heartbeat

EARLIER_SCHEMA = "0008"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def earlier_database(request, tmp_path):
    settings = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    database = Database(tmp_path, settings)
    with database.write() as session:
        migrations = config.Config(attributes={"connection": session.connection()})
        migrations.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(migrations, EARLIER_SCHEMA)
    yield database
    database.engine.dispose()


def read_schema(database):
    with database.read() as session:
        return database.get_schema(session)


def start_heartbeat(database):
    heartbeat = Heartbeat(database, DatabaseSettings(), [NodeRole.WORKER])
    heartbeat.update()
    return heartbeat


def test_migration_waits_until_the_earlier_release_has_stopped(earlier_database, monkeypatch):
    heartbeat = start_heartbeat(earlier_database)
    clock = SimpleNamespace(monotonic=iter(range(0, 1000, 20)).__next__, sleep=lambda _: None)
    monkeypatch.setattr("cadnode.store.database.time", clock)
    with pytest.raises(CadnodeError, match=f"earlier release runs on {socket.gethostname()}"):
        earlier_database.migrate()
    assert read_schema(earlier_database) == EARLIER_SCHEMA

    clock.monotonic = time.monotonic
    clock.sleep = lambda _: heartbeat.end()
    earlier_database.migrate()
    assert read_schema(earlier_database) == SCHEMA


def test_process_of_the_same_schema_does_not_delay_a_start(database, caplog):
    start_heartbeat(database)
    database.migrate()
    assert "earlier release" not in caplog.text
