"""The throttling of retrieval steps, and which studies they make silent."""

import json
import shutil
import time
from datetime import date

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing
from sqlalchemy import select

from cadnode.node.retrieval import requests, steps
from cadnode.node.retrieval.steps import run_step
from cadnode.store import admin_actions
from cadnode.store.jobs import Job, Task
from cadnode.store.retrievals import list_incomplete_studies, list_missing_items, list_retrieval_progress
from cadnode.store.tables.retrieval import Retrieval
from cadnode.store.tables.studies import Instance
from cadnode.version import PRODUCT
from tests.support.corrections import make_rejection_note
from tests.support.database import create_sqlite_database
from tests.support.hl7 import Listener
from tests.support.images import STUDY, make_small_mammogram, make_small_views, set_attributes
from tests.support.in_process_node import InProcessNode
from tests.support.source import FaultySource

TODAY = date.today()
OF_TODAY = {"StudyDate": f"{TODAY:%Y%m%d}"}


@pytest.fixture
def archive():
    archive = FaultySource(make_small_views(**OF_TODAY), services=["get"]).start()
    yield archive
    archive.stop()


@pytest.fixture
def local_node(database, tmp_path, archive, pacs):
    """A node whose retrieval of today has found the archive's exam."""
    destination = pacs.start().address | {"name": "pacs"}
    local_node = InProcessNode(database, tmp_path, sources=[archive.address], destinations=[destination])
    with database.write() as session:
        requests.retrieve_days(session, "admin", local_node.settings.sources[0], TODAY, TODAY)
    assert run_next_step(local_node).found == 1
    return local_node


def run_next_step(local_node, number=1):
    local_node.write_heartbeat()
    run_step(local_node.database, local_node.settings, Job(Task.RETRIEVE, number))
    with local_node.database.read() as session:
        return list_retrieval_progress(session)[number - 1]


def test_nothing_is_fetched_while_an_image_from_a_modality_waits(local_node, archive):
    local_node.receive(make_small_mammogram(study="1.9"))
    assert run_next_step(local_node).waits_for == "Today's images are read first."
    assert archive.sent == []
    local_node.run_pending_jobs()
    assert run_next_step(local_node).fetched == 1


def test_nothing_is_fetched_onto_a_full_disk(local_node, archive):
    local_node.restart(sources=[archive.address], receiver={"min_free_gb": 1e6})
    assert "disk is nearly full" in run_next_step(local_node).error_message
    assert archive.sent == []


def test_retrieved_exam_of_today_is_delivered_once_modality_sends_it(local_node, archive, pacs):
    run_next_step(local_node)
    local_node.run_pending_jobs()
    assert pacs.offered == []
    local_node.send(*archive.objects)
    assert len(pacs.list_reports(STUDY)) == 1


def test_a_cancelled_retrieval_does_not_keep_an_exam_of_today_silent(local_node, archive, pacs):
    archive.choose = lambda objects, level: []
    run_next_step(local_node)
    with local_node.database.write() as session:
        requests.cancel(session, "admin", session.get(Retrieval, 1))
    local_node.send(archive.objects[0])  # as the end of a C-MOVE would
    assert pacs.offered == []
    with local_node.database.write() as session:
        session.get(Retrieval, 1).ended_at = time.time() - 3600
    local_node.send(*archive.objects)
    assert len(pacs.list_reports(STUDY)) == 1


def test_an_exam_that_a_modality_has_sent_is_not_fetched(local_node, archive):
    local_node.send(*archive.objects)
    assert run_next_step(local_node).read == 1
    assert archive.sent == []


def test_an_exam_of_which_a_modality_sent_only_raw_images_is_fetched(local_node, pacs):
    local_node.send(make_small_mammogram(SOPClassUID=DigitalMammographyXRayImageStorageForProcessing, **OF_TODAY))
    offered = len(pacs.offered)
    run_next_step(local_node)
    local_node.run_pending_jobs()
    assert run_next_step(local_node).read == 1
    assert len(pacs.offered) == offered


def test_retrieved_too_old_study_is_read_but_not_delivered(database, tmp_path, archive, pacs):
    day = date(2020, 3, 4)
    archive.objects = make_small_views(StudyDate=f"{day:%Y%m%d}")
    with Listener() as ris:
        destinations = [pacs.start().address | {"name": "pacs"}, ris.address | {"name": "ris"}]
        settings = {"sources": [archive.address], "destinations": destinations}
        local_node = InProcessNode(database, tmp_path, receiver={"max_study_age_days": 14}, **settings)
        local_node.send(*archive.objects)
        with database.write() as session:
            requests.retrieve_days(session, "admin", local_node.settings.sources[0], day, day)
        run_next_step(local_node)
        run_next_step(local_node)
        local_node.run_pending_jobs()
        assert run_next_step(local_node).read == 1

        local_node.restart(**settings)
        local_node.run_admin_action(admin_actions.retry)
        shutil.rmtree(local_node.data_directory.get_results_directory(STUDY, 1))
        local_node.run_admin_action(admin_actions.reprocess)
    assert local_node.data_directory.get_results_directory(STUDY, 1).exists()
    assert pacs.offered == []
    assert ris.received == []


@pytest.fixture
def sqlite_node(tmp_path, archive, pacs, monkeypatch):
    monkeypatch.setattr(steps, "_RETRY_SECONDS", (0, 0))
    database = create_sqlite_database(tmp_path)
    destination = pacs.start().address | {"name": "pacs", "objects": ["cad_sr"]}
    yield InProcessNode(database, tmp_path, sources=[archive.address], destinations=[destination])
    database.engine.dispose()


def start_retrieval(local_node):
    with local_node.database.write() as session:
        return requests.retrieve_days(session, "admin", local_node.settings.sources[0], TODAY, TODAY).id


def run_retrieval(local_node):
    """Runs a new retrieval of today to its end, and returns its progress and the reasons of its missing items."""
    number = start_retrieval(local_node)
    while (progress := run_next_step(local_node, number)).is_active:
        local_node.run_pending_jobs()
    with local_node.database.read() as session:
        return progress, [item.reason for item in list_missing_items(session, session.get(Retrieval, number))]


def change_model(local_node, name):
    local_node.restart(name, sources=local_node.settings.sources, destinations=local_node.settings.destinations)


def list_reported_models(local_node):
    """The first character of the model checksum of each image that the latest report scores."""
    with local_node.database.read() as session:
        checksums = session.scalars(select(Instance.model_checksum).where(Instance.score.is_not(None)))
        return sorted(checksum[0] for checksum in checksums)


@pytest.mark.parametrize("changed_attributes", [{}, {"ImageComments": "Coerced by the archive"}])
def test_exam_is_fetched_and_read_again_after_a_change_of_model(sqlite_node, archive, pacs, changed_attributes):
    run_retrieval(sqlite_node)
    sqlite_node.run_admin_action(admin_actions.resend, "pacs")
    change_model(sqlite_node, "1")
    for image in archive.objects:
        set_attributes(image, **changed_attributes)
    for _ in range(2):
        progress, reasons = run_retrieval(sqlite_node)
        assert (progress.read, reasons, len(archive.sent)) == (1, [], 8)
    assert list_reported_models(sqlite_node) == ["1"] * 4
    findings = json.loads((sqlite_node.data_directory.get_results_directory(STUDY, 2) / "findings.json").read_text())
    assert [image["earlier_model"] for image in findings["images"]] == [None] * 4
    assert len(pacs.offered) == 1
    assert not list(sqlite_node.data_directory.root.glob("spool/*/*"))


def test_exam_with_readings_of_two_models_is_incomplete_until_a_later_retrieval(sqlite_node, archive):
    run_retrieval(sqlite_node)
    change_model(sqlite_node, "1")
    image = archive.objects.pop()
    assert run_retrieval(sqlite_node)[1] == ["The source no longer lists an image that another model has read."]
    with sqlite_node.database.read() as session:
        assert list(list_incomplete_studies(session)) == [STUDY]
    archive.objects.append(image)
    assert run_retrieval(sqlite_node)[1] == []
    assert list_reported_models(sqlite_node) == ["1"] * 4
    with sqlite_node.database.read() as session:
        assert list_incomplete_studies(session) == {}


def test_exam_from_a_modality_keeps_its_reading_by_another_model_and_is_listed(sqlite_node, archive, pacs):
    sqlite_node.send(*archive.objects)
    change_model(sqlite_node, "1")
    progress, [reason] = run_retrieval(sqlite_node)
    assert (progress.read, progress.other_model, progress.finished_count) == (0, 1, 1)
    assert "cadnode reprocess" in reason
    assert (archive.sent, len(pacs.offered)) == ([], 1)


def test_stored_readings_are_not_accepted_until_a_worker_states_its_model(sqlite_node, archive):
    sqlite_node.send(*archive.objects)
    job = Job(Task.RETRIEVE, start_retrieval(sqlite_node))
    for _ in range(2):
        run_step(sqlite_node.database, sqlite_node.settings, job)
    with sqlite_node.database.read() as session:
        [progress] = list_retrieval_progress(session)
    assert progress.read == 0
    assert "waits for a worker" in progress.waits_for


def test_rejection_note_that_cadnode_wrote_counts_as_fetched(sqlite_node, archive):
    note = make_rejection_note(archive.objects[:1])
    archive.objects.append(set_attributes(note, Manufacturer=PRODUCT, ManufacturerModelName=PRODUCT))
    progress, reasons = run_retrieval(sqlite_node)
    assert (progress.read, reasons, len(archive.sent)) == (1, [], 5)
    assert len(list_reported_models(sqlite_node)) == 4
