"""Queries the audit log, for the console, the API and the CLI."""

import heapq
import json
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator
from sqlalchemy import ColumnElement, Select, func, or_, select, true, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session

from cadnode.admin.audit.period import parse_time_span, parse_time_zone
from cadnode.store.audit import COLUMNS, Event, Outcome, get_checkpoint
from cadnode.store.database import Database
from cadnode.store.search import FormModel, Text, build_accession_filter, build_patient_alias_filter, has_patient_id
from cadnode.store.tables.audit import AuditEvent, Unindexed
from cadnode.store.tables.identities import Identity
from cadnode.store.tables.studies import Study

BATCH_SIZE = 500
_MAX_PREFILTERED_STUDIES = 30
_ROWS = select(*(getattr(AuditEvent, name) for name in COLUMNS))

Row = dict[str, Any]


class AuditQuery(FormModel):
    """The filters of the audit log."""

    patient: Text = Field(None, description="A Patient ID, or words of a name. It may match several patients.")
    patient_id: Text = Field(None, description="Exactly one Patient ID, in place of `patient`.")
    accession: Text = None
    study: Text = Field(None, description="A Study Instance UID.")
    ae_title: Text = None
    user: Text = None
    event: Event | None = None
    outcome: Outcome | None = None
    zone: str = Field("UTC", description="Of since and until, unless they name an offset.")
    since: str | None = None
    until: str | None = Field(None, description="Its day, minute or second is included whole.")

    @field_validator("zone")
    @classmethod
    def _validate_zone(cls, name: str) -> str:
        return parse_time_zone(name).key

    @field_validator("since", "until")
    @classmethod
    def _normalize_bound(cls, text: str, info: ValidationInfo) -> str:
        first, last = parse_time_span(text, parse_time_zone(info.data.get("zone", "UTC")))
        return first if info.field_name == "since" else last

    @property
    def is_about_patient(self) -> bool:
        """Whether the filters name a patient or an exam."""
        return bool(self.patient or self.patient_id or self.accession)

    @property
    def is_backwards(self) -> bool:
        """Whether the period ends before it begins."""
        return bool(self.since and self.until and self.since > self.until)

    @property
    def audited(self) -> dict[str, Any]:
        """The filters as the log records them, without what identifies a patient."""
        filters = self.model_dump(include=set(AuditQuery.model_fields) - {"zone"}, exclude_none=True)
        return filters | {name: "(given)" for name in ("patient", "patient_id", "accession") if name in filters}

    def build_identity_filters(self) -> list[ColumnElement[bool]]:
        """Returns the conditions on `Identity`. They find a study by every identity that it has had."""
        conditions = []
        if self.patient_id:
            conditions.append(has_patient_id(self.patient_id))
        elif self.patient:
            conditions.append(build_patient_alias_filter(self.patient))
        if self.accession:
            conditions.append(build_accession_filter(self.accession))
        if self.study:
            conditions.append(Identity.study_id.in_(select(Study.id).filter_by(uid=self.study)))
        return conditions


class _TargetStudy(NamedTuple):
    study_date: str | None
    first_event_id: int

    def was_exported(self, event_id: int, detail: dict[str, Any]) -> bool:
        """An export of the tables holds the studies that had arrived, within its range of Study Dates."""
        if event_id < self.first_event_id:
            return False
        if not self.study_date:
            return not detail.keys() & {"since", "until"}
        return detail.get("since", self.study_date) <= self.study_date <= detail.get("until", self.study_date)


class Search:
    """The events that match `query`, read in batches so that a slow reader holds no transaction.

    With `listings`, a study's events include the lists and the exported tables that held it.
    """

    def __init__(self, database: Database, query: AuditQuery, listings: bool) -> None:
        self.database = database
        self.query = query
        with database.read() as session:
            self._last_id = get_checkpoint(session).id
            self._users = _list_case_variants(session, AuditEvent.user_name, query.user)
            self._ae_titles = _list_case_variants(session, AuditEvent.ae_title, query.ae_title)
            self._target_studies = _load_target_studies(session, query) if listings else {}

    def iterate_newest_first(self, before: int | None = None) -> Iterator[Row]:
        """Yields the events by time, from the one before the event with the id `before`."""
        streams = [self._iterate_by_time_descending(self._select_direct_events(by_index=True), before)]
        streams += [
            filter(self.get_listed_study_ids, self._iterate_by_time_descending(rows, before))
            for rows in self._select_listing_events()
        ]
        return iter(heapq.merge(*streams, key=itemgetter("time", "id"), reverse=True))

    def iterate_oldest_first(self) -> Iterator[Row]:
        """Yields the events in the order of the hash chain."""
        streams = [self._iterate_by_id(self._select_direct_events(by_index=False))]
        streams += [
            filter(self.get_listed_study_ids, self._iterate_by_id(rows)) for rows in self._select_listing_events()
        ]
        return iter(heapq.merge(*streams, key=itemgetter("id")))

    def get_listed_study_ids(self, row: Row) -> set[int]:
        """Returns the ids of the target studies that the event `row` listed, or exported in a table."""
        if not self._target_studies:
            return set()
        detail = row["detail"]
        if row["event"] == Event.EXPORTED and detail.get("what") == "results":
            return {
                study_id for study_id, study in self._target_studies.items() if study.was_exported(row["id"], detail)
            }
        return self._target_studies.keys() & detail.get("listed", ())

    def _select_direct_events(self, by_index: bool) -> Select[Any]:
        query = self.query
        if query.is_about_patient:
            uids = select(Study.uid).join(Identity).where(*query.build_identity_filters())
            return self._select_filtered(query.event, by_index=False).where(AuditEvent.study_instance_uid.in_(uids))
        if query.study:
            return self._select_filtered(query.event, by_index=False).where(
                AuditEvent.study_instance_uid == query.study
            )
        return self._select_filtered(query.event, by_index)

    def _select_listing_events(self) -> list[Select[Any]]:
        """Selects the events that may have listed one of the studies. `get_listed_study_ids` is the exact test."""
        if not self._target_studies:
            return []
        use_prefilter = len(self._target_studies) <= _MAX_PREFILTERED_STUDIES
        may_list = {
            Event.SEARCHED: or_(*map(_build_listed_id_filter, self._target_studies)) if use_prefilter else true(),
            Event.EXPORTED: AuditEvent.detail.contains('"results"'),
        }
        first_event_id = min(study.first_event_id for study in self._target_studies.values())
        return [
            self._select_filtered(event, by_index=True).where(Unindexed(AuditEvent.id) > first_event_id, condition)
            for event, condition in may_list.items()
            if self.query.event in (None, event)
        ]

    def _select_filtered(self, event: Event | None, by_index: bool) -> Select[Any]:
        """Applies all filters but those on studies. With `by_index`, the narrowest one's index gives the order."""
        narrowest_first = (
            (AuditEvent.user_name, self._users),
            (AuditEvent.ae_title, self._ae_titles),
            (AuditEvent.event, [event] if event else []),
            (AuditEvent.outcome, [self.query.outcome] if self.query.outcome else []),
        )
        filters = [(column, values) for column, values in narrowest_first if values]
        rows = _ROWS
        for rank, (column, values) in enumerate(filters):
            operand = column if by_index and rank == 0 else Unindexed(column)
            rows = rows.where(operand.in_(values))
        if self.query.since:
            rows = rows.where(AuditEvent.time >= self.query.since)
        if self.query.until:
            rows = rows.where(AuditEvent.time <= self.query.until)
        return rows

    def _iterate_by_time_descending(self, rows: Select[Any], before: int | None) -> Iterator[Row]:
        rows = rows.order_by(AuditEvent.time.desc(), AuditEvent.id.desc())
        while True:
            batch = self._fetch(rows.where(*self._build_cursor_filters(before)))
            yield from batch
            if len(batch) < BATCH_SIZE:
                return
            before = batch[-1]["id"]

    def _build_cursor_filters(self, event_id: int | None) -> list[ColumnElement[bool]]:
        if event_id is None:
            return []
        with self.database.read() as session:
            time = session.scalar(select(AuditEvent.time).filter_by(id=event_id)) or ""
        return [AuditEvent.time <= time, tuple_(AuditEvent.time, AuditEvent.id) < (time, event_id)]

    def _iterate_by_id(self, rows: Select[Any]) -> Iterator[Row]:
        rows = rows.where(AuditEvent.id <= self._last_id).order_by(AuditEvent.id)
        after = 0
        while True:
            batch = self._fetch(rows.where(AuditEvent.id > after))
            yield from batch
            if len(batch) < BATCH_SIZE:
                return
            after = batch[-1]["id"]

    def _fetch(self, rows: Select[Any]) -> list[Row]:
        with self.database.read() as session:
            result = session.connection().execute(rows.limit(BATCH_SIZE)).all()
        events = [dict(zip(COLUMNS, values, strict=True)) for values in result]
        for event in events:
            event["detail"] = json.loads(event["detail"])
        return events


def _build_listed_id_filter(study_id: int) -> ColumnElement[bool]:
    """Selects the events whose JSON has `study_id` as a list item. The first condition is a fast prefilter."""
    as_item = [AuditEvent.detail.contains(f"{before}{study_id}{after}") for before in "[ " for after in ",]"]
    return AuditEvent.detail.contains(str(study_id)) & or_(*as_item)


def _load_target_studies(session: Session, query: AuditQuery) -> dict[int, _TargetStudy]:
    first_event_id = select(func.min(Unindexed(AuditEvent.id))).where(AuditEvent.study_instance_uid == Study.uid)
    studies = select(Study.id, Study.study_date, first_event_id.scalar_subquery()).join(Identity)
    rows = session.execute(studies.where(*query.build_identity_filters()))
    return {study_id: _TargetStudy(day, first or 0) for study_id, day, first in rows}


def _list_case_variants(
    session: Session, column: InstrumentedAttribute[str | None], search_term: str | None
) -> list[str]:
    """Returns the values of `column` that equal `search_term`, ignoring case."""
    if not search_term:
        return []
    # A loose index scan, which DISTINCT does not use.
    values = select(func.min(column).label("value")).cte(recursive=True)
    following = select(func.min(column)).where(column > values.c.value).scalar_subquery()
    values = values.union_all(select(following).where(values.c.value.is_not(None)))
    stored = session.scalars(select(values.c.value))
    return [value for value in stored if value and value.casefold() == search_term.casefold()] or [search_term]
