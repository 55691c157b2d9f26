"""Synthesizes bright objects that are no lesions in real tissue: coarse calcifications, markers, clips and devices."""

import cv2
import numpy as np

from cadnode.reader.preprocessing.geometry import build_rotation
from cadnode.training.data.augmentation import sample_log_uniform

_MAX_INTENSITY = 8.0  # standard deviations of the breast's tissue, at which preprocessing clips


def sample_object_diameter(random: np.random.Generator) -> float:
    """Samples the diameter of an object, in millimetres."""
    return sample_log_uniform(5, 55, random)


def synthesize_benign_object(
    crop: np.ndarray, offsets: np.ndarray, diameter_mm: float, random: np.random.Generator
) -> np.ndarray:
    """Adds an object of about that diameter to a crop whose pixels lie at `offsets` (x, y in mm) from its centre."""
    draw_functions = (
        (_draw_device,) if diameter_mm > 24 else (_draw_popcorn, _draw_popcorn, _draw_skin_marker, _draw_clips)
    )
    draw = draw_functions[random.integers(len(draw_functions))]
    shape = draw(offsets, diameter_mm / 2, random).astype(np.float32)
    opacity = cv2.GaussianBlur(shape, (0, 0), random.uniform(0.4, 0.9))
    level = np.float32(random.uniform(2.5, _MAX_INTENSITY))
    return crop + opacity * np.maximum(level - crop, 0)


def _draw_popcorn(offsets: np.ndarray, radius_mm: float, random: np.random.Generator) -> np.ndarray:
    """Returns a few coarse lumps, as in an involuting fibroadenoma."""
    shape = np.zeros(offsets.shape[:2], bool)
    for centre in random.normal(0, 0.3 * radius_mm, (random.integers(1, 9), 2)):
        lump_radius = random.uniform(0.8, max(1.2, 0.35 * radius_mm))
        stretch = random.uniform(0.7, 1.4, 2)
        shape |= np.linalg.norm((offsets - centre) * stretch, axis=-1) < lump_radius
    return shape


def _draw_skin_marker(offsets: np.ndarray, radius_mm: float, random: np.random.Generator) -> np.ndarray:
    """Returns a pellet on the nipple, or a ring round a mole."""
    distance = np.linalg.norm(offsets, axis=-1)
    if random.random() < 0.5:
        return distance < random.uniform(0.8, 1.8)
    return np.abs(distance - radius_mm) < random.uniform(0.3, 0.8)


def _draw_clips(offsets: np.ndarray, radius_mm: float, random: np.random.Generator) -> np.ndarray:
    """Returns short metal bars, as a biopsy or an operation leaves."""
    shape = np.zeros(offsets.shape[:2], bool)
    for centre in random.normal(0, 0.4 * radius_mm, (random.integers(1, 5), 2)):
        axial, lateral = _rotate_randomly(offsets - centre, random)
        shape |= (np.abs(axial) < random.uniform(1.5, 4)) & (np.abs(lateral) < random.uniform(0.3, 0.7))
    return shape


def _draw_device(offsets: np.ndarray, radius_mm: float, random: np.random.Generator) -> np.ndarray:
    """Returns the rounded case of a pacemaker, a port or a loop recorder."""
    axial, lateral = _rotate_randomly(offsets, random)
    squareness = random.uniform(2, 4)
    half_width = radius_mm * random.uniform(0.3, 1)
    return np.abs(axial / radius_mm) ** squareness + np.abs(lateral / half_width) ** squareness < 1


def _rotate_randomly(offsets: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns the offsets parallel and perpendicular to a random direction."""
    rotated = offsets @ build_rotation(random.uniform(0, np.pi))
    return rotated[..., 0], rotated[..., 1]
