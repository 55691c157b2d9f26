"""The node's database: SQLite for one machine, PostgreSQL for many. A committed transaction is on disk."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.settings import DatabaseSettings
from cadnode.settings.values import read_secret
from cadnode.store import heartbeat, jobs, requirements

logger = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).parent / "migrations"
SCHEMA = max(file.name[:4] for file in MIGRATIONS.glob("versions/0*.py"))
SQLITE_FILE = "cadnode.sqlite"
MOVED_SQLITE_FILE = f"{SQLITE_FILE}.moved"  # its name after `migrate --to`
_BUSY_TIMEOUT_SECONDS = 30
_UPGRADE_POLL_SECONDS = 0.5
WRITER_LOCK = 0xCAD
# A writer that freezes, or whose host becomes unreachable, must not hold the lock for long.
_TAKE_WRITER_LOCK = (
    f"SET LOCAL lock_timeout = '{2 * _BUSY_TIMEOUT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '20s';"
    f"SELECT pg_advisory_xact_lock({WRITER_LOCK})"
)
_POSTGRESQL_OPTIONS = {
    "client_encoding": "utf8",
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 40000,
    "prepare_threshold": None,  # a generic plan is slow for rare values
}


class Database:
    """Opens transactions on the node's database, and migrates it."""

    def __init__(
        self,
        data_dir: Path,
        settings: DatabaseSettings | None = None,
        may_idle: bool = False,
        file_name: str = SQLITE_FILE,
    ) -> None:
        """With `may_idle`, each pooled PostgreSQL connection is pinged before use. `file_name` is for SQLite."""
        self.path = data_dir / file_name
        self._settings = settings or DatabaseSettings()
        self.is_shared = bool(settings and settings.url)
        if settings and settings.url:
            self.engine = create_engine(
                _build_postgresql_url(settings),
                creator=self.connect_postgresql,
                hide_parameters=True,
                pool_size=5,
                max_overflow=-1,
                pool_pre_ping=may_idle,
            )
            self.name = settings.url
        else:
            requirements.check_sqlite_version()
            self.engine = _create_sqlite_engine(self.path)
            self.name = str(self.path)
        self._writer = threading.Lock()  # SQLite's own wait for a lock is by polling
        if self.is_shared and self.path.exists():
            raise CadnodeError(
                f"{data_dir} belongs to a node on SQLite. To keep its data, run `cadnode migrate --to`, also if an "
                "earlier run was interrupted. To start without it, choose a new data_dir."
            )
        if not self.is_shared and (data_dir / MOVED_SQLITE_FILE).exists() and not self.path.exists():
            raise CadnodeError(f"The database of {data_dir} was moved to PostgreSQL. Set database.url.")

    def connect_postgresql(self) -> Any:
        """Opens a DBAPI connection whose statements time out, for this engine's pool or for the queue's."""
        from cadnode.store.postgresql_connection import TimeoutConnection  # a node on SQLite need not load psycopg

        arguments, keywords = self.engine.dialect.create_connect_args(self.engine.url)
        connection = TimeoutConnection.connect(*arguments, **{**keywords, **_POSTGRESQL_OPTIONS})
        connection.timeout_seconds = self._settings.query_timeout_seconds
        return connection

    def migrate(self) -> None:
        """Creates the node's tables and the queue's, or upgrades them to this release's schema.

        Enqueues a job for all pending work that has none, as after an upgrade, a move or a restore.
        """
        self.upgrade_schema()
        with self.translate_errors(), self.write() as session:
            jobs.request_open_work(session)

    def upgrade_schema(self) -> None:
        """Creates or upgrades the tables. It first waits for the processes of an earlier release to stop."""
        from dbos import DBOS  # slow to import, like alembic, and most commands need neither

        deadline = time.monotonic() + 2 * self._settings.takeover_seconds  # a dead process's heartbeat expires by then
        with self.translate_errors():
            if hosts := self._upgrade_unless_in_use():
                logger.warning("The database upgrade waits for an earlier release to stop on %s.", ", ".join(hosts))
            while hosts and time.monotonic() < deadline:
                time.sleep(_UPGRADE_POLL_SECONDS)
                hosts = self._upgrade_unless_in_use()
            if hosts:
                raise CadnodeError(
                    f"{self.name} cannot be upgraded while an earlier release runs on {', '.join(hosts)}. Stop it."
                )
            DBOS.migrate(self.queue_url)

    def _upgrade_unless_in_use(self) -> list[str]:
        """Returns the hosts of the live processes that use an earlier schema. If there are none, it has upgraded."""
        from alembic import command, config

        with self.write() as session:
            if self._get_usable_schema(session) == SCHEMA:
                return []
            if hosts := heartbeat.list_live_hosts(session, self._settings):
                return hosts
            alembic_config = config.Config(attributes={"connection": session.connection()})
            alembic_config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            if self.is_shared:
                _disable_query_timeout(session)
            command.upgrade(alembic_config, "head")
        return []

    def check_usable(self) -> None:
        """Raises CadnodeError if a node of this release cannot start on the database. It changes nothing."""
        with self.translate_errors(), self.read() as session:
            self._get_usable_schema(session)

    def _get_usable_schema(self, session: Session) -> str | None:
        schema = self.get_schema(session)
        if self.is_shared:
            requirements.check_postgresql_database(session.connection(), self.name, is_empty=schema is None)
        if schema and schema > SCHEMA:
            raise CadnodeError(
                f"{self.name} was written by a later release of cadnode: it has schema {schema}, and this release has "
                f"{SCHEMA}."
            )
        return schema

    @staticmethod
    def get_schema(session: Session) -> str | None:
        """Returns the number of the last migration that was applied, or None for an empty database."""
        connection = session.connection()
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    @property
    def queue_url(self) -> str:
        """The database's address for DBOS, with its password."""
        return self.engine.url.render_as_string(hide_password=False)

    def require_current(self) -> None:
        """Raises CadnodeError unless the database exists and has this release's schema. It changes nothing."""
        if not (self.is_shared or self.path.exists()):
            raise CadnodeError(f"There is no audit log or database at {self.path}. Give the node's --config.")
        with self.translate_errors(), self.read() as session:
            schema = session.connection().exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if schema != SCHEMA:
            remedy = "Run `cadnode migrate`" if str(schema) < SCHEMA else "Use the later release that wrote it"
            raise CadnodeError(f"{self.name} has schema {schema}, and this release has {SCHEMA}. {remedy}.")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Converts a DBAPIError into a CadnodeError that names the database and the cause."""
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            raise CadnodeError(f"The database {self.name} cannot be used: {cause}") from error

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Opens a transaction for reading. With PostgreSQL, each statement sees what was committed when it began."""
        with self._begin_transaction(None if self.is_shared else "BEGIN") as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Opens a transaction for writing.

        Writes are serialised, because each audit event hashes the one before. So what a writer has read also holds
        until it commits.
        """
        begin = _TAKE_WRITER_LOCK if self.is_shared else "BEGIN IMMEDIATE"
        with self._writer, self._begin_transaction(begin) as session:
            yield session

    @contextmanager
    def _begin_transaction(self, begin: str | None) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            if begin:
                session.connection().exec_driver_sql(begin)
            yield session


def _disable_query_timeout(session: Session) -> None:
    """Removes the query timeout for a migration, and detaches the connection from the pool."""
    pooled_connection: Any = session.connection().connection
    pooled_connection.driver_connection.timeout_seconds = math.inf
    pooled_connection.detach()


def _build_postgresql_url(settings: DatabaseSettings) -> URL:
    try:
        url = make_url(str(settings.url)).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise CadnodeError("database.url: it has the form postgresql://user@host:port/database.") from None
    if settings.password_file:
        url = url.set(password=read_secret(settings.password_file))
    return url


def _create_sqlite_engine(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_SECONDS}, hide_parameters=True, max_overflow=-1)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun explicitly
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
