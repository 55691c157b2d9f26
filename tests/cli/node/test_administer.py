"""What status shows, and the commands with which an administrator acts on it."""

import re

import pytest

from tests.support.images import STUDY, make_small_mammogram, truncate_pixel_data
from tests.support.in_process_node import InProcessNode


@pytest.fixture
def stopped_node(node_database, tmp_path):
    """A node with the default settings, which works only when a test tells it to."""
    return InProcessNode(node_database, tmp_path / "var")


def test_a_study_that_waits_is_shown_until_it_is_reported(stopped_node, command):
    stopped_node.receive(make_small_mammogram())
    assert re.search(r"Waiting +A study has waited \d+ s", command("status")[1])
    stopped_node.run_pending_jobs()
    assert "Waiting" not in command("status")[1]


def test_probe_exits_with_1_and_prints_the_reason(stopped_node, command):
    code, printed, _ = command("status", "--probe")
    assert code == 1
    assert printed.startswith("No receiver is running.")


def test_a_failure_is_dismissed_and_restored_by_the_key_that_status_shows(stopped_node, command):
    stopped_node.send(make_small_mammogram(), truncate_pixel_data(make_small_mammogram("R")))
    [key] = re.findall(rf"{STUDY} \(reading\).*key (\S+)]", command("status")[1])
    assert command("dismiss", key)[0] == 0
    assert key not in command("status")[1]
    assert command("dismiss", key, "--undo")[0] == 0
    assert key in command("status")[1]


def test_a_range_of_days_is_reprocessed_with_both_its_ends(stopped_node, command):
    stopped_node.send(*(make_small_mammogram(study=f"1.{day}", StudyDate=f"2025030{day}") for day in range(1, 5)))
    assert "Studies: 2." in command("reprocess", "--since", "2025-03-02", "--until", "20250303")[1]
    assert stopped_node.read() == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("reprocess",), "Give either --study, or --since"),
        (("reprocess", "--study", STUDY, "--since", "2025-03-01"), "Give either --study, or --since"),
        (("reprocess", "--since", "2025-03-02", "--until", "2025-03-01"), "--since is after the last day"),
        (("retry", "--study", "1.9"), "no study with the Study Instance UID 1.9"),
        (("migrate", "--password-file", "secret"), "goes with --to"),
        (("migrate", "--to", "mysql://127.0.0.1/cadnode"), "postgresql://user@host/database"),
    ],
)
def test_invalid_arguments_print_an_error(stopped_node, command, arguments, message):
    code, _, errors = command(*arguments)
    assert code == 1
    assert message in errors


def test_migrate_makes_no_database_where_there_is_none(command, tmp_path):
    code, _, errors = command("migrate")
    assert code == 1
    assert "Give the node's --config" in errors
    assert not (tmp_path / "var").exists()
