"""`cadnode status`: shows the node's health."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import ConfigOption, escape_control_characters, open_node_database

if TYPE_CHECKING:
    from cadnode.admin.failures import Failure
    from cadnode.admin.health import Health, Summary
    from cadnode.store.retrievals import Progress

_MAX_EXCLUDED_LINES = 10


def show_status(
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    probe: Annotated[bool, typer.Option("--probe", help="Print the state alone, and fail unless it is ready.")] = False,
) -> None:
    """Show processes, queue, turnaround, destinations, retrievals, disk and failures."""
    from pydantic import TypeAdapter

    from cadnode.admin.health import Health, get_health, get_health_summary
    from cadnode.store.retrievals import Progress, list_retrieval_progress

    with open_node_database(config) as (settings, database), database.read() as session:
        if probe:
            counts = get_health_summary(session, settings)
            print(_format_state(counts))
            raise typer.Exit(1 if counts.readiness_errors else 0)
        node_health = get_health(session, settings)
        retrievals = [retrieval for retrieval in list_retrieval_progress(session) if retrieval.is_active]
    if as_json:
        fields = {
            **TypeAdapter(Health).dump_python(node_health, by_alias=True),
            "obstacles": node_health.readiness_errors,
            "retrievals": TypeAdapter(list[Progress]).dump_python(retrievals, by_alias=True),
        }
        print(json.dumps(fields, indent=1))
        return
    for subject, text in _format_lines(node_health, retrievals):
        print(escape_control_characters(f"{subject:12} {text}"))


def _format_state(node_health: "Summary") -> str:
    return " ".join(node_health.readiness_errors) or "Ready."


def _format_lines(node_health: "Health", retrievals: "list[Progress]") -> Iterator[tuple[str, str]]:
    yield "State", _format_state(node_health)
    for role, descriptions in node_health.processes.items():
        for description in descriptions:
            yield role.title(), description
    yield "Queue", ", ".join(f"{count} to {task}" for task, count in node_health.queue.items())
    if node_health.oldest_unreported_seconds:
        yield "Waiting", f"A study has waited {node_health.oldest_unreported_seconds:.0f} s for its report"
    delays = "".join(f", {name} {seconds:.1f} s" for name, seconds in node_health.turnaround_seconds.items())
    yield "Turnaround", f"{node_health.reports_in_a_day} reported in 24 hours{delays}"
    yield "Disk", f"{node_health.free_gb:.1f} GB free"
    for destination in node_health.destinations:
        counts = f"{destination.pending_count} objects pending, {destination.abandoned_count} of them abandoned"
        yield "Destination", f"{destination.name}: {counts}. {destination.error_message or ''}"
    for retrieval in retrievals:
        exams = f"{retrieval.finished_count} of {retrieval.found} exams"
        wait_reason = retrieval.error_message or retrieval.waits_for or ""
        yield "Retrieval", f"{retrieval.number} from {retrieval.source}: {retrieval.stage}, {exams}. {wait_reason}"

    yield "Failures", str(node_health.failure_count)
    yield from _format_failures(node_health.failures)
    too_old = node_health.left_out_counts["too_old"]
    skipped = node_health.left_out_counts["skipped"]
    yield "Left out", f"{too_old} studies as too old, {skipped} with images of a kind that is not read"
    yield from _format_failures(node_health.left_out[:_MAX_EXCLUDED_LINES])


def _format_failures(failures: "list[Failure]") -> Iterator[tuple[str, str]]:
    """Yields a line for each failure, grouped by stage, and after each stage its meaning and advice."""
    for stage in dict.fromkeys(failure.stage for failure in failures):
        stage_failures = [failure for failure in failures if failure.stage == stage]
        for failure in stage_failures:
            yield "", _describe_failure(failure)
        yield "", f"{stage_failures[0].meaning} {stage_failures[0].advice}"


def _describe_failure(failure: "Failure") -> str:
    study = failure.study_instance_uid or "No study"
    step = f"{failure.stage} to {failure.destination}" if failure.destination else str(failure.stage)
    if failure.is_retrying:
        step += ", trying again"
    origin = f"from {failure.station_name}" if failure.station_name else None
    details = ", ".join(filter(None, (failure.view, origin, f"key {failure.key}")))
    return f"{study} ({step}): {failure.reason} [{details}]"
