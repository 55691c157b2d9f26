import sys

import pytest

from cadnode.cli import main
from tests.support.database import create_sqlite_database


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs cadnode in this process, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["cadnode", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def node_database(tmp_path):
    """The empty database of a node with the default data directory."""
    return create_sqlite_database(tmp_path / "var")
