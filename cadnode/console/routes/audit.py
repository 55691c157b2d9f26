"""The auditor's pages and API."""

from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, model_validator

from cadnode.admin.audit.export import ExportFormat, build_export_row, generate_export
from cadnode.admin.audit.patients import (
    MAX_PATIENT_COUNT,
    Patient,
    list_exams,
    list_matching_patients,
    matches_single_exam,
)
from cadnode.admin.audit.period import parse_time_zone
from cadnode.admin.audit.query import AuditQuery, Search
from cadnode.admin.audit.records import AuditRecord, generate_records
from cadnode.console import timeline
from cadnode.console.access_summary import UserAccessSummary, summarize_access
from cadnode.console.auth import Auditor, ConsoleContext, Context, Principal, RowId, get_study_or_404
from cadnode.console.rendering import render_page
from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.studies import Study

router = APIRouter()
_MEDIA_TYPES = {ExportFormat.CSV: "text/csv", ExportFormat.JSONL: "application/jsonl"}
_MAX_TIMELINE_RECORD_COUNT = 5000


class ListQuery(AuditQuery):
    """A page of events."""

    limit: int = Field(100, ge=1, le=1000)
    before: int | None = Field(None, ge=1, lt=2**63, description="The id of the last event of the page before.")
    visits: bool = Field(False, description="Merge each viewing session into its first event.")


class ExportQuery(AuditQuery):
    """An export of events."""

    format: ExportFormat = ExportFormat.CSV
    visits: bool = Field(False, description="Merge each viewing session into its first event.")


class FormQuery(ListQuery):
    """The audit page's form, which has a field for each day and one for its time."""

    since_time: str | None = None
    until_time: str | None = None
    export: ExportFormat | None = None

    @model_validator(mode="before")
    @classmethod
    def _join_days_and_times(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A time without a day is on the other bound's day, or else today."""
        joined = dict(fields)
        for bound in ("since", "until"):
            if time := fields.get(f"{bound}_time"):
                today = datetime.now(parse_time_zone(fields.get("zone") or "UTC")).date().isoformat()
                day = fields.get(bound) or fields.get("since") or fields.get("until") or today
                joined[bound] = f"{day}T{time}"
        return joined


class EventView(BaseModel):
    """An event as it is stored, with its description and patients."""

    id: int
    time: str
    event: str
    outcome: str
    study_instance_uid: str | None
    sop_instance_uid: str | None
    ae_title: str | None
    user_name: str | None
    detail: dict[str, Any]
    local_time: str
    description: str
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    study_date: str | None
    other_patient_ids: str | None = Field(description="That the study has been filed under.")


@router.get("/api/audit", summary="A page of events, newest first")
def list_events(context: ConsoleContext, principal: Auditor, query: Annotated[ListQuery, Query()]) -> list[EventView]:
    """Returns the matching events. Those of a patient include the searches that listed the patient."""
    _validate_period(query)
    records = _list_record_page(context, query, query.visits)
    _record_query(context, principal, Event.SEARCHED, query)
    return [EventView(**build_export_row(record, parse_time_zone(query.zone))) for record in records]


@router.get("/api/audit/patients", summary="The patients that match a search")
def list_patients(context: ConsoleContext, principal: Auditor, query: Annotated[AuditQuery, Query()]) -> list[Patient]:
    """Returns up to 50 patients. Choose one with `patient_id`."""
    _record_query(context, principal, Event.SEARCHED, query)
    return _list_patients(context, query)


@router.get("/api/audit/export", summary="All matching events, oldest first", response_class=Response)
def export_events(context: ConsoleContext, principal: Auditor, query: Annotated[ExportQuery, Query()]) -> Response:
    """Streams the events as CSV or JSON Lines."""
    _validate_period(query)
    return _stream_export(context, principal, query, query.format, query.visits)


@router.get("/audit", include_in_schema=False)
def render_audit_page(
    request: Request, context: ConsoleContext, principal: Auditor, query: Annotated[FormQuery, Query()]
) -> Response:
    """Shows or exports the matching events. A search that matches several patients, or none, says so instead."""
    patients = _list_patients(context, query)
    is_unambiguous = _is_unambiguous(context, query, patients)
    if len(patients) == 1:  # filter by the ID instead of repeating the name search
        query = query.model_copy(update={"patient_id": patients[0].patient_id or None})
    if is_unambiguous and query.export and not query.is_backwards:  # an empty file would read as "nobody looked"
        is_csv = query.export is ExportFormat.CSV
        return _stream_export(context, principal, query, query.export, group_sessions=is_csv, for_spreadsheet=is_csv)

    records = []
    access_summaries = []
    if is_unambiguous:
        records = _list_record_page(context, query, group_sessions=True)
    if is_unambiguous and patients:
        access_summaries = _summarize_access(context, query)
    _record_query(context, principal, Event.SEARCHED, query)
    return render_page(
        request,
        "audit",
        query=query,
        records=records,
        patients=patients,
        is_unambiguous=is_unambiguous,
        has_more_patients=len(patients) == MAX_PATIENT_COUNT,
        access_summaries=access_summaries,
        events=list(Event),
        outcomes=list(Outcome),
    )


@router.get("/audit/studies/{study_id}", include_in_schema=False)
def render_timeline_page(request: Request, context: ConsoleContext, principal: Auditor, study_id: RowId) -> Response:
    """Shows all events of one study."""
    with context.database.write() as session:
        study = get_study_or_404(session, study_id)
        principal.record_event(session, Event.VIEWED, study, what="timeline")
        [exam] = list_exams(session, Study.id == study.id)
    search = Search(context.database, AuditQuery(study=study.uid), listings=True)
    latest = list(
        islice(generate_records(search, search.iterate_newest_first(), group_sessions=True), _MAX_TIMELINE_RECORD_COUNT)
    )
    oldest_first = latest[::-1]
    return render_page(
        request,
        "timeline",
        exam=exam,
        records=[record for record in oldest_first if record.row["event"] != Event.SEARCHED],
        summary=timeline.summarize_timeline(oldest_first),
        is_truncated=len(latest) == _MAX_TIMELINE_RECORD_COUNT,
    )


def _validate_period(query: AuditQuery) -> None:
    """Raise 422 if the period ends before it begins, since an empty result would imply that there was no access."""
    if query.is_backwards:
        raise HTTPException(422, "The period ends before it begins.")


def _list_patients(context: Context, query: AuditQuery) -> list[Patient]:
    if not query.is_about_patient:
        return []
    with context.database.read() as session:
        return list_matching_patients(session, query)


def _is_unambiguous(context: Context, query: AuditQuery, patients: list[Patient]) -> bool:
    """Return whether `query` identifies one patient or exam, or has no patient filter."""
    if not query.is_about_patient or len(patients) == 1:
        return True
    with context.database.read() as session:
        return matches_single_exam(session, query)


def _list_record_page(context: Context, query: ListQuery, group_sessions: bool) -> list[AuditRecord]:
    search = Search(context.database, query, listings=query.is_about_patient)
    return list(
        islice(generate_records(search, search.iterate_newest_first(query.before), group_sessions), query.limit)
    )


def _summarize_access(context: Context, query: AuditQuery) -> list[UserAccessSummary]:
    """Count all accesses in the period, ignoring the event, outcome and AE title filters."""
    unfiltered = query.model_copy(update={"event": None, "outcome": None, "ae_title": None})
    search = Search(context.database, unfiltered, listings=True)
    return summarize_access(generate_records(search, search.iterate_newest_first(), group_sessions=True))


def _stream_export(
    context: Context,
    principal: Principal,
    query: AuditQuery,
    export_format: ExportFormat,
    group_sessions: bool,
    for_spreadsheet: bool = False,
) -> Response:
    _record_query(context, principal, Event.EXPORTED, query)
    search = Search(context.database, query, listings=query.is_about_patient)
    chunks = generate_export(
        generate_records(search, search.iterate_oldest_first(), group_sessions),
        export_format,
        parse_time_zone(query.zone),
    )
    if for_spreadsheet:
        chunks = chain(["\N{BYTE ORDER MARK}"], chunks)  # without which Excel garbles accented names
    headers = {"Content-Disposition": f'attachment; filename="audit.{export_format}"'}
    return StreamingResponse(chunks, headers=headers, media_type=_MEDIA_TYPES[export_format])


def _record_query(context: Context, principal: Principal, event: Event, query: AuditQuery) -> None:
    with context.database.write() as session:
        principal.record_event(session, event, what="audit log", query=query.audited)
