"""Draws images that are no mammograms: photographs, test patterns, other body parts, phantoms and specimens."""

import numpy as np

from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.masks import MASK_MM, erode_mask, get_bounding_box
from cadnode.training.content.canvas import Canvas, compute_shape_depth, convert_to_opacity
from cadnode.training.data.augmentation import sample_log_uniform


def draw_non_mammogram(canvas: Canvas, random: np.random.Generator) -> None:
    """Replaces the mammogram on `canvas`. Some results keep its outline or its texture, so that neither suffices."""
    canvas.is_mammogram = False
    choice = random.random()
    if choice < 0.08:
        canvas.pixels = 1 - canvas.pixels.clip(0, 1)
    elif choice < 0.25:
        _draw_specimen(canvas, random)
    elif choice < 0.32:
        _draw_phantom(canvas, random)
    else:
        outlines = [np.ones_like(canvas.pixels)] * 3 + [canvas.tissue.astype(np.float32), _sample_blob(canvas, random)]
        outline = outlines[random.integers(len(outlines))]
        draw_functions = (_draw_scene, _draw_scene, _draw_pattern, _draw_radiograph, _draw_radiograph)
        draw_functions[random.integers(len(draw_functions))](canvas, random)
        canvas.pixels *= outline
    canvas.labels = np.where(canvas.pixels > 0.03, Content.TISSUE, Content.BACKGROUND).astype(np.uint8)


def _draw_specimen(canvas: Canvas, random: np.random.Generator) -> None:
    """Cuts real tissue to a shape without a chest wall."""
    core = erode_mask(canvas.tissue, 8)
    rows, columns = get_bounding_box(core if core.any() else canvas.tissue)
    quarter = (rows.stop - rows.start) // 4
    patch = canvas.pixels[rows.start + quarter : rows.stop - quarter, columns.start : columns.stop]
    patch = patch[:, : max(1, 2 * patch.shape[1] // 3)]
    padding = [(0, length - patch_length) for length, patch_length in zip(core.shape, patch.shape, strict=True)]
    texture = np.pad(patch, padding, "wrap" if random.random() < 0.3 else "symmetric")
    canvas.pixels = texture * _sample_blob(canvas, random)


def _draw_scene(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws textured shapes that occlude each other, whose statistics resemble a photograph's."""
    canvas.pixels = _sample_texture(canvas, random)
    for _ in range(random.integers(4, 16)):
        x, y = _sample_offsets(canvas, random)
        half_width, half_height = (sample_log_uniform(3, 70, random) for _ in range(2))
        inside = compute_shape_depth(x, y, half_width, half_height, random.choice([1, 2, 2, 8]))
        inside += canvas.sample_noise(sample_log_uniform(3, 40, random), random) * random.uniform(0, 4)
        canvas.paint(convert_to_opacity(inside, sample_log_uniform(0.8, 6, random)), _sample_texture(canvas, random))


def _draw_pattern(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws gratings, tiles, grains or text."""
    x, y = _sample_offsets(canvas, random)
    frequency = 1 / sample_log_uniform(0.5, 12, random)
    noise = canvas.sample_noise(sample_log_uniform(0.8, 12, random), random)
    patterns = (np.sin(frequency * x), np.sin(frequency * x) * np.sin(frequency * y), noise, np.abs(noise) - 0.3, 0 * x)
    pattern = np.tanh(sample_log_uniform(1, 20, random) * patterns[random.integers(len(patterns))])
    canvas.pixels = 0.6 * _sample_texture(canvas, random) + random.uniform(0.1, 0.4) * (1 + pattern)
    for _ in range(random.choice([0, 4, 25])):
        text = canvas.draw_text(canvas.sample_point(np.ones_like(x, bool), random), random)
        canvas.paint(text, float(random.integers(2)))


def _draw_radiograph(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws a limb, a head or a chest: smooth soft tissue with bones, and sometimes with lungs."""
    height, width = (length * MASK_MM for length in canvas.pixels.shape)
    x, y = canvas.compute_offsets(np.array([width, height]) * random.uniform(0.3, 0.7, 2), random.normal(0, 0.2))
    half_width = random.uniform(0.2, 0.8) * width
    inside = compute_shape_depth(x, y, half_width, random.uniform(0.35, 1.5) * height, random.uniform(2, 4))
    body = (inside / half_width).clip(0, 1) ** random.uniform(0.1, 0.6)
    pixels = np.full_like(body, random.uniform(0.25, 0.6))
    if random.random() < 0.5:
        lungs = compute_shape_depth(np.abs(x) - 0.45 * half_width, y, 0.33 * half_width, 0.3 * height)
        pixels *= 1 - convert_to_opacity(lungs, 8) * (0.6 + 0.06 * canvas.sample_noise(2.5, random))
        pixels += 0.12 * convert_to_opacity(np.sin((y - 0.005 * x**2) / random.uniform(2, 5)), 0.5)
    trabeculae = 1 + random.uniform(0, 0.15) * canvas.sample_noise(1.2, random)
    for _ in range(random.integers(2, 10)):
        axial, lateral = _sample_offsets(canvas, random, inside > 0)
        radius = sample_log_uniform(3, 18, random)
        bone = compute_shape_depth(axial, lateral, radius * random.uniform(1.5, 9), radius, random.uniform(2, 5))
        cortex = np.exp(-bone.clip(0) / (0.3 * radius)) * random.uniform(0, 1)
        pixels += random.uniform(0.1, 0.25) * convert_to_opacity(bone) * (trabeculae + cortex)
    canvas.pixels = body * pixels


def _draw_phantom(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws a rectangular slab at the chest wall with a few inserts, as quality control uses."""
    x, y = canvas.compute_offsets(np.array([0, len(canvas.pixels) * MASK_MM / 2]))
    slab = compute_shape_depth(x, y, random.uniform(60, 200), random.uniform(45, 150), 12)
    pixels = 0.5 + random.uniform(0, 0.03) * canvas.sample_noise(MASK_MM, random)
    for _ in range(random.integers(3, 16)):
        axial, lateral = _sample_offsets(canvas, random, slab > 0)
        half_width, half_height = (sample_log_uniform(1, 20, random) for _ in range(2))
        insert = compute_shape_depth(axial, lateral, half_width, half_height, random.choice([2, 12]))
        pixels += random.uniform(-0.1, 0.3) * convert_to_opacity(insert)
    canvas.pixels = pixels * convert_to_opacity(slab)


def _sample_blob(canvas: Canvas, random: np.random.Generator) -> np.ndarray:
    """Returns the opacity of a rounded shape in the middle of the image."""
    size_mm = np.array(canvas.pixels.shape[::-1]) * MASK_MM
    half_width = random.uniform(0.18, 0.49) * size_mm.min()
    x, y = canvas.compute_offsets(size_mm / 2)
    inside = compute_shape_depth(x, y, half_width, min(half_width * random.uniform(0.7, 1.3), 0.49 * size_mm[1]))
    inside += canvas.sample_noise(25, random) * random.uniform(0, 5) * random.integers(2)
    return convert_to_opacity(inside, sample_log_uniform(0.8, 12, random))


def _sample_texture(canvas: Canvas, random: np.random.Generator) -> np.ndarray:
    texture = random.uniform(0.1, 0.9) + random.uniform(0, 0.15) * canvas.sample_noise(60, random)
    noise = canvas.sample_noise(sample_log_uniform(0.8, 10, random), random)
    return texture + sample_log_uniform(0.002, 0.15, random) * noise


def _sample_offsets(
    canvas: Canvas, random: np.random.Generator, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pixel's offsets from a random point of `mask`, or of the image, on randomly turned axes."""
    centre = canvas.sample_point(np.ones_like(canvas.labels) if mask is None else mask, random)
    return canvas.compute_offsets(centre, random.uniform(0, np.pi) * (random.random() < 0.7))
