"""Draws artefacts on real mammograms at full resolution, independently of the drawings that training uses."""

from dataclasses import replace

import cv2
import numpy as np

from cadnode.reader.preprocessing.masks import MASK_MM


def compute_frame_coordinates(mammogram, breast):
    """The x and y of each stored pixel in the frame of `breast`, in mm."""
    to_frame = breast.to_stored.invert()
    rows, columns = (np.arange(length, dtype=np.float32) + 0.5 for length in mammogram.pixels.shape)
    return [
        float(along_x) * columns[None] + float(along_y) * rows[:, None] + float(offset)
        for (along_x, along_y), offset in zip(to_frame.linear, to_frame.offset, strict=True)
    ]


def sample_tissue_point(breast, random):
    """A point of the frame at least 20 mm inside the tissue, or as far as any is."""
    points = np.argwhere(breast.depth_mm >= min(20, breast.depth_mm.max()))
    return (random.choice(points)[::-1] + 0.5) * MASK_MM


def is_searched(breast, stored_point):
    column, row = breast.to_stored.invert()(stored_point) / MASK_MM
    row_count, column_count = breast.mask.shape
    return bool(0 <= row < row_count and 0 <= column < column_count and breast.mask[int(row), int(column)])


def replace_pixels(mammogram, pixels):
    return replace(mammogram, pixels=pixels.clip(0, mammogram.pixels.max()).astype(mammogram.pixels.dtype))


def add_paddle_edge(mammogram, strip_mm, band_mm, crosses_air):
    """Adds a dark strip and a saturated band above the first row, as a small paddle does on a large detector."""
    pixels, white = mammogram.pixels, mammogram.pixels.max()
    strip_px, band_px = (round(length / mammogram.row_spacing_mm) for length in (strip_mm, band_mm))
    extended = np.pad(pixels, ((strip_px + band_px, 0), (0, 0)), "reflect").astype(np.float32)
    extended[:strip_px] *= 0.12
    is_covered = (pixels[band_px] > 0.02 * white) | crosses_air
    fade = np.linspace(3, 0, band_px + band_px // 2)[:, None].clip(max=1)
    extended[strip_px : strip_px + len(fade)] += white * fade * is_covered
    return replace_pixels(mammogram, extended)


def add_port(mammogram, breast, centre_mm, radius_mm):
    """Adds a metal ring with a septum, a stem and a catheter, and the halo that edge enhancement gives them."""
    x, y = compute_frame_coordinates(mammogram, breast)
    x, y = x - float(centre_mm[0]), y - float(centre_mm[1])
    distance = np.hypot(x, y)
    metal = np.where(distance < 0.55 * radius_mm, 0.45, distance < radius_mm).astype(np.float32)
    is_outside = (distance >= radius_mm) & (y < 0)
    metal[is_outside & (np.abs(x + 0.004 * y**2) < 1.1)] = 0.35
    metal[is_outside & (np.abs(x) < 1.6) & (y > -radius_mm - 7)] = 1
    halo = cv2.GaussianBlur(metal, (0, 0), 1.5 / mammogram.row_spacing_mm)
    return replace_pixels(mammogram, mammogram.pixels + float(mammogram.pixels.max()) * (1.3 * metal - 0.4 * halo))


def add_oval(mammogram, breast, centre_mm, half_sides_mm, brightness=1.0):
    """Adds an opaque oval: a pacemaker, or an implant if it is large and centred on the chest wall."""
    x, y = compute_frame_coordinates(mammogram, breast)
    is_inside = np.hypot((x - centre_mm[0]) / half_sides_mm[0], (y - centre_mm[1]) / half_sides_mm[1]) < 1
    return replace_pixels(mammogram, np.where(is_inside, brightness * mammogram.pixels.max(), mammogram.pixels))


def add_implant(mammogram, breast):
    height_mm, depth_mm = np.array(breast.mask.shape) * MASK_MM
    return add_oval(mammogram, breast, (0, height_mm / 2), (max(30, 0.55 * depth_mm), max(40, 0.28 * height_mm)), 0.95)
