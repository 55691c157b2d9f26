"""A node in a subprocess, a PACS with configurable failures, and a sending modality."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from functools import lru_cache

import psutil
from pydicom.uid import MammographyCADSRStorage
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from cadnode.admin.health import get_health
from cadnode.node.pynetdicom_patches import set_socket_limits
from cadnode.settings import load_settings
from cadnode.store import jobs
from cadnode.store.database import WRITER_LOCK, Database
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.studies import IN_PROGRESS, Study
from dicom_sr_templates import read_report
from tests.support.fork_server import PYTHON, get_forked_pid
from tests.support.peers import ROOT, find_free_port, run, wait_until

CADNODE = (*PYTHON, "-m", "cadnode")
FIXED_DELAY = (*PYTHON, "-m", "tests.support.fixed_delay")
_database = lru_cache(maxsize=8)(Database)  # an engine keeps its compiled statements, which makes polling cheap


class Pacs:
    def __init__(self):
        self.port = find_free_port()
        self.stored = []
        self.offered = []
        self.respond = lambda event: 0
        self.address = {"ae_title": "PACS", "host": "127.0.0.1", "port": self.port}
        self._ae = AE("PACS")

    def start(self, refuse=None, commitment=None):
        self._ae.supported_contexts = [c for c in AllStoragePresentationContexts if c.abstract_syntax != refuse]
        self._ae.add_supported_context(Verification)
        handlers = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_CONN_OPEN, lambda event: set_socket_limits(event.assoc, 60)),
        ]
        if commitment:
            self._ae.add_supported_context(StorageCommitmentPushModel)
            handlers.append(commitment)
        self._ae.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def stop(self):
        self._ae.shutdown()

    def _store(self, event):
        self.offered.append(event.encoded_dataset())
        status = self.respond(event)
        if status in (0, 0xB000):
            self.stored.append(event.dataset)
        return status

    def list_objects(self, study):
        return [dataset for dataset in self.stored if dataset.StudyInstanceUID == study]

    def list_reports(self, study):
        return [read_report(d) for d in self.list_objects(study) if d.SOPClassUID == MammographyCADSRStorage]


def take_writer_lock(connection):
    """Raises OperationalError unless the database can be written to within a second."""
    if connection.dialect.name == "sqlite":
        statements = ["ROLLBACK", "PRAGMA busy_timeout = 1000", "BEGIN IMMEDIATE"]
    else:
        statements = ["SET LOCAL lock_timeout = '1s'", f"SELECT pg_advisory_xact_lock({WRITER_LOCK})"]
    for statement in statements:
        connection.exec_driver_sql(statement)


def is_listening(process):
    return any(connection.status == psutil.CONN_LISTEN for connection in process.net_connections())


class RunningNode:
    """`top` holds settings outside any table and whole tables; `extra` those of the receiver."""

    def __init__(
        self,
        directory,
        destinations,
        prefix=(),
        quiet_seconds=2,
        extra="",
        port=None,
        top="",
        roles=(),
        name="node",
        command=CADNODE,
    ):
        self.port = port or find_free_port()
        self.data = directory / "var"
        self.config = directory / f"{name}.toml"
        self.log = directory / f"{name}.log"
        self._command = [*prefix, *command, "serve", "--config", self.config, *(f"--role={role}" for role in roles)]
        text = f"{top}\n"
        if "[console]" not in top:
            text += "[console]\nport = 0\n"
        text += f"[receiver]\nport = {self.port}\nquiet_seconds = {quiet_seconds}\nsettle_seconds = 0.2\n{extra}\n"
        for title, keys in destinations.items():  # a port on loopback, or all the settings
            keys = keys if isinstance(keys, dict) else {"ae_title": "PACS", "host": "127.0.0.1", "port": keys}
            lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in ({"name": title} | keys).items())
            text += "[[destinations]]\n" + "".join(lines)
        self.config.write_text(text)

    def launch(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=os.environ | {"PYTHONPATH": str(ROOT)})
        return self

    def wait_until_ready(self):
        wait_until(lambda: "Ready." in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def start(self):
        return self.launch().wait_until_ready()

    __enter__ = start

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(90) == 0
        except subprocess.TimeoutExpired:
            self.kill()
            raise
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    @property
    def console(self):
        return re.search(r"console is at (\S+)/", self.log.read_text())[1]

    def list_child_processes(self, command_part=""):
        """Those whose command line contains `command_part`, the oldest first."""
        processes = []
        for child in psutil.Process(get_forked_pid(self.process.pid)).children():
            with suppress(psutil.NoSuchProcess):
                if command_part in " ".join(child.cmdline()):
                    processes.append(psutil.Process(get_forked_pid(child.pid)))
        return processes

    def get_worker_process(self):
        """Returns the queue's consumer: the newest child that, unlike the console, has no listening socket."""
        return [child for child in self.list_child_processes("spawn_main") if not is_listening(child)][-1]

    def freeze_worker(self, within_write=False):
        """Suspends the worker outside a write transaction, or inside one, which blocks all other writers."""
        worker = self.get_worker_process()

        def try_suspend_worker():
            worker.suspend()
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
            if self._can_write() != within_write:
                return True
            worker.resume()

        wait_until(try_suspend_worker)
        return worker

    def _can_write(self):
        with suppress(OperationalError), self.open_session() as session:
            take_writer_lock(session.connection())
            return True
        return False

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(get_forked_pid(self.process.pid)), *self.list_child_processes()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def run_command(self, *arguments, **options):
        result = run(*CADNODE, *arguments, "--config", self.config, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @contextmanager
    def open_session(self):
        database = _database(self.data, load_settings(self.config).database)
        try:
            with database.read() as session:
                yield session
        finally:
            database.engine.dispose()

    def list_events(self, study=None, **filters):
        query = select(AuditEvent).filter_by(**filters, **{"study_instance_uid": study} if study else {})
        with self.open_session() as session:
            return session.scalars(query.order_by(AuditEvent.id)).all()

    def wait_for_events(self, count, study=None, **filters):
        wait_until(lambda: len(self.list_events(study, **filters)) >= count)
        assert len(self.list_events(study, **filters)) == count

    def clear_retry_delays(self):
        """Makes every delayed job due now."""
        database = Database(self.data)
        jobs.end_delays(database.engine, longer_than_seconds=0)
        database.engine.dispose()

    def get_health(self):
        with self.open_session() as session:
            return get_health(session, load_settings(self.config))

    def wait_until_idle(self, timeout_seconds=120):
        """Waits until nothing is left to read, report or deliver."""

        def is_idle():
            with self.open_session() as session:
                unreported = session.scalar(select(Study.id).where(Study.state.in_(IN_PROGRESS)))
                return not (unreported or any(jobs.count_waiting(session).values()))

        wait_until(is_idle, timeout_seconds)

    @contextmanager
    def open_association(self, datasets, calling="UNIT", port=None):
        ae = AE(calling)
        for sop_class in {dataset.SOPClassUID for dataset in datasets}:
            ae.add_requested_context(sop_class, "1.2.840.10008.1.2.1")
        association = ae.associate("127.0.0.1", port or self.port, ae_title="CADNODE")
        try:
            yield association
        finally:
            association.release()

    def send(self, *datasets, expect=0, **route):
        with self.open_association(datasets, **route) as association:
            for dataset in datasets:
                assert association.send_c_store(dataset).Status == expect
