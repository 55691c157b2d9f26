"""Draws a study on one page: the views hung back to back, and the report in words."""

import math

import numpy as np
from PIL import Image, ImageDraw

from cadnode.errors import UnreadableImageError
from cadnode.findings.readings import ImageReading
from cadnode.intake.load import load_mammogram
from cadnode.results.hanging import HangingSlot, hang_images
from cadnode.results.images.drawing import (
    RED,
    WHITE,
    describe_marks,
    draw_marks,
    draw_text_panel,
    load_font,
    stack_vertically,
)
from cadnode.results.images.overlay import resample_mammogram
from cadnode.results.report_text import build_image_statements, format_overview, format_scope, format_study_status
from cadnode.results.revision import RESEARCH_NOTICE, Revision

_TILE_WIDTH = 600
_TILE_HEIGHT = 860
_TILE_SIZE = (_TILE_WIDTH, _TILE_HEIGHT)
_TILES_PER_ROW = 4
_MAX_TILE_COUNT = 16  # the text lists every image
_FONT_PX = 22
_MARGIN_MM = 6
_MUTED_COLOUR = (170, 170, 170)


def draw_summary_page(revision: Revision) -> Image.Image:
    """Draw the study's status, its views with their marks, and the rest of the report."""
    reading = revision.reading
    views = _draw_views(revision)
    heading = f"{format_study_status(reading)} {format_overview(reading)}"
    if revision.number > 1:
        heading += f" Revision {revision.number}."
    heading_colour = WHITE if reading.is_complete else RED
    text = describe_marks(sorted(revision.shown, key=lambda mark: mark.number))
    text += [(statement.text, RED if statement.is_gap else WHITE) for statement in build_image_statements(reading)]
    text.append((f"{format_scope(reading)} {RESEARCH_NOTICE}", _MUTED_COLOUR))
    return stack_vertically(
        draw_text_panel([(heading, heading_colour)], views.width, _FONT_PX + 8),
        views,
        draw_text_panel(text, views.width, _FONT_PX + 2),
    )


def _draw_views(revision: Revision) -> Image.Image:
    slots = hang_images(revision.images)[:_MAX_TILE_COUNT]
    fitting_mm = [np.ptp(_compute_extent(revision, image), axis=0) / _TILE_SIZE for image in revision.reading.read]
    pixel_mm = float(np.max(fitting_mm)) if fitting_mm else 1  # one scale, so that the sides compare
    rows = math.ceil(len(slots) / _TILES_PER_ROW)
    views = Image.new("RGB", (_TILES_PER_ROW * _TILE_WIDTH, rows * _TILE_HEIGHT))
    for index, slot in enumerate(slots):
        row, column = divmod(index, _TILES_PER_ROW)
        tile = _draw_tile(revision, slot, pixel_mm)
        _draw_view_label(tile, slot)
        views.paste(tile, (column * _TILE_WIDTH, row * _TILE_HEIGHT))
    return views


def _compute_extent(revision: Revision, image: ImageReading) -> np.ndarray:
    """Return the corners of the box round the breast and its marks, in millimetres along the hung view's axes."""
    header = revision.get_header(image)
    assessment = image.assessment
    assert assessment and header.spacing_mm
    whole_image = ((0, 0), (header.get_float("Columns"), header.get_float("Rows")))
    stored = list(assessment.breast_outline or whole_image)
    for finding in image.shown:
        stored += finding.outline
    row_spacing_mm, column_spacing_mm = header.spacing_mm
    points = np.array(stored) * (column_spacing_mm, row_spacing_mm) @ np.transpose(assessment.axes)
    return np.array([points.min(axis=0) - (0, _MARGIN_MM), points.max(axis=0) + _MARGIN_MM])


def _draw_tile(revision: Revision, slot: HangingSlot[ImageReading], pixel_mm: float) -> Image.Image:
    image = slot.image
    if image is None:
        is_missing = f"{slot.side} {slot.view}" in revision.reading.missing_views
        return _draw_notice("MISSING.", RED) if is_missing else _draw_notice("No image.", _MUTED_COLOUR)
    if image.assessment is None:
        return _draw_notice(f"NOT READ. {image.reason}", RED)
    try:
        mammogram = load_mammogram(revision.get_header(image), synthetic_2d=True)
    except UnreadableImageError:
        return _draw_notice("Read, but its pixels are no longer kept here.", _MUTED_COLOUR)

    pixels, scale = resample_mammogram(mammogram, pixel_mm)
    (chest_wall, top), (_, bottom) = _compute_extent(revision, image) / pixel_mm
    axes = np.array(image.assessment.axes, float)
    offset = np.array([-chest_wall, (_TILE_HEIGHT - top - bottom) / 2]).round()
    if slot.side == "R":  # mirrored, so that its chest wall meets the left breast's
        axes[0] = -axes[0]
        offset[0] = _TILE_WIDTH - offset[0]
    tile_to_pixels = np.column_stack([axes.T, -axes.T @ offset]).ravel().tolist()
    tile = Image.fromarray(pixels).transform(_TILE_SIZE, Image.Transform.AFFINE, tile_to_pixels).convert("RGB")
    outlines = [
        (mark, np.array(mark.finding.outline) * scale @ axes.T + offset) for mark in revision.get_shown_marks(image)
    ]
    draw_marks(tile, outlines, _FONT_PX)
    return tile


def _draw_notice(text: str, colour: tuple[int, int, int]) -> Image.Image:
    tile = Image.new("RGB", _TILE_SIZE)
    tile.paste(draw_text_panel([(text, colour)], _TILE_WIDTH - 80, _FONT_PX + 4), (40, _TILE_HEIGHT // 3))
    return tile


def _draw_view_label(tile: Image.Image, slot: HangingSlot[ImageReading]) -> None:
    """Name the view in the upper corner that is away from the chest wall."""
    ImageDraw.Draw(tile).text(
        (12 if slot.side == "R" else _TILE_WIDTH - 12, 8),
        slot.image.label if slot.image else f"{slot.side} {slot.view}",
        WHITE,
        load_font(_FONT_PX + 10),
        anchor="la" if slot.side == "R" else "ra",
        stroke_width=2,
        stroke_fill="black",
    )
