"""Nodes of their own, under faults."""

import json
import os
from dataclasses import replace

import pytest
from pydicom.uid import SegmentationStorage
from sqlalchemy import text

from cadnode.node.queue.retries import Retry
from cadnode.node.worker.read_image import ReadJobHandler
from cadnode.reader.inference.backend import GpuError
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from cadnode.store.database import Database
from cadnode.store.jobs import Job, Task
from cadnode.store.tables.studies import Instance
from dicom_sr_templates import codes
from tests.support.corrections import add_mass, make_unique_mammogram
from tests.support.database import create_sqlite_database
from tests.support.images import STUDY, make_mammogram, make_small_mammogram, make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.peers import find_free_port, wait_until

pytestmark = pytest.mark.slow


def test_acknowledged_images_survive_sigkill_and_a_pacs_outage(tmp_path, pacs):
    node = RunningNode(tmp_path, {"pacs": pacs.port}, command=FIXED_DELAY).start()
    try:
        node.send(*make_small_views("1.1"))
        wait_until(lambda: node.list_events("1.1", event="delivered", outcome="failure"))
        node.send(*make_small_views("1.2"))
    finally:
        node.kill()
    pacs.start()
    with node:
        node.wait_for_events(4, event="delivered", outcome="success")
    assert [len(report.images) for study in ("1.1", "1.2") for report in pacs.list_reports(study)] == [4, 4]


def test_a_lost_queue_is_rebuilt_at_the_next_start(tmp_path, pacs):
    with RunningNode(tmp_path, {}, roles=["receiver"]) as node:
        node.send(*make_small_views())
    database = Database(node.data)
    with database.write() as session:
        session.execute(text("DELETE FROM workflow_status"))
    database.engine.dispose()
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, command=FIXED_DELAY):
        [report] = wait_until(lambda: pacs.list_reports(STUDY))
    assert len(report.images) == 4


def test_a_dead_worker_is_replaced_and_results_stay_on_disk_without_a_destination(tmp_path):
    with RunningNode(tmp_path, {}, command=FIXED_DELAY) as node:
        node.send(*make_small_views())
        node.get_worker_process().kill()
        wait_until(lambda: node.list_events(event="reported") and node.list_events(event="worker_died"))
    assert len(list((node.data / "results" / STUDY / "revision-1").glob("*.dcm"))) == 2


def test_worker_that_loses_its_gpu_is_replaced_and_all_images_are_read(tmp_path, pacs, monkeypatch):
    fault = tmp_path / "fault"
    fault.touch()
    monkeypatch.setenv("GPU_FAULT_FILE", str(fault))
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, quiet_seconds=600, command=FIXED_DELAY) as node:
        first_worker = node.get_worker_process()
        node.send(*make_small_views())
        [report] = wait_until(lambda: pacs.list_reports(STUDY))
        assert (len(report.images), report.summary) == (4, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)
        [death] = wait_until(lambda: node.list_events(event="worker_died"))
        assert not first_worker.is_running()
        assert json.loads(death.detail)["exit_code"] == os.EX_TEMPFAIL
        assert "Its GPU stopped working." in node.log.read_text()
        assert [event.outcome for event in node.list_events(event="read")] == ["success"] * 4


def test_image_is_requeued_after_a_cuda_error_and_read_on_the_cpu_after_a_second(reader, tmp_path):
    def raise_gpu_error(*_):
        raise GpuError("CUDA error: an illegal memory access was encountered")

    def try_in_new_worker(job):
        on_gpu = Reader(reader.bundle, ReaderSettings(device="cpu"))
        on_gpu.model.backend = replace(on_gpu.model.backend, detector=raise_gpu_error, recover=lambda: False)
        retry = ReadJobHandler(database, local_node.data_directory, on_gpu, timeout_seconds=600).run(job)
        with database.read() as session:
            return retry, session.get_one(Instance, 1).status

    database = create_sqlite_database(tmp_path)
    local_node = InProcessNode(database, tmp_path)
    local_node.receive(make_mammogram())
    assert try_in_new_worker(Job(Task.READ, 1)) == (Retry(counts=False), None)
    assert try_in_new_worker(Job(Task.READ, 1, tries=1)) == (None, "read")


def test_a_waiting_image_that_crashes_the_decoder_does_not_keep_the_node_from_starting(tmp_path, monkeypatch):
    database = create_sqlite_database(tmp_path / "var")
    InProcessNode(database, tmp_path / "var").receive(make_small_mammogram(ImageComments="crash"))
    monkeypatch.setenv("SLOW_START", "1")
    with RunningNode(tmp_path, {}, roles=["worker"], command=FIXED_DELAY) as node:
        wait_until(lambda: node.list_events(event="worker_died"))


def test_worker_suspended_in_a_write_is_replaced_and_the_study_is_reported(tmp_path, pacs):
    top = "[database]\ntakeover_seconds = 8\n"
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, top=top, command=FIXED_DELAY) as node:
        node.send(*(make_unique_mammogram(study="1.9") for _ in range(20)))  # so that it writes often
        node.freeze_worker(within_write=True)
        node.send(*make_small_views())
        wait_until(lambda: pacs.list_reports(STUDY))
        assert "The sender and worker is frozen" in node.log.read_text()


def test_reports_and_deliveries_continue_after_the_clock_is_set_back(tmp_path, pacs, monkeypatch):
    clock = tmp_path / "clock"
    clock.write_text("3600")
    monkeypatch.setenv("CLOCK_FILE", str(clock))
    with RunningNode(tmp_path, {"pacs": pacs.port}, command=FIXED_DELAY) as node:
        node.send(*make_small_views("1.1"))
        wait_until(lambda: node.list_events(event="delivered", outcome="failure"))
        node.send(make_small_mammogram(study="1.2"))
        clock.write_text("0")
        node.send(*make_small_views("1.3"))
        pacs.start()
        wait_until(lambda: all(pacs.list_reports(study) for study in ("1.1", "1.2", "1.3")))
        wait_until(lambda: not node.get_health().readiness_errors)


def test_open_association_delays_its_study_and_failing_destinations_delay_nothing(tmp_path, pacs):
    pacs.start(refuse=SegmentationStorage)
    held = make_small_views("1.1")
    destinations = {"dead": find_free_port(), "pacs": pacs.port}
    with RunningNode(tmp_path, destinations, quiet_seconds=600, command=FIXED_DELAY) as node:
        with node.open_association(held) as association:
            for view in held:
                association.send_c_store(view)
            node.send(*map(add_mass, make_small_views("1.2")))
            wait_until(lambda: len(pacs.list_objects("1.2")) == 2)
            assert node.list_events("1.1", event="study_complete") == []
        wait_until(lambda: pacs.list_reports("1.1"))
        assert "does not accept this SOP class" in "".join(e.detail for e in node.list_events("1.2", outcome="failure"))
