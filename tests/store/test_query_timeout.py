"""A PostgreSQL query without a response times out, and its job is retried."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest
from alembic import command
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from cadnode.store.database import Database
from tests.support.images import STUDY, make_small_views
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.peers import wait_until
from tests.support.postgres import format_settings_table


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port. After `hang`, the open connections stay open but get no more responses."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self._port = port
        self._generation = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def hang(self):
        self._generation += 1

    def finish_request(self, client, _):
        generation = self._generation
        with suppress(OSError):
            with socket.create_connection(("127.0.0.1", self._port)) as server:
                while generation == self._generation:
                    for source in select.select([client, server], [], [], 0.05)[0]:
                        if not (data := source.recv(65536)):
                            return
                        (server if source is client else client).sendall(data)
            while client.recv(65536):
                pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_delivery_resumes_after_every_open_connection_hangs(postgres, pacs, tmp_path):
    settings = postgres.create_database()
    with Proxy(postgres.port) as proxy:
        url = settings.url.replace(f":{postgres.port}/", f":{proxy.server_address[1]}/")
        top = format_settings_table(settings.model_copy(update={"url": url})) + "query_timeout_seconds = 4\n"
        roles = ["receiver", "worker", "sender"]
        node = RunningNode(tmp_path, {"pacs": pacs.port}, top=top, roles=roles, command=FIXED_DELAY).start()
        try:
            node.send(*make_small_views())
            wait_until(lambda: node.list_events(event="delivered", outcome="failure"))
            proxy.hang()
            pacs.start()
            wait_until(lambda: pacs.list_reports(STUDY))
        finally:
            node.kill()


def test_a_query_that_times_out_is_cancelled_on_the_server(postgres, tmp_path):
    database = Database(tmp_path, postgres.create_database().model_copy(update={"query_timeout_seconds": 1}))
    with pytest.raises(OperationalError, match="query_timeout_seconds"), database.read() as session:
        session.execute(text("SELECT pg_sleep(600)"))

    def has_sleeping_backend():
        with database.read() as session:
            return session.scalar(text("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))

    wait_until(lambda: not has_sleeping_backend())
    database.engine.dispose()


def test_a_migration_may_take_longer_than_the_timeout(postgres, tmp_path, monkeypatch):
    upgrade = command.upgrade

    def upgrade_slowly(config, revision):
        config.attributes["connection"].execute(text("SELECT pg_sleep(2.5)"))
        upgrade(config, revision)

    monkeypatch.setattr(command, "upgrade", upgrade_slowly)
    database = Database(tmp_path, postgres.create_database().model_copy(update={"query_timeout_seconds": 2}))
    database.migrate()
    database.require_current()
    database.engine.dispose()
