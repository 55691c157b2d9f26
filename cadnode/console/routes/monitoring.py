"""Health probes and Prometheus metrics. These paths need no authentication, and expose only counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cadnode.admin.health import Summary, get_health_summary
from cadnode.console.auth import ConsoleContext
from cadnode.store.retrievals import Progress, list_retrieval_progress

router = APIRouter(default_response_class=PlainTextResponse)
_EXAM_COUNTS = ("found", "fetched", "partial", "failed", "read", "not_read")


@router.get("/healthz", summary="Whether the console's process answers")
async def is_alive() -> str:
    """Answers without touching the database."""
    return "ok\n"


@router.get("/readyz", summary="Whether a study that was sent now would be read and delivered")
def is_ready(context: ConsoleContext) -> Response:
    """Answers 503 with the readiness_errors, if there are any."""
    with context.database.read() as session:
        readiness_errors = get_health_summary(session, context.settings).readiness_errors
    if readiness_errors:
        return PlainTextResponse("\n".join(readiness_errors) + "\n", 503)
    return PlainTextResponse("ok\n")


@router.get("/metrics", summary="For Prometheus", name="metrics")
def get_metrics(context: ConsoleContext) -> Response:
    """Returns the node's state as gauges."""
    with context.database.read() as session:
        gauges = _Gauges(get_health_summary(session, context.settings), list_retrieval_progress(session))
    return Response(generate_latest(gauges), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Gauges(Collector):
    node: Summary
    retrievals: list[Progress]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _generate_node_gauges(self.node)
        yield from _generate_destination_gauges(self.node)
        yield from _generate_retrieval_gauges(self.retrievals)


def _generate_node_gauges(node: Summary) -> Iterator[GaugeMetricFamily]:
    processes = {role: len(descriptions) for role, descriptions in node.processes.items()}
    yield _build_gauge("ready", "1 if a study that was sent now would be read and delivered", not node.readiness_errors)
    yield _build_gauge("failures", "Images, studies and deliveries that have failed", node.failure_count)
    yield _build_labelled_gauge("stage_failures", "Failures by stage", "stage", node.failure_counts)
    yield _build_labelled_gauge(
        "left_out", "Studies with images that are not read by design", "stage", node.left_out_counts
    )
    yield _build_gauge("oldest_unreported_seconds", "The longest wait for a report", node.oldest_unreported_seconds)
    yield _build_gauge("reports_last_day", "Revisions made in 24 hours", node.reports_in_a_day)
    yield _build_gauge("disk_free_bytes", "In data_dir", node.free_gb * 1e9)
    yield _build_labelled_gauge("processes", "With a recent heartbeat", "role", processes)
    yield _build_labelled_gauge("queue_jobs", "Waiting or running", "task", node.queue)
    yield _build_labelled_gauge(
        "turnaround_seconds", "From last image to report, in 24 hours", "statistic", node.turnaround_seconds
    )


def _generate_destination_gauges(node: Summary) -> Iterator[GaugeMetricFamily]:
    for name, help_text, attribute in (
        ("owed_objects", "Not yet delivered", "pending_count"),
        ("given_up_objects", "Abandoned after repeated refusals", "abandoned_count"),
        ("oldest_owed_seconds", "Age of the oldest pending object", "oldest_pending_seconds"),
        ("destination_failing", "1 if a failed delivery makes the node not ready", "is_failing"),
    ):
        values = {destination.name: getattr(destination, attribute) for destination in node.destinations}
        yield _build_labelled_gauge(name, help_text, "destination", values)


def _generate_retrieval_gauges(retrievals: list[Progress]) -> Iterator[GaugeMetricFamily]:
    exams = {state: sum(getattr(retrieval, state) for retrieval in retrievals) for state in _EXAM_COUNTS}
    stalled = [retrieval for retrieval in retrievals if retrieval.error_message]
    yield _build_labelled_gauge("retrieval_exams", "Of all retrievals", "state", exams)
    yield _build_gauge("retrieval_problems", "Stalled retrievals", len(stalled))


def _build_gauge(name: str, help_text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cadnode_{name}", help_text, value)


def _build_labelled_gauge(name: str, help_text: str, label: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"cadnode_{name}", help_text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([str(key)], value)
    return gauge
