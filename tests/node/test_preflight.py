"""The results of `cadnode check` for sources and HL7 listeners."""

from cadnode.node.preflight import check_all
from cadnode.settings import Settings
from tests.support.hl7 import Listener
from tests.support.peers import find_free_port
from tests.support.source import FaultySource


def get_check_result(name, directory, **peers):
    ports = {"receiver": {"port": 0}, "console": {"port": 0}}
    return next(
        result for result in check_all(Settings(data_dir=directory, **ports, **peers)) if result.subject == name
    )


def test_a_source_passes_only_if_it_answers_a_search(tmp_path):
    archive = FaultySource().start()
    try:
        assert get_check_result("archive", tmp_path, sources=[archive.address]).passed
        archive.refused_levels = {"STUDY"}
        refused = get_check_result("archive", tmp_path, sources=[archive.address])
    finally:
        archive.stop()
    assert not refused.passed
    assert "lets the node search" in refused.text


def test_an_hl7_listener_is_checked_without_a_message(tmp_path):
    with Listener() as listener:
        ris = listener.address | {"name": "ris"}
        assert get_check_result("ris", tmp_path, destinations=[ris]).passed
    assert listener.received == []
    assert not get_check_result("ris", tmp_path, destinations=[ris | {"port": find_free_port()}]).passed
