"""Validate and store a reader's feedback. It replaces that reader's earlier verdict, never another reader's."""

import time
import uuid

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from skimage.measure import points_in_poly
from sqlalchemy import ColumnElement, delete
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.feedback import undo
from cadnode.feedback.image_view import ImageGeometry, ImageView, load_feedback
from cadnode.feedback.regions import Box
from cadnode.feedback.review import Confirmed, Consensus, Verdict
from cadnode.findings.lesions import LesionKind
from cadnode.results.lesion_codes import KINDS
from cadnode.store.tables.feedback import Feedback, FeedbackChange

_MAX_DRAWING_COUNT = 100  # of an image
_MIN_SIDE_MM = 1


class FeedbackRequest(BaseModel):
    """A verdict on a lesion, a drawing, or the confirmation of an image."""

    model_config = ConfigDict(allow_inf_nan=False)

    verdict: Verdict
    mark: str = Field("", description="The id of one of the review's lesions. Empty for the whole image.")
    kind: LesionKind | None = Field(None, description="Of an added lesion.")
    box: Box | None = Field(None, description="Of an added lesion: x0, y0, x1, y1 in stored pixels.")
    seen: str | None = Field(None, description="Of a confirmation: the stamp of the review that the reader saw.")


def store_feedback(
    session: Session, study_id: int, user_name: str, requests: list[tuple[ImageView, FeedbackRequest]]
) -> list[Feedback]:
    """Store one action of a reader, which may cover several views. Return a row for each request, to audit."""
    before = undo.take_snapshot(session, study_id, user_name)
    rows = []
    action = None
    for image, request in requests:
        row = Feedback(instance_id=image.id, verdict=request.verdict, mark=request.mark, user_name=user_name)
        row.created_at = time.time()
        action = _store_request(session, image, request, row) or action
        rows.append(row)
        load_feedback(session, image)
    if action:
        undo.record_change(
            session, FeedbackChange(study_id=study_id, user_name=user_name, action=action, before=before)
        )
    return rows


def _store_request(session: Session, image: ImageView, request: FeedbackRequest, row: Feedback) -> str | None:
    """Complete the row and store it. Return the action in words, or None if it changes nothing."""
    if not (image.geometry and image.geometry.is_kept):
        raise CadnodeError("Feedback needs an image that was read and is still kept.")
    if request.verdict is Verdict.ADDED:
        return _store_drawing(session, image, image.geometry, request, row)
    if request.verdict is Verdict.COMPLETE:
        return _store_confirmation(session, image, request.seen, row)
    if request.verdict is Verdict.WITHDRAWN and not request.mark:
        return _withdraw_confirmation(session, image, row)
    return _store_verdict(session, image, row)


def _store_drawing(
    session: Session, image: ImageView, geometry: ImageGeometry, request: FeedbackRequest, row: Feedback
) -> str:
    if not (request.kind and request.box):
        raise CadnodeError("An added lesion needs a kind and a box.")
    corners = np.reshape(request.box, (2, 2)).clip(0, geometry.size).round(1)
    if ((corners[1] - corners[0]) * geometry.pixel_mm < _MIN_SIDE_MM).any():
        raise CadnodeError(f"An added lesion needs a box within the image, of at least {_MIN_SIDE_MM} mm a side.")
    x0, y0, x1, y1 = corners.ravel().tolist()
    probes = [corners.mean(axis=0), (x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    if geometry.breast_outline and not points_in_poly(probes, geometry.breast_outline).any():
        raise CadnodeError("The box lies outside the breast as the model outlined it, where the export is blank.")
    if sum(feedback.verdict is Verdict.ADDED for feedback in image.feedback) >= _MAX_DRAWING_COUNT:
        raise CadnodeError(f"An image takes {_MAX_DRAWING_COUNT} added lesions at most.")
    row.mark = uuid.uuid4().hex
    row.kind = request.kind
    row.box = [x0, y0, x1, y1]
    session.add(row)
    return f"drawing a {KINDS[request.kind].title.lower()} in {image.label}"


def _store_verdict(session: Session, image: ImageView, row: Feedback) -> str | None:
    lesion = next((candidate for candidate in image.review.lesions if candidate.id == row.mark), None)
    if lesion is None:
        raise CadnodeError("The image no longer has that mark or drawing.")
    earlier = lesion.verdicts.get(row.user_name, Verdict.WITHDRAWN)
    if earlier == row.verdict or (earlier, row.verdict) == (Verdict.ADDED, Verdict.ACCEPTED):
        return None
    if earlier is Verdict.ADDED:  # to reject one's own drawing is to remove it
        row.verdict = Verdict.WITHDRAWN
    _delete_user_feedback(session, row.user_name, Feedback.id.in_(lesion.feedback_ids))
    row.kind = lesion.region.kind
    row.box = list(lesion.region.box)
    if row.verdict == Verdict.WITHDRAWN:
        return f"removing {lesion.title}" if earlier is Verdict.ADDED else f"clearing {lesion.title}"
    session.add(row)
    return f"accepting {lesion.title}" if row.verdict == Verdict.ACCEPTED else f"rejecting {lesion.title}"


def _store_confirmation(session: Session, image: ImageView, seen: str | None, row: Feedback) -> str | None:
    review = image.review
    row.mark = ""
    if seen is not None and seen != review.stamp:
        raise CadnodeError(f"The marks or labels of {image.label} have changed. Look at them, and confirm again.")
    if seen is None and any(lesion.verdicts and row.user_name not in lesion.verdicts for lesion in review.lesions):
        raise CadnodeError("Another reader has judged this image. Give the stamp of the review that you saw as `seen`.")
    if review.unjudged:
        raise CadnodeError(f"Accept or reject each mark of {image.label} first.")
    if review.list_regions(Consensus.DISPUTED):
        raise CadnodeError(f"The readers disagree on a lesion in {image.label}, so its labels cannot be complete.")
    if row.user_name in review.confirmed_by:
        return None
    _delete_confirmation(session, image, row.user_name)
    required = [mark.region for mark in image.marks if mark.is_required]
    row.confirmed = Confirmed(labels=review.list_regions(Consensus.LABEL), marks=required).model_dump(mode="json")
    session.add(row)
    return f"confirming {image.label}"


def _withdraw_confirmation(session: Session, image: ImageView, row: Feedback) -> str | None:
    if row.user_name not in image.review.confirmed_by + image.review.lapsed_for:
        return None
    _delete_confirmation(session, image, row.user_name)
    return f"withdrawing the confirmation of {image.label}"


def _delete_confirmation(session: Session, image: ImageView, user_name: str) -> None:
    _delete_user_feedback(
        session, user_name, Feedback.instance_id.in_(image.copy_ids), Feedback.verdict == Verdict.COMPLETE
    )


def _delete_user_feedback(session: Session, user_name: str, *conditions: ColumnElement[bool]) -> None:
    session.execute(delete(Feedback).where(Feedback.user_name == user_name, *conditions))
