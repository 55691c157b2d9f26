"""Draws an image in its stored orientation, with its shown findings and a caption."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageChops

from cadnode.findings.mammogram import Mammogram
from cadnode.findings.readings import ImageReading
from cadnode.results.images.drawing import WHITE, describe_marks, draw_marks, draw_text_panel, stack_vertically
from cadnode.results.images.preview import downsample_to_8_bits
from cadnode.results.marks import Mark
from cadnode.results.report_text import format_composition, format_image_status

_MAX_SIDE_PX = 1200
_MIN_WIDTH_PX = 700  # so that the caption fits
_FONT_PX = 17


def resample_mammogram(mammogram: Mammogram, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `mammogram` in square 8-bit pixels of `pixel_mm`, and the (x, y) scale from stored to output pixels."""
    stored_size = np.array(mammogram.pixels.shape[::-1])
    size_mm = stored_size * (mammogram.column_spacing_mm, mammogram.row_spacing_mm)
    size = (size_mm / pixel_mm).round().astype(int)
    # OpenCV averages by an integer factor several times faster than by any other, so that does most of the shrinking.
    factor = max(1, int((stored_size / size).min()))
    rows, columns = mammogram.pixels.shape
    cropped = mammogram.pixels[: rows - rows % factor, : columns - columns % factor]
    pixels = cv2.resize(downsample_to_8_bits(cropped, factor), size.tolist(), interpolation=cv2.INTER_LINEAR)
    return pixels, size / cropped.shape[::-1]


class BackgroundImage(NamedTuple):
    """A mammogram at the size of its overlay, which is small enough to keep until its study has been read."""

    pixels: np.ndarray
    scale: np.ndarray  # (x, y), from stored pixels to these


def build_background(mammogram: Mammogram) -> BackgroundImage:
    """Return `mammogram` resampled to the overlay's size."""
    rows, columns = mammogram.pixels.shape
    max_side_mm = max(rows * mammogram.row_spacing_mm, columns * mammogram.column_spacing_mm)
    return BackgroundImage(*resample_mammogram(mammogram, max_side_mm / _MAX_SIDE_PX))


def draw_overlay(background: BackgroundImage, image: ImageReading, shown: list[Mark]) -> Image.Image:
    """Draw those of a study's shown marks that belong to the image, above a caption that describes them."""
    pixels, scale = background
    canvas = Image.fromarray(pixels).convert("RGB")
    marks = [mark for mark in shown if mark.image is image]
    draw_marks(canvas, [(mark, np.array(mark.finding.outline) * scale) for mark in marks], _FONT_PX)

    status = f"{image.label}: {format_image_status(image)}"
    if image.assessment and image.assessment.density:
        status += f" {format_composition(image.assessment.density)}"
    caption = [(status, WHITE), *describe_marks(marks), ("cadnode, research use only. Not for diagnosis.", WHITE)]
    return stack_vertically(canvas, draw_text_panel(caption, max(canvas.width, _MIN_WIDTH_PX), _FONT_PX))


def encode_png(canvas: Image.Image) -> bytes:
    """Encode an overlay. One without marks is encoded as grayscale, in less than half the time and size."""
    red, green, blue = canvas.split()
    has_colour = ImageChops.difference(red, blue).getbbox() is not None
    channels = [blue, green, red] if has_colour else [green]
    # OpenCV takes 11 ms for an image in colour, and Pillow 17 ms.
    _, encoded = cv2.imencode(".png", cv2.merge([np.asarray(channel) for channel in channels]))
    return encoded.tobytes()
