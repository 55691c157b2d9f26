"""Lists failures with their patients and advice."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Annotated

from pydantic import Field
from sqlalchemy.orm import Session, selectinload

from cadnode.admin.advice import ADVICE
from cadnode.store.failures import TABLES_BY_KEY_PREFIX, FailureRow, get_row_study, select_failed_rows
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import IN_PROGRESS, Instance, Report, Study

_MAX_LISTED_COUNT = 100
# What `_build_failure` accesses, so that it runs no query per row.
_EAGER_LOADS = {
    Instance: selectinload(Instance.study),
    Study: selectinload(Study.instances),
    Report: selectinload(Report.study).selectinload(Study.instances),
    Delivery: selectinload(Delivery.report).selectinload(Report.study).selectinload(Study.instances),
}


class FailureState(StrEnum):
    """Whether a failure is being retried, needs an administrator, or was dismissed."""

    WAITING = "waiting"  # for an administrator
    TRYING_AGAIN = "trying_again"
    DISMISSED = "dismissed"


@dataclass(frozen=True)
class Failure:
    """A failure with its patient and advice. It contains patient data."""

    key: str  # for dismissing it
    stage: FailureStage
    state: FailureState
    title: str  # of its stage
    reason: str
    meaning: str
    advice: str
    can_retry: bool
    is_retrying: bool
    time: float
    station_name: Annotated[str | None, Field(serialization_alias="unit")]
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    view: str | None
    study_id: int | None
    study_instance_uid: str | None
    instance_id: int | None
    destination: str | None


def list_open_failures(session: Session, counts: Mapping[str, int]) -> list[Failure]:
    """Returns up to _MAX_LISTED_COUNT undismissed failures for each stage with a nonzero entry in `counts`."""
    failures = []
    for stage, count in counts.items():
        if count:
            failures += _list_latest_failures(session, [stage], is_dismissed=False)
    return sorted(failures, key=attrgetter("time"), reverse=True)


def list_dismissed_failures(session: Session) -> list[Failure]:
    """Returns the latest dismissed failures."""
    return _list_latest_failures(session, list(FailureStage), is_dismissed=True)


def _list_latest_failures(session: Session, stages: Collection[str], is_dismissed: bool) -> list[Failure]:
    failures = []
    for name, table in TABLES_BY_KEY_PREFIX.items():
        rows = select_failed_rows(table, stages, is_dismissed).order_by(table.id.desc()).limit(_MAX_LISTED_COUNT)
        rows = rows.options(_EAGER_LOADS[table])
        failures += [_build_failure(f"{name}-{row.id}", row) for row in session.scalars(rows)]
    return sorted(failures, key=attrgetter("time"), reverse=True)[:_MAX_LISTED_COUNT]


def _build_failure(key: str, row: FailureRow) -> Failure:
    stage = FailureStage(str(row.stage))
    study = get_row_study(row)
    image = row if isinstance(row, Instance) else None
    source = image or _find_source_instance(row)
    patient = source if isinstance(row, Instance | Report) else study
    state = _get_failure_state(row)
    return Failure(
        key=key,
        stage=stage,
        state=state,
        title=ADVICE[stage].title,
        reason=str(row.error_message),
        meaning=ADVICE[stage].meaning,
        advice=ADVICE[stage].action,
        can_retry=ADVICE[stage].can_retry,
        is_retrying=state is FailureState.TRYING_AGAIN,
        time=_get_failure_time(row),
        station_name=(source.station or source.calling_ae_title) if source else None,
        patient_id=patient.patient_id if patient else None,
        patient_name=patient.patient_name if patient else None,
        accession_number=patient.accession_number if patient else None,
        view=image.view if image else None,
        study_id=study.id if study else None,
        study_instance_uid=study.uid if study else None,
        instance_id=image.id if image else None,
        destination=row.destination if isinstance(row, Delivery) else None,
    )


def _find_source_instance(row: FailureRow) -> Instance | None:
    """Returns the study's first instance, or for a report the first with the report's Patient ID."""
    study = get_row_study(row)
    instances = study.instances if study else []
    if isinstance(row, Report):
        instances = [instance for instance in instances if instance.patient_id == row.patient_id]
    return next(iter(instances), None)


def _get_failure_state(row: FailureRow) -> FailureState:
    if row.is_dismissed:
        return FailureState.DISMISSED
    if isinstance(row, Instance):
        is_retrying = row.status is None
    elif isinstance(row, Study):
        is_retrying = row.state in IN_PROGRESS
    else:
        is_retrying = isinstance(row, Delivery) and not row.is_abandoned
    return FailureState.TRYING_AGAIN if is_retrying else FailureState.WAITING


def _get_failure_time(row: FailureRow) -> float:
    if isinstance(row, Instance):
        return row.received_at
    if isinstance(row, Delivery):
        return row.report.created_at
    return row.last_received_at if isinstance(row, Study) else row.study.last_received_at
