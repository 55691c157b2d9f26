"""Decides when a study is complete."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import or_, select, update
from sqlalchemy.orm import selectinload

from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.options import NodeRole
from cadnode.settings import ReceiverSettings, Settings
from cadnode.store import audit, jobs
from cadnode.store.audit import Event
from cadnode.store.database import Database
from cadnode.store.heartbeat import list_live_processes
from cadnode.store.jobs import Job, Task
from cadnode.store.studies.lifecycle import CompletionRule, StudyEvent, apply_event
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Study, StudyState

STANDARD_VIEWS = {"R CC", "L CC", "R MLO", "L MLO"}
_CLOCK_SLACK_SECONDS = 10  # between the machines of one node


@dataclass(frozen=True)
class IncomingTransfer:
    """A transfer in progress."""

    caller: str
    began_at: float
    study_uid: str | None  # None until it has been received


@dataclass(frozen=True)
class Traffic:
    """The activity of one receiver. Its field names are keys in the heartbeat."""

    open_studies: list[str]  # the UID of the study that each open association is sending
    incoming: list[IncomingTransfer]


_TRAFFIC = TypeAdapter(Traffic)


def has_standard_views(instances: Sequence[Instance]) -> bool:
    """Returns whether the four views of a screening exam are read, for the patient of the latest image.

    Any class of image that was read counts. A companion, which is not read, substitutes for no view.
    """
    read = [
        instance
        for instance in instances
        if instance.status == Status.READ and instance.reconciliation_status != ReconciliationStatus.REJECTED
    ]
    if not read:
        return False
    latest = max(read, key=lambda instance: instance.arrival_sequence)
    patient = latest.patient_id, latest.issuer
    return {instance.view for instance in read if (instance.patient_id, instance.issuer) == patient} >= STANDARD_VIEWS


def get_completion_reason(
    study: Study, traffic: Sequence[Traffic], quiet_since: float, now: float, settings: ReceiverSettings
) -> CompletionRule | None:
    """Returns the rule by which a study, all of whose objects are read, is complete. None if it is not."""
    incoming = [transfer for receiver in traffic for transfer in receiver.incoming]
    if study.is_complete:
        return CompletionRule.REQUEST
    if any(transfer.study_uid == study.uid for transfer in incoming):
        return None
    is_open = any(study.uid in receiver.open_studies for receiver in traffic)
    is_settled = now - quiet_since >= _get_debounce_seconds(study.instances, settings)
    has_failed_transfer = any(instance.stage == FailureStage.TRANSFER for instance in study.instances)
    if is_settled and not (is_open or has_failed_transfer) and has_standard_views(study.instances):
        return CompletionRule.STANDARD_VIEWS
    # A transfer whose study is not yet known suspends the quiet period of all its caller's studies.
    callers = {instance.calling_ae_title for instance in study.instances}
    unassigned_start_times = [
        transfer.began_at for transfer in incoming if transfer.study_uid is None and transfer.caller in callers
    ]
    idle_seconds = min([now, *unassigned_start_times]) - quiet_since
    return CompletionRule.QUIET_PERIOD if idle_seconds >= settings.quiet_seconds else None


def _get_debounce_seconds(instances: Sequence[Instance], settings: ReceiverSettings) -> float:
    """Returns the settle time, which is longer for a modality that opens one association per object."""
    latest = max(instances, key=lambda instance: instance.arrival_sequence)
    is_only_object = [instance.association for instance in instances].count(latest.association) == 1
    return settings.separate_settle_seconds if is_only_object else settings.settle_seconds


class CompletionMonitor:
    """Enqueues reports. Every receiver runs one, and reads the other receivers' Traffic from their heartbeats."""

    def __init__(self, settings: Settings, database: Database, receiver_id: str) -> None:
        self._settings = settings
        self._database = database
        self._receiver_id = receiver_id
        self._listening_since = time.monotonic()

    def reset_quiet_period(self) -> None:
        """Restarts the quiet period. Call it while the node cannot accept images."""
        self._listening_since = time.monotonic()

    def request_due_reports(self, local_traffic: Traffic) -> bool:
        """Enqueues a report for each complete study, and returns whether there was one."""
        now = time.time()
        settings = self._settings.receiver
        min_delay_seconds = min(settings.settle_seconds, settings.separate_settle_seconds, settings.quiet_seconds)
        is_in_future = Study.last_received_at > now + _CLOCK_SLACK_SECONDS
        may_be_due = or_(Study.last_received_at <= now - min_delay_seconds, Study.is_complete, is_in_future)
        is_read = ~Study.instances.any(Instance.status.is_(None))
        waiting = select(Study).where(Study.state == StudyState.COLLECTING, may_be_due, is_read)
        with self._database.read() as session:
            studies = session.scalars(waiting.options(selectinload(Study.instances))).all()
            processes = list_live_processes(session, self._settings.database) if studies else []
        receivers = [
            process for process in processes if NodeRole.RECEIVER in process.roles and process.id != self._receiver_id
        ]
        traffic = [
            local_traffic,
            *(
                _TRAFFIC.validate_python(process.detail["traffic"])
                for process in receivers
                if "traffic" in process.detail
            ),
        ]
        listening_since = now - (time.monotonic() - self._listening_since)
        has_requested = False
        for study in studies:
            if study.last_received_at > now + _CLOCK_SLACK_SECONDS:  # the clock was set back
                with self._database.write() as session:
                    session.execute(update(Study).filter_by(id=study.id).values(last_received_at=now))
            elif reason := get_completion_reason(
                study, traffic, max(study.last_received_at, listening_since), now, settings
            ):
                self._request(study, reason)
                has_requested = True
        return has_requested

    def _request(self, seen: Study, reason: str) -> None:
        with self._database.write() as session:
            study = session.get_one(Study, seen.id)
            if (study.state, study.version) == (StudyState.COLLECTING, seen.version):
                apply_event(study, StudyEvent.COMPLETED)
                jobs.request(session, Job(Task.REPORT, study.id, priority=study.priority))
                audit.record(session, Event.STUDY_COMPLETE, study=study.uid, reason=reason, objects=len(seen.instances))
