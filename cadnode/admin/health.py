"""The state of the node's processes, queue, destinations and disk."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cadnode.admin.failures import Failure, list_dismissed_failures, list_open_failures
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.store import jobs
from cadnode.store.data_directory import DataDirectory
from cadnode.store.failures import count_by_stage
from cadnode.store.heartbeat import list_live_processes
from cadnode.store.tables.deliveries import Delivery, DeliveryErrorCode
from cadnode.store.tables.failures import LEFT_OUT, FailureStage
from cadnode.store.tables.processes import Process
from cadnode.store.tables.studies import IN_PROGRESS, Report, Study

_DAY_SECONDS = 86400
_REQUIRED_ROLES = (NodeRole.RECEIVER, NodeRole.WORKER, NodeRole.SENDER)
_ERROR_STAGES = [stage for stage in FailureStage if stage not in LEFT_OUT]


class DestinationState(StrEnum):
    """The delivery state of a destination."""

    UP_TO_DATE = "up_to_date"
    SENDING = "sending"
    TRYING_AGAIN = "trying_again"  # some object has failed, and is being retried
    FAILING = "failing"  # objects were abandoned


@dataclass(frozen=True)
class DestinationHealth:
    """The pending and failed deliveries of one destination."""

    name: str
    state: DestinationState
    pending_count: Annotated[int, Field(serialization_alias="owed")]
    abandoned_count: Annotated[int, Field(serialization_alias="failed")]  # of the pending ones
    oldest_pending_seconds: Annotated[float, Field(serialization_alias="oldest_owed_seconds")]
    last_delivered_at: float | None
    last_tried_at: float | None  # of the last attempt that failed, of an object that is still pending
    error_message: Annotated[str | None, Field(serialization_alias="problem")]  # of that attempt
    is_failing: bool  # a new study's results would probably fail too


@dataclass(frozen=True)
class Summary:
    """The node's health as counts. It contains no patient data."""

    processes: dict[str, list[str]]  # for each role, a description of each process
    queue: dict[str, int]
    oldest_unreported_seconds: float
    reports_in_a_day: int
    turnaround_seconds: dict[str, float]  # from a live study's last image to its report, over the last day
    destinations: list[DestinationHealth]
    free_gb: float
    is_disk_low: bool
    are_associations_taken: bool
    failure_count: int
    failure_counts: dict[str, int]  # by stage
    left_out_counts: dict[str, int]  # by stage, of the studies that are unread by design

    @property
    def readiness_errors(self) -> list[str]:
        """The reasons why a study that was sent now would not be read and delivered."""
        readiness_errors = [
            f"No {role} is running." for role, descriptions in self.processes.items() if not descriptions
        ]
        if self.is_disk_low:
            readiness_errors.append("The disk is nearly full, so images are refused.")
        if self.are_associations_taken:
            readiness_errors.append("Every association is in use (receiver.max_associations), so callers are rejected.")
        return readiness_errors + [
            f"Delivery to {destination.name} fails." for destination in self.destinations if destination.is_failing
        ]


@dataclass(frozen=True)
class Health(Summary):
    """The summary with the latest failures of each stage. It contains patient data."""

    failures: list[Failure]
    left_out: list[Failure]
    dismissed: list[Failure]


def get_health(session: Session, settings: Settings) -> Health:
    """Returns the node's health summary and its failures."""
    summary = get_health_summary(session, settings)
    return Health(
        **vars(summary),
        failures=list_open_failures(session, summary.failure_counts),
        left_out=list_open_failures(session, summary.left_out_counts),
        dismissed=list_dismissed_failures(session),
    )


def get_health_summary(session: Session, settings: Settings) -> Summary:
    """Returns the node's state, from its database and its disk."""
    now = time.time()
    free_gb = DataDirectory(settings.data_dir).get_free_gb()
    processes = list_live_processes(session, settings.database)
    receivers = [process for process in processes if NodeRole.RECEIVER in process.roles]
    oldest_unreported = session.scalar(select(func.min(Study.last_received_at)).where(Study.state.in_(IN_PROGRESS)))
    is_recent = Report.created_at > now - _DAY_SECONDS
    delays = select(Report.created_at - Study.last_received_at).join(Study).where(is_recent, ~Study.is_retrieved)
    counts = count_by_stage(session)
    return Summary(
        processes={role: _describe_processes(processes, role) for role in _REQUIRED_ROLES},
        queue=jobs.count_waiting(session),
        oldest_unreported_seconds=_get_elapsed_seconds(oldest_unreported),
        reports_in_a_day=session.execute(select(func.count()).where(is_recent)).scalar_one(),
        turnaround_seconds=_compute_turnaround(session.scalars(delays).all()),
        destinations=[_get_destination_health(session, destination.name) for destination in settings.destinations],
        free_gb=free_gb,
        is_disk_low=free_gb < settings.receiver.min_free_gb,
        are_associations_taken=bool(receivers) and all(process.detail.get("is_full") for process in receivers),
        failure_count=sum(counts[stage] for stage in _ERROR_STAGES),
        failure_counts={stage: counts[stage] for stage in _ERROR_STAGES},
        left_out_counts={stage: counts[stage] for stage in LEFT_OUT},
    )


def _get_elapsed_seconds(timestamp: float | None) -> float:
    return 0 if timestamp is None else abs(time.time() - timestamp)


def _describe_processes(processes: Sequence[Process], role: NodeRole) -> list[str]:
    role_processes = [process for process in processes if role in process.roles]
    if role is NodeRole.WORKER:
        return [
            f"{process.host}, model {process.detail['model'][:12]} on {process.detail['device']}"
            for process in role_processes
        ]
    return [process.host for process in role_processes]


def _compute_turnaround(delays: Sequence[float]) -> dict[str, float]:
    sorted_delays = sorted(seconds for seconds in delays if seconds >= 0)  # the others have been revised since
    if not sorted_delays:
        return {}
    return {"median": statistics.median(sorted_delays), "p95": sorted_delays[int(0.95 * len(sorted_delays))]}


def _get_destination_health(session: Session, name: str) -> DestinationHealth:
    error_code = func.coalesce(Delivery.error_code, DeliveryErrorCode.OUTAGE)
    is_outage = error_code == DeliveryErrorCode.OUTAGE
    is_ignored = Delivery.is_dismissed & (Delivery.is_abandoned | ~is_outage)
    is_pending = Delivery.is_pending & (Delivery.destination == name) & ~is_ignored
    totals = select(
        func.count(),
        func.count().filter(Delivery.is_abandoned),
        func.count().filter(~Delivery.is_abandoned & Delivery.error_message.is_not(None)),
        func.min(Report.created_at),
    )
    pending_count, abandoned_count, retrying, oldest = session.execute(
        totals.select_from(Delivery).join(Report).where(is_pending)
    ).one()
    failed = select(Delivery).where(is_pending, Delivery.error_message.is_not(None))
    last_failed = session.scalar(failed.order_by(Delivery.tried_at.desc().nulls_last()).limit(1))
    delivered = select(Delivery).filter_by(destination=name).where(Delivery.delivered_at.is_not(None))
    last_delivered = session.scalar(delivered.order_by(Delivery.delivered_at.desc()).limit(1))
    failing = failed.where(error_code != DeliveryErrorCode.STUDY_REFUSED)
    if last_delivered:  # once a later report is accepted, only an outage says something about the next one
        is_latest = Delivery.report_id >= last_delivered.report_id
        failing = failing.where(Delivery.tried_at >= last_delivered.delivered_at, is_outage | is_latest)
    if retrying:
        state = DestinationState.TRYING_AGAIN
    elif abandoned_count:
        state = DestinationState.FAILING
    else:
        state = DestinationState.SENDING if pending_count else DestinationState.UP_TO_DATE
    return DestinationHealth(
        name=name,
        state=state,
        pending_count=pending_count,
        abandoned_count=abandoned_count,
        oldest_pending_seconds=_get_elapsed_seconds(oldest),
        last_delivered_at=last_delivered.delivered_at if last_delivered else None,
        last_tried_at=last_failed.tried_at if last_failed else None,
        error_message=last_failed.error_message if last_failed else None,
        is_failing=session.scalar(failing.limit(1)) is not None,
    )
