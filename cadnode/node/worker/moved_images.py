"""Finds the images that came again in a later study for another patient, under the same SOP Instance UID."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session, aliased

from cadnode.findings.readings import ReconciliationStatus
from cadnode.store.tables.studies import Instance, Study

_LaterCopy = aliased(Instance)


def find_moved_instance_ids(session: Session, study_id: int) -> set[int]:
    """Returns the images that leave the report of study `study_id`. A silent caller or other pixels move none."""
    is_same_image = or_(
        _LaterCopy.pixel_digest == Instance.pixel_digest,
        _LaterCopy.pixel_digest.is_(None) & Instance.pixel_digest.is_(None),
    )
    moved = select(Instance.id).where(
        Instance.study_id == study_id,
        _is_later_copy(),
        _LaterCopy.reconciliation_status == ReconciliationStatus.CURRENT,
        is_same_image,
    )
    return set(session.scalars(moved.where(~_LaterCopy.is_silent)))


def has_reported_moved_image(session: Session, study_id: int) -> bool:
    """Returns whether the latest report of study `study_id` covers an image that a later study has too."""
    is_reported = Instance.score.is_not(None)
    moved = select(Instance.id).where(
        Instance.study_id == study_id,
        is_reported,
        _is_later_copy(),
        _LaterCopy.reconciliation_status == ReconciliationStatus.CURRENT,
    )
    return session.scalar(moved.limit(1)) is not None


def list_former_studies(session: Session, study_id: int) -> Sequence[Study]:
    """Returns the earlier studies that have an image of study `study_id` under another patient."""
    former_ids = select(Instance.study_id).where(_LaterCopy.study_id == study_id, _is_later_copy())
    return session.scalars(select(Study).where(Study.id.in_(former_ids))).all()


def _is_later_copy() -> ColumnElement[bool]:
    return and_(
        _LaterCopy.sop_instance_uid == Instance.sop_instance_uid,
        _LaterCopy.id > Instance.id,
        _LaterCopy.study_id > Instance.study_id,
        (_LaterCopy.patient_id != Instance.patient_id) | (_LaterCopy.issuer != Instance.issuer),
    )
