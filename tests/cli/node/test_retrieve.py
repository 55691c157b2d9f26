"""`cadnode retrieve`, against a source with injected faults."""

import json
from datetime import datetime, timedelta
from functools import partial

import pytest

from cadnode.cli.common import open_node_database
from cadnode.node.retrieval import steps
from cadnode.settings import load_settings
from cadnode.store import admin_actions
from cadnode.store.data_directory import DataDirectory
from cadnode.store.jobs import Job, Task
from cadnode.store.retrievals import list_incomplete_studies
from cadnode.store.studies.retention import delete_expired
from tests.support.images import make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.node import FIXED_DELAY, Pacs, RunningNode
from tests.support.peers import wait_until
from tests.support.source import FaultySource, make_source_settings

pytestmark = pytest.mark.slow

RECEIVER = """
max_study_age_days = 14
callers = [
    {ae_title = "ARCHIVE", address = "127.0.0.1"},
    {ae_title = "ROUTER", address = "127.0.0.1"},
    {ae_title = "TRIAL", address = "127.0.0.1", silent = true},
]
"""


def make_exam(number, day):
    keys = {"AccessionNumber": f"00{number}", "PatientID": f"P{number}", "StudyDate": f"202503{day:02}"}
    return make_small_views(f"1.{number}", **keys)


def build_date_options(source, first, last):
    return "--source", source, "--since", f"2025-03-{first:02}", "--until", f"2025-03-{last:02}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A running node with one archive under two names, and a PACS that gets live results."""
    archive = FaultySource().start()
    pacs = Pacs().start()
    sources = make_source_settings(**archive.address) + make_source_settings(
        **archive.address | {"name": "moving", "method": "move"}
    )
    options = {"top": sources, "extra": RECEIVER, "quiet_seconds": 600, "command": FIXED_DELAY}
    with RunningNode(tmp_path_factory.mktemp("node"), {"pacs": pacs.port}, **options) as node:
        archive.node_port = node.port
        yield node, archive, pacs
    archive.stop()
    pacs.stop()


@pytest.mark.parametrize(("source", "day"), [("archive", 1), ("moving", 3)])
def test_retrieved_exams_are_read_and_deleted_and_send_no_results(site, command, source, day):
    node, archive, pacs = site
    complete_exam = make_exam(day, day)
    completed_later = make_exam(day + 1, day + 1)
    archive.objects += complete_exam + completed_later[:2]
    retrieve = ("retrieve", *build_date_options(source, day, day + 1), "--wait", "--config", node.config)
    assert "Exams found: 2. Fetched: 2. Read: 2." in command(*retrieve)[1]
    wait_until(lambda: not list(node.data.glob("spool/*/*")))
    assert not list(node.data.glob("previews/*/*"))

    sent = len(archive.sent)
    assert "Read: 2." in command(*retrieve)[1]
    assert len(archive.sent) == sent

    assert command("retry", "--config", node.config)[0] == 0
    node.send(*complete_exam, *completed_later, calling="ROUTER")
    node.wait_for_events(2, f"1.{day + 1}", event="reported", outcome="success")
    node.wait_until_idle()
    with open_node_database(node.config) as (settings, database):
        delete_expired(database, DataDirectory(node.data), settings)  # as the node does once a minute
    assert not list(node.data.glob("spool/*/*"))
    assert not pacs.offered
    assert node.get_health().failures == []


def test_silent_caller_gets_no_results_and_no_failure_is_listed(site):
    node, _, pacs = site
    node.send(*make_small_views("1.40"), calling="TRIAL")
    [event] = wait_until(lambda: node.list_events("1.40", event="reported", outcome="success"))
    node.wait_until_idle()
    assert json.loads(event.detail)["silent"]
    assert not pacs.offered
    assert node.get_health().failures == []


@pytest.fixture
def archive():
    archive = FaultySource(make_exam(11, 10) + make_exam(12, 10), services=["get"]).start()
    yield archive
    archive.stop()


@pytest.fixture
def stopped_node(node_database, tmp_path, archive, pacs, monkeypatch):
    """A node that takes a step only when told to, and tries an exam again at once."""
    monkeypatch.setattr(steps, "_RETRY_SECONDS", (0, 0))
    later = datetime.now() + timedelta(hours=3)
    hours = f"{later:%H:%M}-{later + timedelta(hours=1):%H:%M}"
    variants = ({}, {"name": "slow", "exams_per_hour": 1}, {"name": "later", "hours": hours})
    (tmp_path / "node.toml").write_text("".join(make_source_settings(**archive.address | keys) for keys in variants))
    sources = load_settings(tmp_path / "node.toml").sources
    return InProcessNode(
        node_database, tmp_path / "var", sources=sources, destinations=[pacs.start().address | {"name": "pacs"}]
    )


@pytest.fixture
def retrieve_command(command, stopped_node):
    return partial(command, "retrieve", "--config", "node.toml")


def run_retrieval(stopped_node, number=1):
    """Takes steps until the retrieval ends or pauses, and then reads what has come."""
    job = Job(Task.RETRIEVE, number)
    stopped_node.write_heartbeat()
    while (retry := steps.run_step(stopped_node.database, stopped_node.settings, job)) and retry.delay_seconds == 0:
        pass
    stopped_node.run_pending_jobs()


def test_accession_retrieval_lists_missing_items_and_rerun_fetches_only_those(
    stopped_node, retrieve_command, archive, tmp_path
):
    lost = archive.objects[-1]
    archive.choose = lambda objects, level: [dataset for dataset in objects if dataset is not lost]
    (tmp_path / "list.csv").write_text("Last year\r\nName;Accession Number\r\nA;11\r\nB;0012\r\nC;404\r\n", "utf-8-sig")
    assert "No node with a sender is running" in retrieve_command("--source", "archive", "--accessions", "list.csv")[2]
    run_retrieval(stopped_node)
    code, printed, _ = retrieve_command("--wait")
    assert code == 1
    assert "  404: Not found.\n  0012: The source sent 3 of its 4 images.\n" in printed
    with stopped_node.database.read() as session:
        assert list_incomplete_studies(session) == {"1.12": "The source sent 3 of its 4 images."}

    archive.choose = lambda objects, level: objects
    archive.sent.clear()
    retrieve_command("--source", "archive", "--accessions", "list.csv")
    run_retrieval(stopped_node, 2)
    assert archive.sent == [dataset.SOPInstanceUID for dataset in archive.objects[4:]]
    with stopped_node.database.read() as session:
        assert list_incomplete_studies(session) == {}


def test_retrieval_respects_rate_limit_and_can_be_cancelled(stopped_node, retrieve_command, command):
    retrieve_command(*build_date_options("slow", 10, 10))
    run_retrieval(stopped_node)
    assert "1 from slow: fetching, 1 of 2 exams. It keeps to exams_per_hour, 1." in command("status")[1]
    assert "cancelled" in retrieve_command("--cancel", 1)[1]
    assert steps.run_step(stopped_node.database, stopped_node.settings, Job(Task.RETRIEVE, 1)) is None


def test_retrieval_waits_for_source_hours(stopped_node, retrieve_command, command):
    retrieve_command(*build_date_options("later", 10, 10))
    run_retrieval(stopped_node)
    [progress] = json.loads(command("status", "--json")[1])["retrievals"]
    assert "source's hours" in progress["waits_for"]
    assert progress["searched"] == 0


def test_retrieval_resumes_after_outage_and_resend_delivers_a_single_exam(
    stopped_node, retrieve_command, command, archive, pacs
):
    archive.refused_levels = {"STUDY"}
    retrieve_command(*build_date_options("archive", 10, 10))
    for _ in range(4):  # more than a search's attempt limit
        run_retrieval(stopped_node)
    assert "C000" in command("status")[1]
    archive.refused_levels = set()
    run_retrieval(stopped_node)
    assert "finished.\n  Searched: 1 of 1. Exams found: 2. Fetched: 2. Read: 2." in retrieve_command()[1]
    assert not list(stopped_node.data_directory.root.glob("spool/*/*"))

    stopped_node.run_admin_action(admin_actions.resend, "pacs", study="1.11")
    [report] = pacs.list_reports("1.11")
    assert len(report.images) == 4
    assert not pacs.list_objects("1.12")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (build_date_options("other", 1, 2), "no [[sources]] named 'other'. They have: archive, slow"),
        (build_date_options("archive", 2, 1), "is after the last"),
        (build_date_options("archive", 1, 2)[:-2], "either --since and --until, or --accessions"),
        (("--cancel", 99), "no retrieval 99"),
    ],
)
def test_invalid_arguments_print_an_error(retrieve_command, arguments, message):
    code, _, errors = retrieve_command(*arguments)
    assert code == 1
    assert message in errors
