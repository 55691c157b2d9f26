"""A worker that is paused within its transaction, and resumes after another has committed the same revision."""

import shutil

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from cadnode.node.worker import report_study
from cadnode.store import admin_actions
from cadnode.store.database import Database
from cadnode.store.jobs import Job, Task
from tests.support.corrections import copy_with_attributes
from tests.support.images import STUDY, make_small_views
from tests.support.in_process_node import InProcessNode

TERMINATE_WRITER = text(
    "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks JOIN pg_database ON database = pg_database.oid "
    "WHERE locktype = 'advisory' AND datname = current_database()"
)


@pytest.fixture
def workers(postgres, pacs, tmp_path):
    """Two workers on one database and one data directory."""
    settings = postgres.create_database()
    databases = [Database(tmp_path, settings) for _ in range(2)]
    databases[0].migrate()
    yield [InProcessNode(database, tmp_path, destinations=[pacs.address | {"name": "pacs"}]) for database in databases]
    for database in databases:
        database.engine.dispose()


def report_with_takeover(workers, owner, function_name, take_over):
    """Pauses the first worker after a call of that function, and resumes it after `take_over`.

    Returns the snapshot of the revision's directory that `take_over` left.
    """
    paused, successor = workers
    [study_id] = paused.read()
    function = getattr(owner, function_name)
    snapshots = []

    def call_and_pause(*arguments, **keywords):
        patch.undo()
        result = function(*arguments, **keywords)
        with successor.database.read() as session:  # as the server does when a client is paused for 20 s
            assert session.scalars(TERMINATE_WRITER).all() == [True]
        take_over()
        snapshots.append(take_snapshot(successor))
        return result

    with pytest.MonkeyPatch.context() as patch, pytest.raises((DBAPIError, OSError)):
        patch.setattr(owner, function_name, call_and_pause)
        paused.reports.run(Job(Task.REPORT, study_id))
    [snapshot] = snapshots
    return snapshot


def take_snapshot(worker):
    files = worker.data_directory.get_results_directory(STUDY, 1).iterdir()
    return {file.name: (file.stat().st_ino, file.read_bytes()) for file in files}


@pytest.mark.parametrize(
    ("owner", "function_name", "has_orphan"),
    [
        pytest.param(report_study.outcomes, "record_reconciliation_statuses", True, id="before the insert"),
        pytest.param(report_study.audit, "record", False, id="before the rename"),
        pytest.param(report_study.logger, "info", True, id="before the commit"),
    ],
)
def test_a_resumed_worker_does_not_replace_a_committed_revision(workers, pacs, owner, function_name, has_orphan):
    paused, successor = workers
    views = make_small_views()
    paused.receive(*views)
    if has_orphan:  # of a worker that crashed before its commit
        paused.data_directory.write(paused.data_directory.get_results_directory(STUDY, 1) / "orphan.dcm", b"")
    correction = copy_with_attributes(views, PatientID="RIGHT")
    committed = report_with_takeover(workers, owner, function_name, lambda: successor.send(*correction))
    assert take_snapshot(successor) == committed
    assert "orphan.dcm" not in committed
    pacs.start()
    successor.run_pending_jobs()
    assert [result.PatientID for result in pacs.stored] == ["RIGHT", "RIGHT"]


def test_a_resumed_worker_does_not_replace_a_rebuilt_file(workers):
    paused, successor = workers
    paused.send(*make_small_views())
    shutil.rmtree(paused.data_directory.get_results_directory(STUDY, 1))
    with paused.database.write() as session:
        admin_actions.reprocess(session, paused.settings, "admin", admin_actions.find_study(session, STUDY))
    committed = report_with_takeover(
        workers, report_study.outcomes, "record_reconciliation_statuses", successor.run_pending_jobs
    )
    assert "cad_sr.dcm" in committed
    assert take_snapshot(successor) == committed
