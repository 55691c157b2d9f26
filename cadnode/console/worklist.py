"""The worklist: filters, sort orders, and navigation between studies."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field, computed_field
from sqlalchemy import ColumnElement, Select, case, exists, func, or_, select, tuple_
from sqlalchemy.orm import Session

from cadnode.findings.readings import ReconciliationStatus
from cadnode.findings.triage import TriageBand
from cadnode.store.search import FormModel, Text, build_accession_filter, build_patient_filter
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.identities import Identity
from cadnode.store.tables.studies import Instance, Study, StudyState

_MISSING_SCORE_SORT_VALUE = 2.0


class WorklistQuery(FormModel):
    """Which studies to list, and in which order."""

    patient: Text = Field(None, description="A Patient ID, or words of a name.")
    accession: Text = None
    study: Text = Field(None, description="A Study Instance UID.")
    since: date | None = Field(None, description="Of the Study Date.")
    until: date | None = None
    show: Literal["all", "marked", "unread", "silent"] = Field("all", description="unread: not fully analysed.")
    triage: Literal["low", "intermediate", "high"] | None = None
    order: Literal["time", "score"] = "time"
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=1_000_000)

    @property
    def filters(self) -> list[str]:
        """The names of the filters that narrow the list."""
        return sorted(self.model_dump(exclude_defaults=True, exclude={"order", "limit", "offset"}))

    def build_url(self, path: str, **changes: object) -> str:
        """Returns a path with this query, after some changes to it."""
        fields = self.model_copy(update=changes).model_dump(exclude_defaults=True)
        return f"{path}?{urlencode(fields)}" if fields else path

    def build_study_url(self, study_id: int) -> str:
        """Returns the address of a study's page, which keeps this list's filters and order."""
        return self.build_url(f"/studies/{study_id}", offset=0)


class Entry(BaseModel):
    """A row of the worklist."""

    model_config = ConfigDict(from_attributes=True)

    id: int
    study_instance_uid: str = Field(validation_alias="uid")
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    study_date: str | None
    last_received_at: float = Field(description="Seconds since the epoch.")
    state: str
    is_silent: bool = Field(description="Its results are sent nowhere.")
    is_retrieved: bool = Field(description="It came from an archive, and from no modality.")
    complete: bool = Field(validation_alias="is_fully_read", description="Every expected view was read and searched.")
    missing_views: list[str] | None = Field(description="Such as L CC. Null if no report has stated them.")
    max_image_score: float | None = Field(validation_alias="score", description="Of the images that were read.")
    triage: TriageBand | None
    triage_rank: int | None = Field(description="From 1 to 10, against the reference population.")
    marks: int | None = Field(description="Null in a study that was read: it is positive, and nothing is localized.")
    unread: int | None = Field(description="Images that the latest report did not read.")
    partly_searched: int | None = Field(description="Images read, but not in all tissue for every kind of lesion.")
    stage: str | None = Field(description="The failure stage of the study itself, as in /api/status.")

    @computed_field(description="Null unless the exam is complete.")  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The score of the whole exam."""
        return self.max_image_score if self.complete else None


@dataclass(frozen=True)
class Neighbours:
    """A study's position in a worklist, with the URLs of the adjacent studies."""

    previous_url: str | None
    next_url: str | None
    worklist_url: str  # the page and the row of the study
    position: int
    total: int


def list_entries(session: Session, query: WorklistQuery) -> list[Entry]:
    """Returns one page of the worklist."""
    order = [part.desc() for part in _build_sort_key(query)]
    # Sorting the ids alone is quicker than sorting whole rows.
    ids = select(Study.id).where(*_build_conditions(query)).order_by(*order).limit(query.limit).offset(query.offset)
    studies = select(Study).where(Study.id.in_(ids.correlate(None))).order_by(*order)
    return [Entry.model_validate(study) for study in session.scalars(studies)]


def count_entries(session: Session, query: WorklistQuery) -> int:
    """Returns the number of studies on all pages of the worklist."""
    return session.scalar(select(func.count(Study.id)).where(*_build_conditions(query))) or 0


def find_neighbours(session: Session, query: WorklistQuery, study: Study) -> Neighbours:
    """Finds the studies before and after one, in the list as it is now."""
    sort_key = _build_sort_key(query)
    study_sort_key = tuple(session.execute(select(*sort_key).where(Study.id == study.id)).one())
    listed = select(Study.id).where(*_build_conditions(query))
    above = listed.where(tuple_(*sort_key) > study_sort_key)
    below = listed.where(tuple_(*sort_key) < study_sort_key)

    previous_id = session.scalar(above.order_by(*sort_key).limit(1))
    next_id = session.scalar(below.order_by(*(part.desc() for part in sort_key)).limit(1))
    index = session.scalar(select(func.count()).select_from(above.subquery())) or 0
    page_start = index - index % query.limit
    return Neighbours(
        previous_url=query.build_study_url(previous_id) if previous_id else None,
        next_url=query.build_study_url(next_id) if next_id else None,
        worklist_url=query.build_url("/studies", offset=page_start) + f"#study-{study.id}",
        position=index + 1,
        total=count_entries(session, query),
    )


def select_conflicting_studies() -> Select[int | None]:
    """Selects the studies that hold an image of another patient, or two images under one UID."""
    return select(Instance.study_id).filter_by(stage=FailureStage.IDENTITY)


def _build_sort_key(query: WorklistQuery) -> list[Any]:
    """Return the columns to sort by, descending. Retrieved exams sort after live ones."""
    is_live = case((Study.is_retrieved, 0), else_=1)
    by_time = [Study.last_received_at, Study.id]
    if query.order == "time":
        return [is_live, *by_time]
    is_to_be_read = case((Study.state.in_([StudyState.TOO_OLD, StudyState.WITHDRAWN]), 0), else_=1)
    is_normal = Study.is_fully_read & (Study.marks == 0) & Study.triage.is_distinct_from(TriageBand.HIGH)
    return [
        is_live,
        is_to_be_read,
        case((is_normal, 0), else_=1),
        func.coalesce(Study.score, _MISSING_SCORE_SORT_VALUE),
        *by_time,
    ]


def _build_conditions(query: WorklistQuery) -> list[ColumnElement[bool]]:
    conditions = []
    if query.patient:
        conditions.append(_filter_by_current_patient(build_patient_filter(query.patient)))
    if query.accession:
        conditions.append(_filter_by_current_patient(build_accession_filter(query.accession)))
    if query.study:
        conditions.append(Study.uid == query.study)
    if query.since:
        conditions.append(Study.study_date >= query.since.isoformat())
    if query.until:
        conditions.append(Study.study_date <= query.until.isoformat())
    if query.triage:
        conditions.append(Study.triage == query.triage)
    if query.show == "marked":
        conditions.append(or_(Study.marks > 0, Study.marks.is_(None) & Study.score.is_not(None)))
    if query.show == "unread":
        conditions.append(_is_not_fully_analysed())
    if query.show == "silent":
        conditions.append(Study.is_silent.is_(True))
    return conditions


def _is_not_fully_analysed() -> ColumnElement[bool]:
    return or_(
        ~Study.is_fully_read,
        Study.state == StudyState.FAILED,
        Study.stage == FailureStage.TOO_OLD,
        Study.id.in_(select_conflicting_studies()),
    )


def _filter_by_current_patient(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """A study whose images name two patients is listed under both, but a corrected one not under its old ID."""
    has_patient_images = exists().where(
        Instance.study_id == Identity.study_id,
        Instance.patient_id == Identity.patient_id,
        Instance.reconciliation_status == ReconciliationStatus.OTHER_PATIENT,
    )
    is_patient_match = or_(Identity.patient_id == Study.patient_id, has_patient_images.correlate(Identity))
    return Study.id.in_(select(Identity.study_id).join(Study).where(condition, is_patient_match).correlate(None))
