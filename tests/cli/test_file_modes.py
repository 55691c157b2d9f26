"""What a command writes about patients is private to its user, whatever the umask."""

import os
import stat

import pytest

from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import make_small_mammogram, save
from tests.support.site import simulate_site


@pytest.fixture(autouse=True)
def _permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    assert os.umask(previous_umask) == 0o022


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_results_and_tables_of_analyze_are_private(command, tmp_path, monkeypatch):
    monkeypatch.setattr("cadnode.cli.analyze.load_reader", lambda *_: FixedDelayReader())
    assert command("analyze", *save(tmp_path / "images", make_small_mammogram()), "--out", "results")[0] == 0
    modes = {path.name: get_mode(path) for path in (tmp_path / "results").rglob("*")}
    assert modes["exams.csv"] == modes["cad_sr.dcm"] == 0o600
    assert set(modes.values()) == {0o600, 0o700}


def test_a_report_is_private_even_where_it_replaces_a_public_one(command, tmp_path):
    simulate_site(tmp_path, exams=20, prevalence=0.3)
    (tmp_path / "validation.html").touch()
    assert command("validate", ".", "--outcomes", "outcomes.csv")[0] == 0
    assert get_mode(tmp_path / "validation.html") == 0o600
