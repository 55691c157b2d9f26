"""What the node requires of SQLite and PostgreSQL. `cadnode check` and the node's start both check it."""

import sqlite3

from sqlalchemy import Connection

from cadnode.errors import CadnodeError

# The queue uses RETURNING and a migration DROP COLUMN, both of 3.35. Before 3.35.5, the latter could corrupt the file.
_MIN_SQLITE_VERSION = (3, 35, 5)
_MIN_POSTGRESQL_VERSION = 13  # the queue uses gen_random_uuid()
_SELECT_POSTGRESQL_PROPERTIES = """SELECT
    current_setting('server_version_num')::integer / 10000 AS version,
    current_setting('server_encoding') AS encoding,
    current_setting('transaction_read_only')::boolean AS is_read_only,
    has_schema_privilege(current_schema(), 'CREATE') AS can_create_tables,
    has_database_privilege(current_database(), 'CREATE') OR to_regnamespace('dbos') IS NOT NULL AS can_create_queue"""


def check_sqlite_version() -> None:
    """Raises CadnodeError if Python's SQLite library is too old."""
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        required_version = ".".join(map(str, _MIN_SQLITE_VERSION))
        raise CadnodeError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the node needs {required_version} or later. "
            "Install cadnode on a Python that includes a newer SQLite, such as conda-forge's, "
            "or set database.url to use PostgreSQL. See Requirements in docs/deployment.md."
        )


def check_postgresql_database(connection: Connection, name: str, is_empty: bool) -> None:
    """Raises CadnodeError if the database `name` is read-only or, if `is_empty`, cannot hold the node's tables."""
    properties = connection.exec_driver_sql(_SELECT_POSTGRESQL_PROPERTIES).one()
    if properties.is_read_only:
        raise CadnodeError(f"{name} is read-only. Connect to the primary server, as a user who may write.")
    if not is_empty:
        return
    if properties.version < _MIN_POSTGRESQL_VERSION:
        raise CadnodeError(
            f"{name} runs PostgreSQL {properties.version}, and the node needs {_MIN_POSTGRESQL_VERSION} or later."
        )
    if properties.encoding != "UTF8":
        raise CadnodeError(f"{name} has the encoding {properties.encoding}. Create the database with ENCODING UTF8.")
    if not (properties.can_create_tables and properties.can_create_queue):
        raise CadnodeError(f"The user of {name} lacks the CREATE privilege. Make that user the database's owner.")
