"""Synthesizes calcifications in real tiles of tissue at DETAIL_MM.

They are used for training only, never for evaluation.
"""

import cv2
import numpy as np

_MAX_RADIUS_PX = 7  # of one calcification, from its centre


def synthesize_calcifications(tile: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Adds a loose group of calcifications to a tile. Returns it, and their (row, column)."""
    spread = random.uniform(8, 25)
    points = random.normal(len(tile) / 2, spread, (random.integers(3, 22), 2))
    points = clip_to_tile(tile, points)
    brightness = estimate_noise_level(tile) * np.exp(random.uniform(1.1, 2.6))
    return tile + draw_fine_calcifications(tile.shape, points, random) * brightness, points


def synthesize_vessel(tile: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Adds a vessel whose walls are calcified in patches."""
    rows, columns = np.indices(tile.shape, np.float32) - len(tile) / 2
    axial, lateral = _rotate_coordinates(rows, columns, random.uniform(0, np.pi))
    radius = random.uniform(2, 10)
    lateral = np.abs(lateral + random.uniform(0, 6) * np.sin(axial / random.uniform(12, 40)))
    lumen = np.sqrt(np.clip(1 - (lateral / radius) ** 2, 0, 1))
    wall = np.exp(-(((lateral - radius) / random.uniform(0.9, 1.6)) ** 2)) + 0.45 * (lateral < radius)
    plaques = np.clip(
        random.uniform(0.1, 1.2) + 0.6 * generate_smooth_noise(tile.shape, random.uniform(0.9, 2), random), 0, 2
    )
    vessel = random.uniform(0, 6) * lumen + np.exp(random.uniform(0.7, 2.8)) * wall * plaques
    return (tile + estimate_noise_level(tile) * vessel).astype(np.float32)


def draw_fine_calcifications(shape: tuple[int, ...], points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns a layer with a small, slightly elongated spot of about unit height at each point."""
    layer = np.zeros(shape, np.float32)
    rows, columns = np.mgrid[-_MAX_RADIUS_PX : _MAX_RADIUS_PX + 1, -_MAX_RADIUS_PX : _MAX_RADIUS_PX + 1]
    for point in points:
        row, column = point.round().astype(int)
        axial, lateral = _rotate_coordinates(
            rows + row - point[0], columns + column - point[1], random.uniform(0, np.pi)
        )
        width = 0.55 + random.exponential(0.4)
        length = min(3, width * (1 + random.exponential(0.35)))
        squared_distance = (axial / length) ** 2 + (lateral / min(2.5, width)) ** 2
        spot = np.exp(-((squared_distance / 2) ** random.uniform(1, 1.6))) * random.uniform(
            0.8, 1.2, squared_distance.shape
        )
        layer[rows + row, columns + column] += spot * np.exp(random.normal(0, 0.3))
    return layer


def clip_to_tile(tile: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Moves points far enough into a tile for a whole calcification to be drawn there."""
    return points.clip(_MAX_RADIUS_PX + 1, len(tile) - _MAX_RADIUS_PX - 2)


def _rotate_coordinates(rows: np.ndarray, columns: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns coordinates parallel and perpendicular to the direction `angle`."""
    cosine = np.float32(np.cos(angle))
    sine = np.float32(np.sin(angle))
    return rows * cosine + columns * sine, columns * cosine - rows * sine


def generate_smooth_noise(shape: tuple[int, ...], sigma_px: float, random: np.random.Generator) -> np.ndarray:
    """Returns smooth noise with a deviation of 1."""
    noise = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), sigma_px)
    return noise / noise.std()


def estimate_noise_level(tile: np.ndarray) -> float:
    """Returns the deviation of the finest detail."""
    return 1.48 * float(np.median(np.abs(tile - cv2.GaussianBlur(tile, (0, 0), 2)))) + 1e-3
