"""A node's work done step by step in the test's own process, with a real PACS and a given or stand-in model."""

import hashlib
import pickle
from contextlib import nullcontext

from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pynetdicom.dsutils import encode
from sqlalchemy import select

from cadnode.admin.health import get_health
from cadnode.node.receiver.ingest import ReceivedObject, ingest_object
from cadnode.node.receiver.partial_header import extract_header
from cadnode.node.receiver.refusals import record_refusal
from cadnode.node.receiver.refused_object import RefusedObject
from cadnode.node.sender.delivery import deliver
from cadnode.node.worker.read_image import ReadJobHandler
from cadnode.node.worker.report_study import ReportJobHandler
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.store import admin_actions
from cadnode.store.data_directory import DataDirectory
from cadnode.store.heartbeat import Heartbeat
from cadnode.store.jobs import Job, Task
from cadnode.store.studies.lifecycle import StudyEvent, apply_event
from cadnode.store.studies.retention import delete_expired
from cadnode.store.tables.studies import Instance, Study, StudyState
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import STUDY, save


class CachingReader:
    """The real reader, which runs its networks once for each distinct input."""

    def __init__(self, reader):
        self._reader = reader
        self._assessments = {}

    def __getattr__(self, name):
        return getattr(self._reader, name)

    def assess(self, mammogram):
        key = hashlib.sha256(pickle.dumps(mammogram)).digest()
        if key not in self._assessments:
            self._assessments[key] = self._reader.assess(mammogram)
        return self._assessments[key]


class InProcessNode:
    def __init__(self, database, directory, real_reader=None, **settings):
        self._real_reader = real_reader
        self.database = database
        self.data_directory = DataDirectory(directory)
        self.data_directory.prepare()
        self.restart(**settings)

    def restart(self, model="0", **settings):
        self.settings = Settings(data_dir=self.data_directory.root, **settings)
        reader = self._real_reader or FixedDelayReader.from_settings(self.settings.reader, model)
        self.images = ReadJobHandler(self.database, self.data_directory, reader, timeout_seconds=600)
        self.images._watchdog.enforce_timeout = nullcontext  # its timer would replace that of pytest-timeout
        self.reports = ReportJobHandler(
            self.database, self.data_directory, reader, self.images, self.settings.destinations
        )

    def write_heartbeat(self):
        """Announces a worker with the present model, which a retrieval compares with the stored readings."""
        heartbeat = Heartbeat(self.database, self.settings.database, [NodeRole.WORKER], "in-process")
        model = self.images._reader.identity
        heartbeat.update(model=model.checksum, fingerprint=model.fingerprint, device="none")

    def receive(self, *datasets, caller="UNIT", **options):
        association = generate_uid()
        for dataset in datasets:
            [path] = save(self.data_directory.root / "incoming", dataset)
            sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
            received_object = ReceivedObject(path, sha256, dataset.SOPInstanceUID, caller, association, **options)
            ingest_object(self.database, self.data_directory, received_object, self.settings.receiver)

    def record_refused_object(self, dataset, byte_count=None, previous_study_uid=None):
        """Records `dataset` as interrupted after `byte_count` bytes, or as refused after all of them."""
        first_bytes = encode(dataset, is_implicit_vr=False, is_little_endian=True)[:byte_count]
        header_file = extract_header(first_bytes, dataset.SOPClassUID, dataset.SOPInstanceUID, ExplicitVRLittleEndian)
        reason = "Refused with status A700."
        refused = RefusedObject(header_file, dataset.SOPInstanceUID, reason, "UNIT", generate_uid(), previous_study_uid)
        record_refusal(self.database, self.data_directory, refused, self.settings.receiver)

    def read(self):
        """Reads what waits, and returns the ids of the studies that are then due for a report."""
        with self.database.write() as session:
            unread = session.scalars(select(Instance.id).filter_by(status=None)).all()
            for study in session.scalars(select(Study).filter_by(state=StudyState.COLLECTING)).all():
                apply_event(study, StudyEvent.COMPLETED)
            due = session.scalars(select(Study.id).filter_by(state=StudyState.REPORTING).order_by(Study.id)).all()
        for instance_id in unread:
            self.images.run(Job(Task.READ, instance_id))
        return due

    def run_pending_jobs(self):
        """Reads, reports, and tries each delivery once."""
        while due := self.read():  # a report may reopen another study
            for study_id in due:
                self.reports.run(Job(Task.REPORT, study_id))
        with self.database.read() as session:
            study_ids = session.scalars(select(Study.id)).all()
        for destination in self.settings.destinations:
            for study_id in study_ids:
                deliver(self.database, self.settings, Job(Task.DELIVER, study_id, destination.name))

    def send(self, *datasets, **options):
        self.receive(*datasets, **options)
        self.run_pending_jobs()

    def run_admin_action(self, action, *arguments, study=STUDY):
        """Does one of the administrator's actions on a study, and the work that follows."""
        with self.database.write() as session:
            result = action(session, self.settings, "admin", admin_actions.find_study(session, study), *arguments)
        self.run_pending_jobs()
        return result

    def expire(self):
        delete_expired(self.database, self.data_directory, self.settings.model_copy(update={"retention_days": 1e-9}))

    def get_health(self):
        with self.database.read() as session:
            return get_health(session, self.settings)

    def list_failure_stages(self):
        return sorted(failure.stage for failure in self.get_health().failures)
