"""Empty databases with the current schema. Each is a copy of one that was migrated, which is many times faster."""

import tempfile
from functools import cache
from pathlib import Path

from cadnode.store.database import SQLITE_FILE, Database


def create_sqlite_database(data_dir):
    data_dir.mkdir(parents=True, exist_ok=True)
    (data_dir / SQLITE_FILE).write_bytes(_build_sqlite_template())
    return Database(data_dir)


def create_postgresql_database(data_dir, postgres):
    return Database(data_dir, postgres.create_database(_build_postgresql_template(postgres)))


@cache
def _build_sqlite_template():
    """Returns the content of the file."""
    with tempfile.TemporaryDirectory() as directory:
        database = Database(Path(directory))
        database.migrate()
        with database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        database.engine.dispose()
        return database.path.read_bytes()


@cache
def _build_postgresql_template(postgres):
    """Returns the name of the database."""
    with tempfile.TemporaryDirectory() as directory:
        database = Database(Path(directory), postgres.create_database())
        database.migrate()
        database.engine.dispose()
    return database.engine.url.database
