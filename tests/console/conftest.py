import pytest

from tests.support.database import create_sqlite_database


@pytest.fixture
def store(tmp_path):
    """An empty SQLite database in the test's directory."""
    database = create_sqlite_database(tmp_path)
    yield database
    database.engine.dispose()
