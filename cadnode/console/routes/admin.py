"""The administrator's page of the node's state, and the API behind it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from cadnode.admin.health import Health, get_health
from cadnode.console import drift
from cadnode.console.auth import Admin, ConsoleContext, RowId, get_study_or_404
from cadnode.console.rendering import render_page
from cadnode.store import admin_actions
from cadnode.store.retrievals import Progress, list_retrieval_progress
from cadnode.store.text_normalization import sanitize_text

router = APIRouter()

Count = dict[str, int]


@router.get("/api/status", summary="Processes, queue, turnaround, destinations, disk and failures")
def get_status(context: ConsoleContext, principal: Admin) -> Health:
    """Returns the node's state. Its failures name patients, so listing them is audited."""
    with context.database.read() as session:
        health = get_health(session, context.settings)
    listed = [*health.failures, *health.dismissed, *health.left_out]
    if listed:
        study_ids = sorted({failure.study_id for failure in listed if failure.study_id})
        principal.record_listing(context.database, "failures", study_ids)
    return health


@router.get("/api/drift", summary="Marks and scores by station and week")
def get_drift(context: ConsoleContext, principal: Admin) -> list[drift.Station]:
    """Returns each station's metrics, from the latest report of each study."""
    with context.database.read() as session:
        return drift.list_stations(session)


@router.get("/api/retrievals", summary="The progress of retrievals")
def get_retrievals(context: ConsoleContext, principal: Admin) -> list[Progress]:
    """Returns every retrieval, oldest first."""
    with context.database.read() as session:
        return list_retrieval_progress(session)


@router.get("/system", include_in_schema=False)
def render_system_page(request: Request, context: ConsoleContext, principal: Admin) -> Response:
    """Shows the node's state."""
    return render_page(
        request,
        "system",
        health=get_status(context, principal),
        retrievals=get_retrievals(context, principal),
        stations=get_drift(context, principal),
        week_count=drift.WEEK_COUNT,
    )


@router.post("/api/retry", summary="Retry all failures")
def retry_all(context: ConsoleContext, principal: Admin) -> Count:
    """Returns the number of studies concerned."""
    with context.database.write() as session:
        return {"count": admin_actions.retry(session, context.settings, principal.name)}


@router.post("/api/studies/{study_id}/retry", summary="Retry a study's failures")
def retry_study(context: ConsoleContext, principal: Admin, study_id: RowId) -> Count:
    """Returns 1, or 0 if there was nothing to retry."""
    with context.database.write() as session:
        return {
            "count": admin_actions.retry(session, context.settings, principal.name, get_study_or_404(session, study_id))
        }


@router.post("/api/studies/{study_id}/resend", summary="Send a study's results again")
def resend_study(
    context: ConsoleContext,
    principal: Admin,
    study_id: RowId,
    destination: Annotated[
        str | None, Query(description="Only to this destination. Required for a silent study.")
    ] = None,
) -> Count:
    """Sends the latest revision again."""
    name = sanitize_text(destination) if destination else None
    with context.database.write() as session:
        study = get_study_or_404(session, study_id)
        return {"count": admin_actions.resend(session, context.settings, principal.name, study, name)}


@router.post("/api/studies/{study_id}/reprocess", summary="Read a study again")
def reprocess_study(context: ConsoleContext, principal: Admin, study_id: RowId) -> Count:
    """Returns the number of objects that will be read."""
    with context.database.write() as session:
        study = get_study_or_404(session, study_id)
        return {"count": admin_actions.reprocess(session, context.settings, principal.name, study)}


@router.post("/api/failures/{key}/dismiss", summary="Dismiss a failure", status_code=204)
def dismiss_failure(context: ConsoleContext, principal: Admin, key: str) -> None:
    """Dismisses the failure that has this key in /api/status."""
    with context.database.write() as session:
        admin_actions.dismiss(session, principal.name, key)


@router.post("/api/failures/{key}/restore", summary="Undo a dismissal", status_code=204)
def restore_failure(context: ConsoleContext, principal: Admin, key: str) -> None:
    """Puts a dismissed failure back on the list."""
    with context.database.write() as session:
        admin_actions.restore(session, principal.name, key)
