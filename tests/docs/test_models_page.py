"""The example of docs/models.md, run as the page describes."""

import re
import runpy
import tomllib

from cadnode import read_study
from tests.support.images import make_mammogram
from tests.support.peers import ROOT
from tests.support.score_model import install_model_type


def test_example_model_type_reads_a_study(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "models.md").read_text()
    module_source, script_source = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    [project] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    [(model_type, target)] = tomllib.loads(project)["project"]["entry-points"]["cadnode.models"].items()
    (tmp_path / f"{target.partition(':')[0]}.py").write_text(module_source)
    (tmp_path / "write_bundle.py").write_text(script_source)
    install_model_type(tmp_path, monkeypatch, target, model_type)
    monkeypatch.chdir(tmp_path)
    runpy.run_path("write_bundle.py")
    reading = read_study(make_mammogram(mass=True), bundle=tmp_path / "peak-bundle")
    assert (reading.model_name, reading.localizes, reading.birads["L"]) == ("Peak intensity", False, 4)
