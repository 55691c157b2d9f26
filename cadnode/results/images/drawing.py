"""Marks and text on images, for the overlays and the summary image."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cadnode.results.images.label_placement import LabelPlacer
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import Mark
from cadnode.results.report_text import describe_finding

Colour = tuple[int, int, int]
ColouredText = tuple[str, Colour]

WHITE = (255, 255, 255)
RED = (255, 110, 100)
_LINE_HEIGHT = 1.35  # of the font's size
_CHARACTER_WIDTH = 0.53  # likewise
_HALO_PX = 2


@cache
def load_font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's built-in font, which every installation has."""
    return ImageFont.load_default(size_px)


def draw_marks(image: Image.Image, outlines: Sequence[tuple[Mark, np.ndarray]], font_px: int) -> None:
    """Draw `outlines`, which are in the pixel coordinates of `image`, each with a label and a leader line."""
    if not outlines:
        return
    height = round(_LINE_HEIGHT * font_px)
    placer = LabelPlacer(np.asarray(image.convert("L")), [points for _, points in outlines], height)
    draw = ImageDraw.Draw(image)
    font = load_font(font_px)
    for mark, points in outlines:
        colour = KINDS[mark.finding.kind].colour
        draw.line([*points.ravel(), *points[0]], fill=colour, width=2, joint="curve")
        width = round(font.getlength(mark.caption)) + 2 * _HALO_PX
        corner = placer.position_label(points, width)
        if corner is None:
            continue
        label_point = np.clip(points.mean(axis=0), corner, np.add(corner, (width, height)))
        outline_point = points[np.linalg.norm(points - label_point, axis=1).argmin()]
        draw.line([*label_point, *outline_point], fill=colour, width=1)
        draw.text(tuple(corner + _HALO_PX), mark.caption, colour, font, stroke_width=_HALO_PX, stroke_fill="black")


def describe_marks(marks: Iterable[Mark]) -> list[ColouredText]:
    """Describe each mark in a line of its own colour."""
    lines = []
    for mark in marks:
        suffix = ", in more than one image" if mark.finding.pair else ""
        lines.append((f"{mark.name}: {describe_finding(mark.finding)}{suffix}.", KINDS[mark.finding.kind].colour))
    return lines


def draw_text_panel(paragraphs: Iterable[ColouredText], width: int, font_px: int) -> Image.Image:
    """Write wrapped paragraphs on a black panel that is as high as they need."""
    line_length = int((width - font_px) / (_CHARACTER_WIDTH * font_px))
    lines = [(line, colour) for text, colour in paragraphs for line in textwrap.wrap(text, line_length)]
    line_height = _LINE_HEIGHT * font_px
    panel = Image.new("RGB", (width, round(line_height * len(lines)) + font_px))
    draw = ImageDraw.Draw(panel)
    font = load_font(font_px)
    for number, (line, colour) in enumerate(lines):
        draw.text((font_px / 2, font_px / 2 + number * line_height), line, colour, font)
    return panel


def stack_vertically(*images: Image.Image) -> Image.Image:
    """Join images from top to bottom."""
    width = max(image.width for image in images)
    height = sum(image.height for image in images)
    canvas = Image.new("RGB", (width, height))
    top = 0
    for image in images:
        canvas.paste(image, (0, top))
        top += image.height
    return canvas
