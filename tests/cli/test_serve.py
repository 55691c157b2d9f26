import socket
import sys

import pytest

from tests.support.node import CADNODE
from tests.support.peers import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("[receiver]\nport = 'x'", "receiver.port"),
        ("[receiver]\nport = {taken}", "receiver.port"),
        ("[reader]\nbundle = 'nowhere'", "nowhere"),
        ("data_dir = 'node.toml/var'", "data_dir"),
    ],
)
def test_serve_stops_with_one_line_on_a_wrong_setting(tmp_path, setting, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (tmp_path / "node.toml").write_text(setting.format(taken=listener.getsockname()[1]))
        result = run(*CADNODE, "serve", "--config", tmp_path / "node.toml", timeout=120)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and expected_message in line


@pytest.mark.slow
def test_the_commands_and_the_receiving_process_import_no_torch():
    code = "import sys, cadnode.cli, cadnode.node.supervisor.node; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout == "False\n"
