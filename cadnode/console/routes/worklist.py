"""The worklist's page and API. Every listing is audited before it is answered."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cadnode.admin.audit.viewing_sessions import list_viewing_sessions
from cadnode.console import worklist
from cadnode.console.auth import ConsoleContext, StudyReader
from cadnode.console.rendering import render_page
from cadnode.console.worklist import Entry, WorklistQuery
from cadnode.store.tables.studies import Report

router = APIRouter()

Search = Annotated[WorklistQuery, Query()]


@dataclass(frozen=True)
class OpenedState:
    """Who has opened a study."""

    by_current_user: bool
    is_revised_since: bool  # the principal last saw an earlier report, or none
    other_user_names: list[str]


@router.get("/api/studies", summary="The worklist")
def list_studies(context: ConsoleContext, principal: StudyReader, query: Search) -> list[Entry]:
    """Returns one page of the studies that match the filters."""
    with context.database.read() as session:
        entries = worklist.list_entries(session, query)
    principal.record_listing(context.database, "worklist", [entry.id for entry in entries], by=query.filters or None)
    return entries


@router.get("/studies", include_in_schema=False)
def render_worklist_page(request: Request, context: ConsoleContext, principal: StudyReader, query: Search) -> Response:
    """Shows the worklist."""
    entries = list_studies(context, principal, query)
    with context.database.read() as session:
        total = worklist.count_entries(session, query)
        opened = _get_opened_states(session, entries, principal.name)
        conflicts = set(session.scalars(worklist.select_conflicting_studies()))
    return render_page(
        request, "worklist", entries=entries, total=total, opened=opened, conflicts=conflicts, query=query
    )


def _get_opened_states(session: Session, entries: list[Entry], user_name: str) -> dict[int, OpenedState]:
    viewing_sessions = list_viewing_sessions(session, [entry.study_instance_uid for entry in entries])
    reports = select(Report.study_id, func.max(Report.revision)).group_by(Report.study_id)
    revisions = dict(session.execute(reports.where(Report.study_id.in_([entry.id for entry in entries]))).all())
    opened = {}
    for entry in entries:
        study_viewings = [
            viewing for viewing in viewing_sessions if viewing.study_instance_uid == entry.study_instance_uid
        ]
        viewed_revisions = [viewing.revision for viewing in study_viewings if viewing.user_name == user_name]
        opened[entry.id] = OpenedState(
            by_current_user=bool(viewed_revisions),
            is_revised_since=bool(viewed_revisions) and max(viewed_revisions) < revisions.get(entry.id, 0),
            other_user_names=sorted({viewing.user_name for viewing in study_viewings} - {user_name}),
        )
    return opened
