"""Draws implants and devices on a real mammogram, and the bright things in tissue that must not be taken for them."""

import numpy as np

from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.masks import MASK_MM, get_bounding_box
from cadnode.training.content.canvas import Canvas, compute_shape_depth, convert_to_opacity
from cadnode.training.data.augmentation import sample_log_uniform


def draw_implant(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws an implant that rises from the chest wall: opaque as silicone is, or translucent as saline is."""
    rows, columns = get_bounding_box(canvas.tissue)
    half_height = random.uniform(35, 75)
    depth = min(random.uniform(14, 95), 0.9 * (columns.stop - columns.start) * MASK_MM + 1)
    behind_wall = random.uniform(-0.4, 0.4) * depth * random.integers(2)
    middle = (rows.start + random.uniform(0.35, 0.65) * (rows.stop - rows.start)) * MASK_MM
    x, y = canvas.compute_offsets(np.array([columns.start * MASK_MM - behind_wall, middle]), random.normal(0, 0.08))
    half_width = depth + behind_wall
    inside = compute_shape_depth(x, y, half_width, half_height, random.uniform(1.9, 2.6))
    inside += canvas.sample_noise(35, random) * random.uniform(0, 2) * random.integers(2)
    opacity = convert_to_opacity(inside, random.uniform(0.8, 1.8))
    opacity[:, : columns.start] = 0
    thickness = (inside / min(half_width, half_height)).clip(0, 1) ** 0.4
    level = _sample_opaque_level(canvas, random)
    intensity = level * (1 - random.uniform(0, 0.3) * random.integers(2) * (1 - thickness))
    if random.random() < 0.35:
        intensity += random.uniform(0.1, 0.5) * (canvas.pixels - canvas.pixels[canvas.tissue].mean())
        for _ in range(random.integers(5)):  # folds of the shell
            start = canvas.sample_point(inside > 0, random)
            intensity += 0.06 * canvas.draw_curve(start, random.uniform(0, 7), random.uniform(15, 50), 1, random)
    canvas.paint(opacity, intensity + _sample_grain(canvas, random), Content.IMPLANT)


def draw_device(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws a pacemaker, a port or a loop recorder: plain or with inner structure, and often with its leads."""
    tissue = canvas.tissue
    if random.random() < 0.5:  # most lie high on the chest
        rows, _ = get_bounding_box(tissue)
        tissue[(2 * rows.start + rows.stop) // 3 :] = False
    centre, angle = canvas.sample_point(tissue, random), random.uniform(0, 2 * np.pi)
    x, y = canvas.compute_offsets(centre, angle)
    half_width = sample_log_uniform(5.5, 28, random)
    half_height = half_width * random.choice([1, random.uniform(0.65, 1)])
    if random.random() < 0.1:
        half_width, half_height = random.uniform(20, 32), random.uniform(3.8, 10)
    inside = compute_shape_depth(x, y, half_width, half_height, random.choice([2, 2, random.uniform(2, 6)]))
    level = _sample_opaque_level(canvas, random)
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        start = centre + 0.9 * half_width * np.array([np.cos(angle), np.sin(angle)])
        lead = canvas.draw_curve(start, angle, random.uniform(6, 130), int(random.integers(1, 4)), random)
        canvas.paint(lead, canvas.pixels + random.uniform(0.4, 1) * (level - canvas.pixels).clip(0.1), Content.DEVICE)

    attenuation = np.ones_like(inside)
    structure = random.choice(["plain", "septum", "parts"], p=[0.35, 0.35, 0.3])
    if structure == "septum":
        for _ in range(random.integers(1, 3)):
            ring = convert_to_opacity(inside - random.uniform(0.12, 0.6) * half_height)
            attenuation += ring * (random.uniform(0.05, 0.9) - attenuation)
        if random.random() < 0.3:  # a plastic body around a metal chamber
            attenuation = 1.3 - attenuation
    elif structure == "parts":
        attenuation *= random.uniform(0.5, 1)
        for _ in range(random.integers(2, 14)):
            offset_x, offset_y = (random.uniform(-0.8, 0.8, 2) * (half_width, half_height)).tolist()
            sides = (random.uniform(0.05, 0.6, 2) * half_height + 0.5).tolist()
            part = convert_to_opacity(np.minimum(sides[0] - np.abs(x - offset_x), sides[1] - np.abs(y - offset_y)))
            attenuation += part * (random.uniform(0.4, 1.1) - attenuation)
        if random.random() < 0.25:
            attenuation -= random.uniform(0.05, 0.3) * np.sin(x / random.uniform(0.5, 3)).clip(0)
    behind = canvas.pixels if random.random() < 0.6 else float(canvas.pixels[canvas.tissue].mean())
    intensity = behind + attenuation * (level - behind) + _sample_grain(canvas, random)
    canvas.paint(convert_to_opacity(inside, random.uniform(0.8, 1.3)), intensity, Content.DEVICE)


def draw_dense_mass(canvas: Canvas, random: np.random.Generator) -> None:
    """Adds a mass. Unlike a device, it is domed and shows the tissue's texture, or it saturates behind a soft edge."""
    x, y = canvas.compute_offsets(canvas.sample_point(canvas.tissue, random), random.uniform(0, np.pi))
    radius = sample_log_uniform(6, 55, random)
    inside = compute_shape_depth(x, y, radius * random.uniform(1, 1.4), radius)
    inside += canvas.sample_noise(radius, random) * random.uniform(0, 0.15) * radius * random.integers(2)
    if random.random() < 0.5:
        profile = random.uniform(0.3, 1.3) * convert_to_opacity(inside, sample_log_uniform(4, 4 + radius, random))
        canvas.pixels += profile * canvas.tissue
    else:  # circumscribed
        dome = (1 - (1 - inside / radius).clip(0, 1) ** 2) ** random.uniform(0.2, 0.6)
        canvas.paint(random.uniform(0.35, 0.75) * dome * canvas.tissue, random.uniform(0.8, 1.1))


def draw_small_object(canvas: Canvas, random: np.random.Generator) -> None:
    """Draws a scar's wire, a mole's ring, a pellet or coarse calcifications. All keep the label of tissue."""
    centre = canvas.sample_point(canvas.tissue, random)
    distance = np.hypot(*canvas.compute_offsets(centre))
    shapes = (
        canvas.draw_curve(centre, random.uniform(0, 7), random.uniform(4, 90), 1, random),
        convert_to_opacity(random.uniform(0.2, 0.6) - np.abs(distance - random.uniform(4, 9))),
        convert_to_opacity(random.uniform(0.8, 2.5) - distance),
        convert_to_opacity(3 * canvas.sample_noise(4, random) - distance**2 / random.uniform(10, 60)),
    )
    canvas.paint(shapes[random.integers(len(shapes))] * random.uniform(0.3, 1), 1)


def _sample_opaque_level(canvas: Canvas, random: np.random.Generator) -> float:
    """Returns an intensity from well above the brightest tissue to beyond saturation."""
    return random.uniform(min(1, 1.25 * float(np.percentile(canvas.pixels[canvas.tissue], 98))), 1.15)


def _sample_grain(canvas: Canvas, random: np.random.Generator) -> np.ndarray:
    return canvas.sample_noise(MASK_MM, random) * random.uniform(0, 0.008) * random.integers(2)
