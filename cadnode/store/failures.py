"""Counts and selects the instances, studies, reports and deliveries that have a failure."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Report, Study

_MAX_ID = 2**31 - 1

FailureRow = Instance | Study | Report | Delivery
TABLES_BY_KEY_PREFIX: dict[str, type[FailureRow]] = {
    "image": Instance,
    "study": Study,
    "report": Report,
    "delivery": Delivery,
}


class FailureNotFoundError(CadnodeError):
    """A failure key matches no row, or a row whose failure was resolved."""


def count_by_stage(session: Session) -> Counter[str]:
    """Counts the undismissed failures of each stage."""
    counts = Counter[str]()
    for table in TABLES_BY_KEY_PREFIX.values():
        rows = select_failed_rows(table, list(FailureStage), is_dismissed=False).subquery()
        for stage, count in session.execute(select(rows.c.stage, func.count()).group_by(rows.c.stage)):
            counts[stage] += count
    return counts


def select_failed_rows(table: type[FailureRow], stages: Collection[str], is_dismissed: bool) -> Select[Any]:
    """Selects the rows that failed at `stages`. Of deliveries with equal study, destination and error, the last."""
    condition = table.stage.in_(stages) & (table.is_dismissed == is_dismissed)
    if table is not Delivery:
        return select(table).where(condition)
    last_ids = select(func.max(Delivery.id)).join(Report).where(condition)
    last_ids = last_ids.group_by(Report.study_id, Delivery.destination, Delivery.error_message)
    return select(Delivery).where(Delivery.id.in_(last_ids.correlate(None)))


def get_failure_rows(session: Session, key: str) -> Sequence[FailureRow]:
    """Returns the rows of the failure `key`. Raises FailureNotFoundError if there are none."""
    prefix, _, number = key.partition("-")
    is_id = number.isdecimal() and len(number) <= len(str(_MAX_ID)) and int(number) <= _MAX_ID
    row: Any = (
        session.get(TABLES_BY_KEY_PREFIX[prefix], int(number)) if prefix in TABLES_BY_KEY_PREFIX and is_id else None
    )
    if row is None or row.stage is None:
        raise FailureNotFoundError("There is no such failure. It may have been resolved meanwhile.")
    if not isinstance(row, Delivery):
        return [row]
    duplicates = select(Delivery).filter_by(destination=row.destination, error_message=row.error_message).join(Report)
    return session.scalars(duplicates.where(Report.study_id == row.report.study_id)).all()


def get_row_study(row: FailureRow) -> Study | None:
    """Returns the study of `row`, or None for an instance without one."""
    if isinstance(row, Study):
        return row
    return row.report.study if isinstance(row, Delivery) else row.study
