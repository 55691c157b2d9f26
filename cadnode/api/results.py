"""The classes that `read_study` returns. They declare every key of findings.json as an attribute."""

import base64
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from typing import Any, Literal, cast

import numpy as np
from PIL import Image

from cadnode.errors import CadnodeError
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.findings.readings import ImageReading, StudyReading
from cadnode.findings.triage import TriageBand
from cadnode.intake.header import Header
from cadnode.options import PointName
from cadnode.results.findings_json import build_findings_content
from cadnode.results.hanging import hang_images
from cadnode.results.images.overlay import BackgroundImage, build_background, draw_overlay
from cadnode.results.marks import Mark
from cadnode.results.masks import rasterize_outline
from cadnode.results.report_text import build_image_statements, describe_finding, format_image_status, format_overview
from cadnode.results.revision import Revision
from cadnode.results.tables.columns import COLUMNS, FEATURE_PREFIX, Table
from cadnode.results.tables.exam import describe_exam
from cadnode.results.tables.rows import ExamRows, build_exam_rows

_JPEG_QUALITY = 92
_NOTEBOOK_WIDTH_PX = 420  # of each view


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A small JPEG of an image, so that a result needs neither the source file nor the array again."""

    jpeg: bytes
    scale: np.ndarray  # (x, y), from stored pixels to the JPEG's
    stored_shape: tuple[int, ...]

    @classmethod
    def from_mammogram(cls, mammogram: Mammogram) -> "Thumbnail":
        """Downsamples and compresses `mammogram`."""
        pixels, scale = build_background(mammogram)
        return cls(_encode_jpeg(Image.fromarray(pixels)), scale, mammogram.pixels.shape)

    def to_background(self) -> BackgroundImage:
        """Decodes the JPEG, as the background of an overlay."""
        return BackgroundImage(np.asarray(Image.open(BytesIO(self.jpeg))), self.scale)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FindingResult(Finding):
    """A mark, or a weaker candidate.

    Attributes:
        name: Its name in the result objects, such as "Mass 1 (L CC)", or None if no operating point marks it.
        tracking_uid: Its Tracking UID in the result objects, or None if `name` is None.
        lesion_uid: A UID that all marks of a lesion share, or None if `name` is None.
        nipple_distance_mm, depth, region: The fields of `location`, or None if that is None.
    """

    name: str | None
    tracking_uid: str | None
    lesion_uid: str | None
    nipple_distance_mm: float | None
    depth: str | None
    region: str | None
    _stored_shape: tuple[int, ...]

    def mask(self) -> np.ndarray:
        """Rasterizes the outline, as the DICOM Segmentation does.

        Returns:
            A boolean array with the shape of the stored pixels, which is true inside the outline.
        """
        return rasterize_outline(self.outline, self._stored_shape)

    def __repr__(self) -> str:
        title = self.name if self.shown else f"{self.kind}, not shown"
        return f"<{title}: {describe_finding(self)}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageResult(ImageReading):
    """One image's reading, or the reason that it has none.

    Attributes:
        unread: Whether it should have been read but was not, which leaves the study incomplete.
        not_analysed: Whether it is a companion, a screen capture or a rejected image, which needs no reading.
        acquisition: Digital or film, or None if it was not read.
        birads: Its BI-RADS category, or None if it was not read or a coverage gap withholds it.
        density: Its density category from "a" to "d", or None.
        malignancy: Its cancer score from 0 to 1, or None if it was not read.
        searched: The kinds of lesion whose detector ran.
        not_searched: The reason, for each kind of lesion for which it was not searched completely.
    """

    unread: bool
    not_analysed: bool
    acquisition: Acquisition | None
    birads: int | None
    density: str | None
    malignancy: float | None
    searched: Sequence[LesionKind]
    not_searched: dict[LesionKind, str]
    _marks: list[Mark]
    _thumbnail: Thumbnail | None

    @property
    def findings(self) -> tuple[FindingResult, ...]:
        """Every finding, weak candidates included."""
        return cast(tuple[FindingResult, ...], super().findings)

    @property
    def shown(self) -> tuple[FindingResult, ...]:
        """The findings that are marked."""
        return cast(tuple[FindingResult, ...], super().shown)

    def overlay(self) -> Image.Image:
        """Draws the image with its shown marks and a caption.

        Returns:
            An RGB Pillow image.

        Raises:
            CadnodeError: The image was not read.
        """
        if self._thumbnail is None:
            raise CadnodeError(f"{self.label} has no overlay, since it was not read. {self.reason}")
        return draw_overlay(self._thumbnail.to_background(), self, [replace(mark, image=self) for mark in self._marks])

    def __repr__(self) -> str:
        return f"<{self.label}: {format_image_status(self)}>"

    def _repr_jpeg_(self) -> bytes | None:
        return _encode_jpeg(self.overlay()) if self._thumbnail else None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StudyResult(StudyReading):
    """A study's reading.

    Attributes:
        images: The result for every object, whether or not it was read.
        summary: How much of the study was read and what was marked, as text.
        notice: The research-use notice.
        model_name, model_checksum: Identify the model bundle.
        operating_point: The operating point whose marks are shown.
        complete: Whether every expected view was read, and searched completely.
        birads: Each breast's category under "R" and "L". An incomplete breast has None instead of one below 4.
        scores: Each breast's score under "R" and "L". It is None where `birads` is None.
        max_image_score: The highest `malignancy`, even of an incomplete study, or None if no image was read.
        triage: The triage band. An incomplete study is either high or has None.
        triage_rank: The decile in the bundle's reference population, from 1 to 10, or None.
    """

    images: tuple[ImageResult, ...] = field(kw_only=False)
    summary: str
    notice: str
    model_name: str
    model_checksum: str
    operating_point: PointName
    complete: bool
    birads: dict[str, int | None]
    scores: dict[str, float | None]
    max_image_score: float | None
    triage: TriageBand | None
    triage_rank: int | None
    _rows: ExamRows

    @cached_property
    def read(self) -> tuple[ImageResult, ...]:
        """The images that were read."""
        return cast(tuple[ImageResult, ...], super().read)

    @cached_property
    def unread(self) -> tuple[ImageResult, ...]:
        """The images that should have been read but were not."""
        return cast(tuple[ImageResult, ...], super().unread)

    def rows(self, table: Literal["lesions", "breasts", "exams"] = "lesions") -> list[dict[str, Any]]:
        """Returns the study's rows of a CSV table.

        Args:
            table: The table's file name, without ".csv".

        Returns:
            A dictionary of cells by column for each row, suitable for `pandas.DataFrame`.

        Raises:
            CadnodeError: `table` names no table.
        """
        tables = {"lesions": self._rows.lesions, "breasts": self._rows.breasts, "exams": [self._rows.exam]}
        if table not in tables:
            raise CadnodeError(f"There is no table {table!r}. Choose from {', '.join(tables)}.")
        rows = []
        for row in tables[table]:
            cells = {column: row.get(column) for column in COLUMNS[Table(f"{table}.csv")]}
            features = {FEATURE_PREFIX + name: value for name, value in row.get("features", {}).items()}
            rows.append(cells | features)
        return rows

    def __repr__(self) -> str:
        return f"<Study {self.study_instance_uid}: {self._format_headline()}>"

    def _repr_html_(self) -> str:
        gaps = [statement.text for statement in build_image_statements(self) if statement.is_gap]
        parts = [f"<p>{html.escape(text)}</p>" for text in (self._format_headline(), *gaps)]
        for slot in hang_images(self.read):
            if slot.image:
                encoded = base64.b64encode(_encode_jpeg(slot.image.overlay())).decode()
                label = html.escape(slot.image.label)
                parts.append(f'<img alt="{label}" width="{_NOTEBOOK_WIDTH_PX}" src="data:image/jpeg;base64,{encoded}">')
        return "".join(parts)

    def _format_headline(self) -> str:
        return f"{self.summary} {format_overview(self)}".strip()


def build_study_result(revision: Revision, thumbnails: Mapping[Header, Thumbnail]) -> StudyResult:
    """Builds the result of `revision` from its findings.json. `thumbnails` has each image that was read."""
    reading = revision.reading
    content = build_findings_content(revision)
    images = []
    for image, entry in zip(reading.images, content["images"], strict=True):
        thumbnail = thumbnails[revision.get_header(image)] if image.assessment else None
        images.append(_build_image_result(image, entry, revision.get_shown_marks(image), thumbnail))
    files = {image.sop_instance_uid: str(revision.get_header(image).path) for image in revision.images}
    exam = replace(describe_exam(revision.patient_header, files), revision=revision.number)
    return StudyResult(
        **vars(replace(reading, images=tuple(images))),
        summary=content["summary"],
        notice=content["notice"],
        model_name=content["model_name"],
        model_checksum=content["model_checksum"],
        operating_point=content["operating_point"],
        complete=content["complete"],
        birads=content["birads"],
        scores=content["scores"],
        max_image_score=content["max_image_score"],
        triage=content["triage"],
        triage_rank=content["triage_rank"],
        _rows=build_exam_rows(exam, content),
    )


def _build_image_result(
    image: ImageReading, entry: dict[str, Any], marks: list[Mark], thumbnail: Thumbnail | None
) -> ImageResult:
    if image.assessment and thumbnail:
        findings = tuple(
            _build_finding_result(finding, finding_entry, thumbnail.stored_shape)
            for finding, finding_entry in zip(image.findings, entry["findings"], strict=True)
        )
        image = replace(image, assessment=replace(image.assessment, findings=findings, birads=entry["birads"] or 0))
    return ImageResult(
        **vars(image),
        unread=entry["unread"],
        not_analysed=entry["not_analysed"],
        acquisition=entry["acquisition"],
        birads=entry["birads"],
        density=entry["density"],
        malignancy=entry["malignancy"],
        searched=entry["searched"],
        not_searched=entry["not_searched"],
        _marks=marks,
        _thumbnail=thumbnail,
    )


def _build_finding_result(finding: Finding, entry: dict[str, Any], stored_shape: tuple[int, ...]) -> FindingResult:
    return FindingResult(
        **vars(finding),
        name=entry["name"],
        tracking_uid=entry["tracking_uid"],
        lesion_uid=entry["lesion_uid"],
        nipple_distance_mm=entry["nipple_distance_mm"],
        depth=entry["depth"],
        region=entry["region"],
        _stored_shape=stored_shape,
    )


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
