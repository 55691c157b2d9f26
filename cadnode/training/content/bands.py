"""Draws what the modality adds to a real mammogram: the edge of the paddle, frames, stripes, collimators and text."""

import numpy as np

from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.masks import MASK_MM, dilate_mask, get_bounding_box
from cadnode.training.content.canvas import Canvas, compute_shape_depth, convert_to_opacity
from cadnode.training.data.augmentation import sample_log_uniform


def draw_paddle_edge(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws the edge of a compression paddle across the top of the tissue, with a dark strip above it.

    Its outer side is straight and sharp. Its inner side fades into the tissue, or ends at a skin fold.
    """
    rows, _ = get_bounding_box(canvas.tissue)
    top = rows.start * MASK_MM + random.uniform(-2, 28)
    x, y = canvas.compute_offsets(np.array([0, top]), random.normal(0, 0.01) * random.integers(2))
    width = random.uniform(2.5, 15)
    waves = canvas.sample_noise(random.uniform(20, 60), random)[:1] * random.uniform(0, 0.3) * random.integers(2)
    inside = width * (1 + waves).clip(0.3) - y
    fade_mm = random.choice([MASK_MM, random.uniform(1, 2 * width)])
    coverage = convert_to_opacity(inside, fade_mm)

    tissue_rows = canvas.tissue & (y > 0) & (y < width + 4)
    breast_end = float(x[tissue_rows].max(initial=40)) + random.choice([0, random.uniform(0, 20), 300])
    over_breast = convert_to_opacity(breast_end - x, random.choice([MASK_MM, random.uniform(1, 20)]))
    over_air = random.uniform(0, 0.7) * random.integers(2) * (1 - y / (1.3 * width)).clip(0, 1) ** 2
    level = random.uniform(0.9, 1.4) if random.random() < 0.85 else random.uniform(0.75, 0.9)
    is_inside = convert_to_opacity(y)
    beyond = canvas.pixels * random.uniform(0, 0.3) * random.integers(2) + random.uniform(0, 0.03) * random.integers(2)
    canvas.paint(is_inside * (1 - over_breast), canvas.pixels + over_air)
    canvas.labels[(y > 0) & (over_air > 0.12) & ~canvas.tissue] = Content.BAND
    canvas.paint(coverage * over_breast, level, Content.BAND)
    canvas.paint(1 - is_inside, beyond, Content.BACKGROUND)
    if fade_mm == MASK_MM and random.random() < 0.5:
        canvas.pixels *= 1 - random.uniform(0.2, 0.7) * np.exp(-(((inside + 1) / 1.2) ** 2)) * over_breast


def draw_uniform_band(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws a frame, a stripe, a block or the corners of a collimator, in one intensity."""
    height, width = (length * MASK_MM for length in canvas.pixels.shape)
    x, y = canvas.compute_offsets(np.zeros(2))
    top, bottom, front, back = (random.uniform(0, (25, 25, 60, 14)) * (random.random(4) < 0.6) - 3).tolist()
    frame = np.maximum(np.maximum(top - y, y - height + bottom), np.maximum(x - width + front, back - x))
    across = y - random.uniform(0, height) if random.random() < 0.5 else x - random.uniform(0, width)
    shapes = (
        frame,
        frame,
        random.uniform(1, 6) - np.abs(across),
        np.hypot(x, y - height / 2) - random.uniform(0.5, 0.7) * height,
        np.minimum(x - random.uniform(0.6, 0.9) * width, 20 - np.abs(y - random.uniform(0, height))),
    )
    opacity = convert_to_opacity(shapes[random.integers(len(shapes))], random.choice([MASK_MM, MASK_MM, 5]))
    canvas.paint(opacity, random.choice([1, random.uniform(0.45, 1)]), Content.BAND)


def draw_abdominal_fold(canvas: Canvas, random: np.random.Generator) -> None:
    """Saturates a corner of the tissue at the chest wall, as the abdomen or a thick pectoral muscle does."""
    rows, columns = get_bounding_box(canvas.tissue)
    corner = np.array([columns.start, random.choice([rows.start, rows.stop, rows.stop])]) * MASK_MM
    x, y = canvas.compute_offsets(corner)
    half_width = sample_log_uniform(4, 25, random)
    inside = compute_shape_depth(x, y, half_width, half_width * random.uniform(1.5, 6), random.uniform(1, 1.4))
    opacity = convert_to_opacity(inside, MASK_MM + random.uniform(0, 0.4) * half_width)
    opacity[:, : columns.start] = 0
    canvas.paint(opacity, canvas.pixels * random.uniform(0, 0.6) + random.uniform(0.6, 1.1), Content.TISSUE)


def draw_label(canvas: Canvas, random: np.random.Generator) -> None:
    """Burns text into the background."""
    background = ~dilate_mask(canvas.tissue, 4)
    canvas.paint(canvas.draw_text(canvas.sample_point(background, random), random) * background, random.uniform(0.6, 1))
