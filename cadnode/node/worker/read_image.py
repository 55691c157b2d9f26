"""Reads one received object, and stores the reading. It is idempotent."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from cadnode.findings.readings import ImageReading, Status
from cadnode.intake.header import Header, read_header
from cadnode.node.queue.retries import Retry
from cadnode.node.worker.stored_readings import READING, has_assessment
from cadnode.pipeline.image import build_unread_reading, try_read_image
from cadnode.reader.protocol import ReaderProtocol
from cadnode.results.images.preview import PREVIEW_PX, encode_jpeg
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.jobs import Job
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance

logger = logging.getLogger(__name__)

_OUTCOMES = {Status.READ: Outcome.SUCCESS, Status.SKIPPED: Outcome.SKIPPED, Status.FAILED: Outcome.FAILURE}
_MIN_ALARM_SECONDS = 0.001  # 0 would disable the timer


class _Watchdog:
    """Terminates the worker when an image times out. SIGALRM does so even while a decoder holds the GIL."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._deadlines: list[float] = []  # the earliest first
        self._lock = threading.Lock()

    @contextmanager
    def enforce_timeout(self) -> Iterator[None]:
        """Terminates the process unless the block exits within timeout_seconds."""
        with self._lock:
            deadline = time.monotonic() + self._timeout_seconds
            self._deadlines.append(deadline)
            self._set_alarm()
        try:
            yield
        finally:
            with self._lock:
                self._deadlines.remove(deadline)
                self._set_alarm()

    def _set_alarm(self) -> None:
        seconds = max(_MIN_ALARM_SECONDS, self._deadlines[0] - time.monotonic()) if self._deadlines else 0
        signal.setitimer(signal.ITIMER_REAL, seconds)


class ReadJobHandler:
    """Runs the jobs of Task.READ."""

    def __init__(
        self, database: Database, data_directory: DataDirectory, reader: ReaderProtocol, timeout_seconds: float
    ) -> None:
        self._database = database
        self._data_directory = data_directory
        self._reader = reader
        self._threads = threading.Semaphore(reader.concurrency)
        self._watchdog = _Watchdog(timeout_seconds)

    def run(self, job: Job) -> Retry | None:
        """Reads the instance of `job`, unless it has a status already.

        A worker that has lost its GPU requeues the job, but only on the first attempt. So an image that causes a fault
        on every GPU is finally read on the CPU.
        """
        with self._database.read() as session:
            instance = session.get_one(Instance, job.subject_id)
        if instance.status is not None:
            return None
        return self.read(instance, may_requeue=job.tries == 0)

    def read(self, instance: Instance, may_requeue: bool = False) -> Retry | None:
        """Reads `instance` with the current model and stores the reading, unless it returns a Retry."""
        header = read_header(self._data_directory.get_object_or_header_path(instance.sha256))
        with self._threads:
            started = time.monotonic()
            image, preview = self._try_read(instance, header)
            if may_requeue and self._reader.has_lost_device:
                return Retry(counts=False)
            self._save(instance.id, header.study_instance_uid, image, time.monotonic() - started)
        if preview:
            self._data_directory.write(self._data_directory.get_preview_path(instance.sha256), preview)
        if image.reason and image.is_image:
            logger.warning("Study %d: instance %d is not read. %s", instance.study_id, instance.id, image.reason)
        return None

    def _try_read(self, instance: Instance, header: Header) -> tuple[ImageReading, bytes | None]:
        if instance.deleted_at and header.is_image:
            return build_unread_reading(header, Status.FAILED, "Retention has deleted it. Send it again."), None
        self._reader.limit_threads()
        with self._watchdog.enforce_timeout():
            image, mammogram = try_read_image(self._reader, header)
        return image, encode_jpeg(mammogram, PREVIEW_PX) if mammogram else None

    def _save(self, instance_id: int, study_uid: str, image: ImageReading, seconds: float) -> None:
        model = self._reader.identity
        with self._database.write() as session:
            instance = session.get_one(Instance, instance_id)
            retains_earlier_reading = not image.assessment and has_assessment(instance)
            if retains_earlier_reading:  # a good reading is never replaced by none
                instance.status = Status.READ
            else:
                instance.status = image.status
                instance.view = image.label
                instance.pixel_digest = image.pixel_digest
                instance.model_checksum = model.fingerprint
                instance.reading = READING.dump_python(image, mode="json")
            if instance.status == Status.FAILED:
                instance.set_failure(FailureStage.READING, str(image.reason))
            elif instance.stage == FailureStage.READING:
                instance.clear_failure()
            audit.record(
                session,
                Event.READ,
                _OUTCOMES[image.status],
                study=study_uid,
                instance=image.sop_instance_uid,
                view=image.label,
                reason=image.reason,
                earlier_reading_kept=retains_earlier_reading or None,
                marks=len(image.shown) if image.assessment else None,
                model=model.checksum,
                operating_point=model.shown_point,
                **{kind.value: method.name for kind, method in model.methods.items()},
                synthetic_2d=model.synthetic_2d,
                device=self._reader.device_used if image.assessment else None,
                seconds=round(seconds, 2),
            )


def record_failure(session: Session, job: Job, reason: str | None, is_abandoned: bool) -> None:
    """Lists the instance of `job` as failed. If `is_abandoned`, its study is reported with it unread."""
    instance = session.get_one(Instance, job.subject_id)
    if instance.status is not None:  # it was stored before the job failed
        return
    instance.set_failure(FailureStage.READING, str(reason))
    if is_abandoned and has_assessment(instance):
        instance.status = Status.READ
        instance.clear_failure()
    elif is_abandoned:
        instance.status = Status.FAILED
        instance.reading = None
    audit.record(
        session,
        Event.READ,
        Outcome.FAILURE,
        study=instance.study.uid if instance.study else None,
        instance=instance.sop_instance_uid,
        reason=reason,
        given_up=is_abandoned or None,
    )
