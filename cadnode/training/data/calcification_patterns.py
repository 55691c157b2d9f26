"""Synthesizes patterns of calcification in a tile at DETAIL_MM: suspicious groups, and the typically benign ones.

The patterns are those of the BI-RADS lexicon. They are used for training only, never for evaluation.
"""

import cv2
import numpy as np

from cadnode.reader.preprocessing.geometry import build_rotation
from cadnode.training.data.synthetic_calcifications import (
    clip_to_tile,
    draw_fine_calcifications,
    estimate_noise_level,
    generate_smooth_noise,
)


def synthesize_suspicious_group(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Adds five or more fine calcifications of unequal size and density, grouped or along a duct."""
    count = round(np.exp(random.uniform(np.log(5), np.log(70))))
    spread = random.uniform(2.2, 6) * np.sqrt(count)
    narrowness = random.uniform(0.45, 1) if random.random() < 0.75 else random.uniform(0.2, 0.4)
    offsets = random.normal(0, spread, (count, 2)) * (1, narrowness)
    points = clip_to_tile(tile, centre + offsets @ build_rotation(random.uniform(0, np.pi)))
    brightness = np.exp(random.uniform(1.4, 2.9))
    return tile + draw_fine_calcifications(tile.shape, points, random) * np.float32(
        estimate_noise_level(tile) * brightness
    )


def synthesize_benign_pattern(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Adds a calcified artery, large rods, rims, popcorn, or calcifications that are too few or too far apart."""
    patterns = (
        _draw_artery,
        _draw_artery,
        _draw_artery,
        _draw_rods,
        _draw_rims,
        _draw_rims,
        _draw_popcorn,
        _draw_isolated,
        _draw_scattered,
        _draw_scattered,
    )
    layer = patterns[random.integers(len(patterns))](tile, centre, random)
    return (tile + estimate_noise_level(tile) * layer).astype(np.float32)


def _draw_artery(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns a winding tube with calcified walls, rings and gaps."""
    headings = random.uniform(0, np.pi) + np.cumsum(random.normal(0, random.uniform(0.05, 0.25), 41))
    path = np.cumsum(6 * np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
    path += centre - path[20]
    half_length = random.integers(3, 21)
    distance = _compute_path_distance(tile.shape, [path[20 - half_length : 21 + half_length]])
    radius = random.uniform(1.2, 9)
    wall = np.exp(-(((distance - radius) / random.uniform(0.8, 1.5)) ** 2))
    tube = wall + random.uniform(0.3, 1) * (distance < radius)
    grainy = np.clip(
        random.uniform(-0.1, 1) + 0.7 * generate_smooth_noise(tile.shape, random.uniform(0.7, 1.6), random), 0, 2
    )
    gaps = np.clip(random.uniform(0.3, 2) + generate_smooth_noise(tile.shape, 8, random), 0, 1)
    return np.exp(random.uniform(1.2, 3.2)) * tube * grainy * gaps


def _draw_rods(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns smooth, thick rods that point roughly one way."""
    direction = random.uniform(0, np.pi)
    rods = []
    for middle in [centre, *random.normal(centre, 40, (random.integers(0, 7), 2))]:
        angle = direction + random.normal(0, 0.25)
        half = random.uniform(6, 30) * np.array([np.cos(angle), np.sin(angle)])
        rods.append(np.array([middle - half, middle + half]))
    shape = _compute_path_distance(tile.shape, rods) < random.uniform(1.8, 5)
    return _apply_coarse_density(shape.astype(np.float32), random)


def _draw_rims(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns a few round calcifications, most with a lucent centre."""
    layer = np.zeros(tile.shape, np.float32)
    rows, columns = np.indices(tile.shape, np.float32)
    for row, column in [centre, *random.normal(centre, random.uniform(8, 30), (random.integers(0, 4), 2))]:
        radius = 3 + random.exponential(3)
        distance = np.hypot((rows - row) * random.uniform(0.8, 1.25), columns - column)
        rim = np.exp(-(((distance - radius) / 1.3) ** 2))
        layer = np.maximum(layer, np.maximum(rim, random.uniform(0.1, 1) * (distance < radius)))
    return _apply_coarse_density(layer, random)


def _draw_popcorn(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns coarse, irregular lumps."""
    rows, columns = np.indices(tile.shape, np.float32)
    normalized_distance = np.hypot(rows - centre[0], columns - centre[1]) / random.uniform(5, 22)
    lumps = generate_smooth_noise(tile.shape, random.uniform(1.8, 4), random) + 1.2 - 1.5 * normalized_distance**2 > 0
    return _apply_coarse_density(lumps.astype(np.float32), random)


def _draw_isolated(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns one to three fine calcifications."""
    points = clip_to_tile(tile, random.normal(centre, random.uniform(3, 18), (random.integers(1, 4), 2)))
    return draw_fine_calcifications(tile.shape, points, random) * np.exp(random.uniform(1.3, 3.4))


def _draw_scattered(tile: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns fine calcifications that lie evenly over the whole tile."""
    points = np.vstack([centre, random.uniform(0, len(tile), (random.integers(2, 18), 2))])
    return draw_fine_calcifications(tile.shape, clip_to_tile(tile, points), random) * np.exp(random.uniform(1.2, 2.9))


def _apply_coarse_density(shape: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Gives a coarse calcification's shape its high, slightly uneven density."""
    uneven = 1 + random.uniform(0, 0.3) * generate_smooth_noise(shape.shape, 1.3, random)
    return cv2.GaussianBlur(shape * uneven, (0, 0), random.uniform(0.5, 1)) * np.exp(random.uniform(2.2, 4.3))


def _compute_path_distance(shape: tuple[int, ...], paths: list[np.ndarray]) -> np.ndarray:
    """Returns each pixel's distance from the nearest of some paths of (row, column) points."""
    canvas = np.ones(shape, np.uint8)
    cv2.polylines(canvas, [path[:, ::-1].round().astype(np.int32) for path in paths], False, (0,))
    return np.minimum(cv2.distanceTransform(canvas, cv2.DIST_L2, 5), len(canvas))
