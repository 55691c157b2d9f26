import copy
import gc
import os
from contextlib import ExitStack
from dataclasses import replace

import pytest
import trustme
from argon2 import PasswordHasher, profiles
from hypothesis import settings

from cadnode.pipeline.study import read_files
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from cadnode.store.accounts import passwords
from tests.support.database import create_postgresql_database, create_sqlite_database
from tests.support.fork_client import SOCKET_VARIABLE
from tests.support.fork_server import run_fork_server
from tests.support.images import save
from tests.support.node import Pacs
from tests.support.postgres import Postgres
from tests.support.score_model import install_model_type, write_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SLOW_DIRECTORIES = {"acceptance", "browser"}
LONGEST_FILES = {"test_accuracy.py", "test_faults.py", "test_training.py"}
SLOW_FIXTURES = {"pacs", "postgres"}


def pytest_configure(config):
    if SOCKET_VARIABLE not in os.environ:  # xdist's workers inherit it, and share the controller's server
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(run_fork_server())


def pytest_collection_finish():
    gc.freeze()  # or each full collection visits all the imported modules


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_DIRECTORIES or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Files with slow tests start first, so that no worker process is left with a long one at the end.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.name not in LONGEST_FILES, item.path not in slow_files))


@pytest.fixture(scope="session", autouse=True)
def cheap_password_hashes():
    """Argon2id at its lowest cost, in this process. Nodes and commands in subprocesses keep the real cost."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passwords, "_HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))
        yield


@pytest.fixture(scope="session")
def reader():
    return Reader.load(ReaderSettings(device="cpu"))


@pytest.fixture
def lenient_reader(reader):
    """The reader with no expected views, so that a missing view masks no other gap."""
    lenient = copy.copy(reader)
    lenient.identity = replace(reader.identity, expected_views=())
    return lenient


@pytest.fixture
def read(lenient_reader, tmp_path):
    """Reads datasets as one study, and returns the revision."""
    return lambda *datasets: read_files(lenient_reader, save(tmp_path / "images", *datasets))


@pytest.fixture
def score_bundle(tmp_path, monkeypatch):
    """The directory of a bundle whose model gives scores without findings."""
    install_model_type(tmp_path / "site-packages", monkeypatch)
    return write_bundle(tmp_path / "score-bundle")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    if request.param == "sqlite":
        database = create_sqlite_database(tmp_path)
    else:
        database = create_postgresql_database(tmp_path, request.getfixturevalue("postgres"))
    yield database
    database.engine.dispose()


@pytest.fixture
def pacs():
    """Not yet started."""
    pacs = Pacs()
    yield pacs
    pacs.stop()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """An authority, with certificates for 127.0.0.1 and for a client, and one from an untrusted authority."""
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(directory / "ca.pem")
    for name, issuer, subject in (
        ("server", authority, "127.0.0.1"),
        ("client", authority, "unit.test"),
        ("stranger", trustme.CA(), "127.0.0.1"),
    ):
        issued = issuer.issue_cert(subject, key_type=trustme.KeyType.RSA)
        issued.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        issued.private_key_pem.write_to_path(directory / f"{name}.key")
    return directory
