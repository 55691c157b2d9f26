"""The process that consumes the queue: it reads and reports as a worker, and delivers and retrieves as a sender."""

import os
import threading
from collections.abc import Callable, Collection
from functools import partial
from multiprocessing.connection import Connection

from cadnode.errors import CadnodeError
from cadnode.node.queue.retries import JobHandler
from cadnode.node.queue.workflows import SWEEP_SECONDS, JobQueue
from cadnode.node.retrieval import steps
from cadnode.node.sender import delivery
from cadnode.node.sender.audit_syslog import forward_events
from cadnode.node.supervisor.periodic import ErrorSuppressor, start_periodic_task
from cadnode.node.supervisor.subprocesses import receive_tasks, send_status
from cadnode.node.worker import read_image, report_study
from cadnode.options import NodeRole
from cadnode.reader.protocol import ReaderProtocol
from cadnode.settings import ReaderSettings, Settings
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.heartbeat import Heartbeat
from cadnode.store.jobs import Task

_NICENESS = 10  # the receiver has priority, since modalities wait for it
_HEARTBEAT_SECONDS = 0.25


def load_model(settings: ReaderSettings) -> ReaderProtocol:
    """Loads the model bundle and the libraries that run it, which a sender does without."""
    from cadnode.reader import reader

    return reader.Reader.load(settings)


def run_worker(
    settings: Settings,
    node: Connection,
    roles: Collection[NodeRole],
    process_id: str,
    load_reader: Callable[[ReaderSettings], ReaderProtocol] = load_model,
) -> None:
    """Runs jobs until the pipe `node` closes, or until the GPU is lost, which only a new process can recover."""
    database = Database(settings.data_dir, settings.database)
    handlers: dict[Task, JobHandler] = {}
    detail = {}
    reader = None
    if NodeRole.WORKER in roles:
        os.nice(_NICENESS)  # before the reader's threads start, which inherit it
        reader = load_reader(settings.reader)
        handlers |= _build_worker_handlers(settings, database, reader)
        model = reader.identity
        detail = {"model": model.checksum, "fingerprint": model.fingerprint, "device": reader.device_name}
    heartbeat = Heartbeat(database, settings.database, roles, process_id)
    with database.translate_errors():
        if NodeRole.SENDER in roles:
            handlers |= _build_sender_handlers(settings, database)
        heartbeat.update(**detail)
        queue = JobQueue(settings.database, database, process_id, handlers)

    stop = threading.Event()
    start_periodic_task("The heartbeat", partial(heartbeat.update, **detail), _HEARTBEAT_SECONDS, stop)
    start_periodic_task("Sweeping the queue", queue.sweep, SWEEP_SECONDS, stop)
    if NodeRole.SENDER in roles and settings.syslog:
        start_periodic_task(
            "Forwarding the audit log", partial(forward_events, settings, database, process_id), 1, stop
        )
    send_status(node, detail)
    queue.start()  # only now, since a job that crashed a starting worker would keep the whole node from starting
    exit_code = _run_until_shutdown(node, queue, reader)

    queue.close()
    stop.set()
    with ErrorSuppressor("Ending the heartbeat"):
        heartbeat.end()
    os._exit(exit_code)  # without waiting for a job that hangs, which another worker takes over


def _run_until_shutdown(node: Connection, queue: JobQueue, reader: ReaderProtocol | None) -> int:
    """Returns the process's exit code."""
    for task in receive_tasks(node):
        if task:
            queue.wake(task)
        if reader and reader.has_lost_device:
            send_status(node, CadnodeError("Its GPU stopped working."))
            return os.EX_TEMPFAIL
    return os.EX_OK


def _build_worker_handlers(settings: Settings, database: Database, reader: ReaderProtocol) -> dict[Task, JobHandler]:
    data_directory = DataDirectory(settings.data_dir)
    images = read_image.ReadJobHandler(database, data_directory, reader, settings.reader.timeout_seconds)
    reports = report_study.ReportJobHandler(database, data_directory, reader, images, settings.destinations)
    concurrency = reader.concurrency + 1  # one job is prefetched
    return {
        Task.READ: JobHandler(images.run, read_image.record_failure, concurrency, may_crash=True),
        Task.REPORT: JobHandler(reports.run, report_study.record_failure, may_crash=True),
    }


def _build_sender_handlers(settings: Settings, database: Database) -> dict[Task, JobHandler]:
    names = [destination.name for destination in settings.destinations]
    names += delivery.requeue_orphaned_deliveries(database, names)
    return {
        Task.DELIVER: JobHandler(partial(delivery.deliver, database, settings), delivery.record_failure, peers=names),
        Task.RETRIEVE: JobHandler(partial(steps.run_step, database, settings), steps.record_failure),
    }
