"""Deletes the pixels of studies that were delivered or retrieved. Headers, results and the audit log stay."""

import logging
import time
from contextlib import suppress

from sqlalchemy import ColumnElement, and_, exists, or_, select
from sqlalchemy.orm import aliased

from cadnode.errors import CorruptFileError, format_exception_location
from cadnode.intake.header import read_header_bytes
from cadnode.settings import Settings
from cadnode.store import audit
from cadnode.store.audit import Event
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.studies import Instance, Report, Study, StudyState

logger = logging.getLogger(__name__)

_BATCH_SIZE = 100
_DAY_SECONDS = 86400
_FINAL_STATES = (StudyState.REPORTED, StudyState.WITHDRAWN)


def delete_expired(database: Database, data_directory: DataDirectory, settings: Settings) -> bool:
    """Deletes one batch of images, and returns whether more may be left."""
    retrieved = _delete_batch(database, data_directory, _is_retrieved_and_reported())
    days = settings.retention_days
    expired = 0 if days is None else _delete_batch(database, data_directory, _is_expired(settings, days), days)
    return _BATCH_SIZE in (retrieved, expired)


def delete_retrieved(database: Database, data_directory: DataDirectory, study_id: int) -> None:
    """Deletes the images of a retrieved study as soon as it is reported, since its source still has them."""
    _delete_batch(database, data_directory, _is_retrieved_and_reported() & (Study.id == study_id))


def _delete_batch(
    database: Database, data_directory: DataDirectory, is_due: ColumnElement[bool], retention_days: float | None = None
) -> int:
    """Returns the size of the batch, less the images with an I/O error, which the next call tries again.

    An image stays while it is listed as failed, or has feedback.
    """
    is_not_listed = Instance.stage.is_(None) | Instance.is_dismissed
    has_pixels = Instance.deleted_at.is_(None) & Instance.refusal.is_(None)
    expired = select(Instance).outerjoin(Study).where(is_due, has_pixels, is_not_listed, ~_has_feedback())
    with database.read() as session:
        instances = session.scalars(expired.limit(_BATCH_SIZE)).all()
    io_errors = []
    for candidate in instances:
        try:
            with suppress(CorruptFileError):  # the file is gone already, or has no header to keep
                data_directory.write(
                    data_directory.get_header_path(candidate.sha256),
                    read_header_bytes(data_directory.get_object_path(candidate.sha256)),
                )
        except OSError as error:
            io_errors.append(f"instance {candidate.id}: {format_exception_location(error)}")
            continue
        with database.write() as session:
            instance = session.scalar(expired.where(Instance.id == candidate.id))
            if instance is None:  # its study has changed meanwhile
                continue
            instance.deleted_at = time.time()
            audit.record(
                session,
                Event.DELETED,
                study=instance.study.uid if instance.study else None,
                instance=instance.sop_instance_uid,
                retention_days=retention_days,
                retrieved=True if retention_days is None else None,
            )
            data_directory.get_object_path(candidate.sha256).unlink(missing_ok=True)
            data_directory.get_preview_path(candidate.sha256).unlink(missing_ok=True)
    if io_errors:
        logger.error(
            "Retention cannot keep the headers of %d images, which stay. First: %s", len(io_errors), io_errors[0]
        )
    return len(instances) - len(io_errors)


def _has_feedback() -> ColumnElement[bool]:
    """Feedback on any copy of an image applies to all its copies."""
    reviewed = aliased(Instance)
    is_same_image = or_(
        reviewed.sop_instance_uid == Instance.sop_instance_uid, reviewed.pixel_digest == Instance.pixel_digest
    )
    return exists().where(Feedback.instance_id == reviewed.id, reviewed.study_id == Instance.study_id, is_same_image)


def _is_retrieved_and_reported() -> ColumnElement[bool]:
    return Study.is_retrieved & Study.state.in_(_FINAL_STATES)


def _is_expired(settings: Settings, days: float) -> ColumnElement[bool]:
    limit = time.time() - days * _DAY_SECONDS
    committing = [destination.name for destination in settings.destinations if destination.storage_commitment]
    deliveries = select(Delivery.id).join(Report).where(Report.study_id == Study.id).correlate(Study)
    is_outstanding = or_(
        Delivery.is_pending,
        Delivery.delivered_at > limit,
        Delivery.destination.in_(committing) & Delivery.committed_at.is_(None) & ~Delivery.is_cancelled,
    )
    is_finished = and_(
        Study.state.in_(_FINAL_STATES),
        or_(deliveries.exists(), Study.is_silent, Study.state == StudyState.WITHDRAWN),
        ~deliveries.where(is_outstanding).exists(),
    )
    needs_no_delivery = or_(Study.state == StudyState.TOO_OLD, Instance.study_id.is_(None))
    return and_(Instance.received_at < limit, or_(is_finished, needs_no_delivery))
