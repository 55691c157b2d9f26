import pytest

from tests.support.images import STUDY, make_mammogram, save
from tests.support.node import CADNODE
from tests.support.peers import run


@pytest.mark.slow
def test_demo_sends_a_directory_and_prints_the_results(tmp_path):
    save(tmp_path / "in", make_mammogram(mass=True), make_mammogram("R", NumberOfFrames=2))
    result = run(*CADNODE, "demo", "in", cwd=tmp_path, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "Not all algorithms succeeded; with findings" in result.stdout and "NOT READ" in result.stdout
    assert "one-time link to the console: http://127.0.0.1:" in result.stdout
    assert len(list((tmp_path / "demo-results" / STUDY).iterdir())) == 3


def test_phantom_does_not_overwrite_files(command, tmp_path):
    (tmp_path / "L_CC.dcm").write_text("an image")
    code, _, errors = command("phantom", ".")
    assert code == 1
    assert "not empty" in errors
    assert (tmp_path / "L_CC.dcm").read_text() == "an image"
