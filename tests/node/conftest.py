import pytest

from tests.support.database import create_sqlite_database
from tests.support.hl7 import Listener
from tests.support.in_process_node import CachingReader, InProcessNode


@pytest.fixture(scope="session")
def caching_reader(reader):
    return CachingReader(reader)


@pytest.fixture
def ris():
    with Listener() as listener:
        yield listener


@pytest.fixture
def real_model_node(tmp_path, caching_reader, pacs, ris):
    """An in-process node with the shipped model, a PACS that takes the CAD SR, and a RIS."""
    database = create_sqlite_database(tmp_path)
    destinations = [pacs.start().address | {"name": "pacs", "objects": ["cad_sr"]}, ris.address | {"name": "ris"}]
    yield InProcessNode(database, tmp_path, caching_reader, destinations=destinations)
    database.engine.dispose()
