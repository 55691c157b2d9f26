"""Follows docs/tutorial.md from its third step, with other ports."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fork_server import PYTHON
from tests.support.peers import ROOT, find_free_port, run, wait_until

pytestmark = pytest.mark.slow


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class CommandRunner:
    """Runs the page's commands in `directory`."""

    def __init__(self, directory: Path, stack: ExitStack):
        self._options = {"cwd": directory, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
        self._stack = stack
        self._log = directory / "terminals.log"

    def run_command(self, line):
        """In a new interpreter, so that a command which relies on another's imports fails."""
        result = run(*self._split_command(line, [sys.executable]), **self._options, timeout=240)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start_command(self, line):
        with self._log.open("a") as log:
            process = self._stack.enter_context(
                subprocess.Popen(self._split_command(line, PYTHON), stderr=log, **self._options)
            )
        self._stack.callback(process.terminate)

    def wait_for_log(self, text):
        wait_until(lambda: text in self._log.read_text())

    @staticmethod
    def _split_command(line, python):
        program, *arguments = shlex.split(line)
        programs = {"cadnode": [*python, "-m", "cadnode"], "python": python}
        return [*programs.get(program, [program]), *arguments]


def test_tutorial_commands_produce_the_documented_output(tmp_path):
    ports = {default: find_free_port() for default in ("11112", "4242", "8080")}
    page = re.sub("|".join(ports), lambda default: str(ports[default[0]]), (ROOT / "docs/tutorial.md").read_text())
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    draw, analyze, pacs, check, serve, send, list_pacs, status, audit = lines
    [settings] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "node.toml").write_text(settings)

    with ExitStack() as stack:
        runner = CommandRunner(tmp_path, stack)
        study_uid = re.search(r"Study ([\d.]+)", runner.run_command(draw))[1]
        runner.run_command(analyze)
        results = tmp_path / "results"
        assert {file.name for file in results.glob("*.csv")} == {"exams.csv", "breasts.csv", "lesions.csv"}
        assert len(list(results.glob(f"{study_uid}/*.png"))) == 4

        runner.start_command(pacs)
        wait_until(lambda: is_listening(ports["4242"]))
        assert all(line.startswith("ok") for line in runner.run_command(check).splitlines())
        runner.start_command(serve)
        runner.wait_for_log("Ready.")
        runner.run_command(send)
        runner.wait_for_log("delivered to pacs")
        assert len(runner.run_command(list_pacs).split()) == len(list(results.glob(f"{study_uid}/*.dcm")))
        assert "Ready." in runner.run_command(status)
        assert re.search("received.*delivered", runner.run_command(audit), re.DOTALL | re.IGNORECASE)
