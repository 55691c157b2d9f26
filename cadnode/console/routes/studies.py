"""The study page and its API. Every access to patient data is audited before the response is sent."""

import threading
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.console.auth import ConsoleContext, Context, Principal, RowId, StudyReader, get_study_or_404
from cadnode.console.rendering import render_page
from cadnode.console.worklist import Entry, WorklistQuery, find_neighbours
from cadnode.errors import UnreadableImageError
from cadnode.feedback import undo
from cadnode.feedback.image_view import FeedbackView, ImageView
from cadnode.feedback.review import compute_stamp
from cadnode.feedback.study_view import StudyView, build_study_view
from cadnode.feedback.verdicts import FeedbackRequest, store_feedback
from cadnode.intake.header import read_header
from cadnode.intake.load import load_mammogram
from cadnode.results.images.preview import PREVIEW_PX, encode_jpeg
from cadnode.results.lesion_codes import KINDS
from cadnode.store.audit import Event
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.studies import Instance, Study

router = APIRouter()
_DECODE_SEMAPHORE = threading.BoundedSemaphore(2)  # bounds the memory


class Stamps(BaseModel):
    """Digests that an open page polls to detect changes."""

    report: str
    feedback: str


class StudyResponse(StudyView):
    """A study as one reader sees it."""

    study: Entry
    stamps: Stamps
    undoable: str | None = Field(description="The caller's latest action on the study's feedback.")


class ImageFeedback(FeedbackRequest):
    """Feedback that names its image."""

    image_id: int


@router.get("/studies/{study_id}", include_in_schema=False)
def render_study_page(
    request: Request,
    context: ConsoleContext,
    principal: StudyReader,
    study_id: RowId,
    query: Annotated[WorklistQuery, Query()],
) -> Response:
    """Show a study, with links to its neighbours in the worklist that the query describes."""
    with context.database.read() as session:
        links = find_neighbours(session, query, get_study_or_404(session, study_id))
    return render_page(request, "study", view=get_study(context, principal, study_id), links=links, kinds=KINDS)


@router.get("/api/studies/{study_id}", summary="A study's latest report")
def get_study(context: ConsoleContext, principal: StudyReader, study_id: RowId) -> StudyResponse:
    """Return the images with their marks, the readers' feedback, and the labels that follow from it."""
    response = _build_study_response(context, principal, study_id)
    what = "refresh" if principal.is_refresh else "study"
    with context.database.write() as session:
        principal.record_event(
            session, Event.VIEWED, get_study_or_404(session, study_id), what=what, revision=response.revision
        )
    return response


@router.get("/api/studies/{study_id}/stamps", summary="Whether a study has changed")
def get_stamps(context: ConsoleContext, principal: StudyReader, study_id: RowId) -> Stamps:
    """Return digests of the study's report and feedback. They hold no patient data, so asking is not audited."""
    with context.database.read() as session:
        return _compute_stamps(session, get_study_or_404(session, study_id))


@router.get("/api/images/{image_id}", summary="An image that was read, as JPEG", response_class=Response)
def get_image(context: ConsoleContext, principal: StudyReader, image_id: RowId, full: bool = False) -> Response:
    """Return a preview, or with `full` every pixel."""
    with context.database.write() as session:
        instance = session.get(Instance, image_id)
        if not (instance and instance.reading and instance.reading["assessment"]):  # another might crash its decoder
            raise HTTPException(404, "There is no such image among those that were read.")
        principal.record_event(session, Event.VIEWED, instance.study, instance=instance.sop_instance_uid, what="image")
    preview = context.data_directory.get_preview_path(instance.sha256)
    if not full and preview.exists():
        return Response(preview.read_bytes(), media_type="image/jpeg")
    try:
        with _DECODE_SEMAPHORE:
            mammogram = load_mammogram(
                read_header(context.data_directory.get_object_path(instance.sha256)), synthetic_2d=True
            )
            return Response(encode_jpeg(mammogram, None if full else PREVIEW_PX), media_type="image/jpeg")
    except UnreadableImageError:
        raise HTTPException(404, "The image is no longer kept.") from None


@router.post("/api/studies/{study_id}/feedback", summary="Give feedback on several views as one action")
def post_feedback(
    context: ConsoleContext,
    principal: StudyReader,
    study_id: RowId,
    requests: Annotated[list[ImageFeedback], Body(min_length=1, max_length=20)],
) -> StudyResponse:
    """Store all of it or none, and return the updated study."""
    # Within the transaction, so that no revision or other reader can come between the checks and the change.
    with context.database.write() as session:
        study = get_study_or_404(session, study_id)
        view = build_study_view(session, context.data_directory, study)
        by_image: list[tuple[ImageView, FeedbackRequest]] = [
            (_get_image_view(view, request.image_id), request) for request in requests
        ]
        rows = store_feedback(session, study_id, principal.name, by_image)
        for (image, _), row in zip(by_image, rows, strict=True):
            detail = {"verdict": row.verdict, "mark": row.mark or None, "kind": row.kind, "box": row.box}
            principal.record_event(session, Event.FEEDBACK, study, instance=image.sop_instance_uid, **detail)
    return _build_study_response(context, principal, study_id)


@router.post("/api/studies/{study_id}/images/{image_id}/feedback", summary="Give feedback on one image")
def post_image_feedback(
    context: ConsoleContext, principal: StudyReader, study_id: RowId, image_id: RowId, request: FeedbackRequest
) -> list[FeedbackView]:
    """Return the image's updated feedback."""
    response = post_feedback(context, principal, study_id, [ImageFeedback(image_id=image_id, **request.model_dump())])
    return _get_image_view(response, image_id).feedback


@router.post("/api/studies/{study_id}/feedback/undo", summary="Undo the caller's latest feedback")
def undo_feedback(context: ConsoleContext, principal: StudyReader, study_id: RowId) -> StudyResponse:
    """Return the updated study."""
    with context.database.write() as session:
        study = get_study_or_404(session, study_id)
        action = undo.undo_last_change(session, study_id, principal.name)
        principal.record_event(session, Event.FEEDBACK, study, verdict="undone", what=action)
    return _build_study_response(context, principal, study_id)


def _build_study_response(context: Context, principal: Principal, study_id: int) -> StudyResponse:
    with context.database.read() as session:
        study = get_study_or_404(session, study_id)
        stamps = _compute_stamps(session, study)  # first, so that they are never newer than the view
        changes = undo.list_changes(session, study_id, principal.name)
        return StudyResponse(
            **dict(build_study_view(session, context.data_directory, study)),
            study=Entry.model_validate(study),
            stamps=stamps,
            undoable=changes[0].action if changes else None,
        )


def _compute_stamps(session: Session, study: Study) -> Stamps:
    files = [(instance.id, instance.reconciliation_status, instance.deleted_at) for instance in study.instances]
    feedback_query = select(Feedback.created_at, Feedback.verdict).join(Instance).where(Instance.study_id == study.id)
    return Stamps(
        report=compute_stamp(study.state, study.version, len(study.reports), files),
        feedback=compute_stamp(session.execute(feedback_query.order_by(Feedback.id)).all()),
    )


def _get_image_view(view: StudyView, image_id: int) -> ImageView:
    for image in view.images:
        if image_id in (image.id, *image.copy_ids):
            return image
    raise HTTPException(404, "The study's latest report has no such image.")
