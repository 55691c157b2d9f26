"""An image's geometry, marks and feedback, for the study page and the export."""

from typing import Any

import numpy as np
import pydicom
from pydantic import BaseModel, ConfigDict, Field, computed_field
from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CorruptFileError
from cadnode.feedback.marks import MarkView, build_mark_views
from cadnode.feedback.review import Review, Verdict, build_review
from cadnode.findings.lesions import LesionKind, Point
from cadnode.intake.header import Header, read_header
from cadnode.results.images.preview import compute_downsampling_factor
from cadnode.store.data_directory import DataDirectory
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.studies import Instance


class FeedbackView(BaseModel):
    """One reader's verdict."""

    model_config = ConfigDict(from_attributes=True)

    verdict: Verdict
    mark: str
    kind: str | None
    box: list[float] | None
    user_name: str


class ImageGeometry(BaseModel):
    """An image's size, pixel spacing and display transform."""

    size: tuple[int, int] = Field(description="Columns and rows.")
    pixel_mm: tuple[float, float] = Field(description="A pixel's width and height.")
    preview_factor: int = Field(description="Pixels to a pixel of the preview, along each axis.")
    to_hung: list[float] = Field(description="An SVG matrix from pixels to millimetres, with the chest wall left.")
    extent: list[float] = Field(description="The box of the breast and its marks, in those millimetres.")
    breast_outline: list[Point] = Field(description="In pixels. Empty if the reading has none.")
    is_kept: bool = Field(description="False once the pixels have been deleted.")


class ImageView(BaseModel):
    """An image of a study. Only one that was read has geometry, marks and feedback."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: int
    sop_instance_uid: str
    laterality: str | None
    view: str | None
    repeat: int = Field(1, description="Counts the images of one side and view.")
    reason: str | None = Field(description="Why the latest report holds no reading of it.")
    not_searched: list[str] = Field([], description="Kinds of lesion for which not all its tissue was searched.")
    not_searched_because: list[str] = []
    earlier_model: str | None = Field(None, description="The model that read it, if that is not the report's.")
    geometry: ImageGeometry | None = Field(None, serialization_alias="picture")
    marks: list[MarkView] = []
    feedback: list[FeedbackView] = []
    review: Review = Review()
    left_out: str | None = Field(None, description="Why the export leaves it out, whatever its feedback.")
    copy_ids: list[int] = Field([], exclude=True)  # the received files that hold these pixels

    @computed_field  # type: ignore[prop-decorator]
    @property
    def label(self) -> str:
        """Side and view, such as "L CC", or "L CC (2)" for a repeat."""
        name = " ".join(filter(None, (self.laterality, self.view))) or "Unknown view"
        return name if self.repeat == 1 else f"{name} ({self.repeat})"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_exported(self) -> bool:
        """Whether `cadnode export-feedback` writes it."""
        is_judged = any(lesion.verdicts for lesion in self.review.lesions)
        return not self.left_out and (is_judged or bool(self.review.confirmed_by))


def build_listed_image_view(entry: dict[str, Any], instance: Instance) -> ImageView:
    """Describe an image by its entry in findings.json alone."""
    fields = {name: entry[name] for name in ("sop_instance_uid", "laterality", "view", "reason")}
    return ImageView(id=instance.id, **fields)


def build_read_image_view(
    session: Session, data_directory: DataDirectory, entry: dict[str, Any], copies: list[Instance]
) -> ImageView:
    """Describe an image that was read, by its entry in findings.json and its copies, of which the first is shown."""
    image = build_listed_image_view(entry, copies[0])
    image.copy_ids = [copy.id for copy in copies]
    image.earlier_model = entry["earlier_model"]
    image.marks = build_mark_views(entry["findings"])
    image.not_searched = [LesionKind(kind).plural for kind in entry["not_searched"]]
    image.not_searched_because = list(dict.fromkeys(entry["not_searched"].values()))

    headers = [read_header_or_empty(data_directory, copy) for copy in copies]
    image.geometry = _build_geometry(data_directory, copies[0], headers[0], image.marks)
    image.left_out = _get_exclusion_reason(image.geometry, headers)
    load_feedback(session, image)
    return image


def load_feedback(session: Session, image: ImageView) -> None:
    """Fill in the feedback that was given on any copy of an image, and its review."""
    query = select(Feedback).where(Feedback.instance_id.in_(image.copy_ids))
    rows = session.scalars(query.order_by(Feedback.created_at, Feedback.id)).all()
    image.review = build_review(image.marks, rows)
    image.feedback = [
        FeedbackView.model_validate(row)
        for row in rows
        if row.verdict != Verdict.COMPLETE or row.user_name in image.review.confirmed_by
    ]


def read_header_or_empty(data_directory: DataDirectory, instance: Instance) -> Header:
    """Return the header of `instance`, or an empty header if its file is missing or corrupt."""
    path = data_directory.get_object_or_header_path(instance.sha256)
    try:
        return read_header(path)
    except (CorruptFileError, OSError):
        return Header(path, pydicom.Dataset())


def _build_geometry(
    data_directory: DataDirectory, instance: Instance, header: Header, marks: list[MarkView]
) -> ImageGeometry:
    assessment = (instance.reading or {}).get("assessment") or {}
    size = (int(header.get_float("Columns")), int(header.get_float("Rows")))
    row_spacing, column_spacing = header.spacing_mm or (1, 1)
    towards_nipple = -1 if header.laterality == "R" else 1
    axes = assessment.get("axes") or ((towards_nipple, 0), (0, 1))
    to_hung = np.array(axes) * (column_spacing, row_spacing)

    outline = assessment.get("breast_outline") or []
    breast = outline or [(0, 0), size]
    visible_points = np.array([*breast, *(point for mark in marks for point in mark.outline)]) @ to_hung.T
    return ImageGeometry(
        size=size,
        pixel_mm=(column_spacing, row_spacing),
        preview_factor=compute_downsampling_factor(size),
        to_hung=[*to_hung.T.ravel(), 0, 0],
        extent=[*visible_points.min(axis=0), *visible_points.max(axis=0)],
        breast_outline=outline,
        is_kept=data_directory.get_object_path(instance.sha256).exists(),
    )


def _get_exclusion_reason(geometry: ImageGeometry, headers: list[Header]) -> str | None:
    if any(header.get_string("BurnedInAnnotation").upper() == "YES" for header in headers):
        return "Its header says that text which identifies the patient is burned in."  # PS3.3 C.7.6.1
    if not geometry.is_kept:
        return "Its pixels are no longer kept."
    if not geometry.breast_outline:
        return "Its reading has no breast outline, outside which text could be blanked. Reprocess it."
    return None
