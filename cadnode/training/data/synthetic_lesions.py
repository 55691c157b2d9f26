"""Synthesizes masses and distortions in real normal tissue. They are used for training only, never for evaluation."""

import cv2
import numpy as np

_HARMONICS = np.arange(2, 10)
_SUBPIXEL_BITS = 4


def synthesize_mass(
    crop: np.ndarray, offsets: np.ndarray, diameter_mm: float, background: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Adds a mass to a crop whose pixels lie at `offsets` (x, y in mm) from its centre. Returns the crop and mask."""
    directions = np.linspace(-np.pi, np.pi, 180)
    waves = np.cos(np.outer(directions, _HARMONICS) + random.uniform(0, 2 * np.pi, len(_HARMONICS)))
    amplitudes = random.normal(0, random.uniform(0.1, 0.35), len(_HARMONICS)) / _HARMONICS**1.2
    radii = np.exp(waves @ amplitudes) * diameter_mm / 2
    angle = np.arctan2(offsets[..., 1], offsets[..., 0])
    normalized_distance = np.linalg.norm(offsets, axis=-1) / np.interp(angle, directions, radii)
    mask = ((normalized_distance < 1) & (crop > background + 0.2)).astype(np.float32)

    thickness = mask * np.sqrt(np.clip(1 - normalized_distance ** random.uniform(2, 7), 0, 1)).astype(np.float32)
    thickness = cv2.GaussianBlur(thickness, (0, 0), random.uniform(0.5, 2.5))
    brightness = random.uniform(0.7, 2.8)
    displaced_texture = random.uniform(0, 0.5) * (crop - cv2.GaussianBlur(crop, (0, 0), 6))
    return crop + thickness * (brightness - displaced_texture), mask


def synthesize_distortion(
    crop: np.ndarray, centre_px: np.ndarray, radius_px: float, background: float, random: np.random.Generator
) -> np.ndarray:
    """Warps `crop` towards `centre_px`, so that its texture radiates from there, and adds a few spicules."""
    centre_x, centre_y = (centre_px - 0.5).astype(np.float32)
    indices = np.arange(len(crop), dtype=np.float32)
    x, y = np.meshgrid(indices - centre_x, indices - centre_y)
    normalized_distance = np.hypot(x, y) / np.float32(radius_px)
    texture = crop - cv2.GaussianBlur(crop, (0, 0), min(8.0, radius_px / 6))

    def warp_radially(amount: float) -> np.ndarray:
        stretch = 1 + np.float32(amount) / (normalized_distance + 0.25) * np.exp(-((normalized_distance / 1.5) ** 2))
        columns = x * stretch + centre_x
        rows = y * stretch + centre_y
        return cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def measure_contrast(pixels: np.ndarray) -> float:
        return float(np.median(np.abs(pixels[normalized_distance < 1.5]))) + 0.005

    warp_strength = random.uniform(0.3, 0.9)
    rays = np.mean([warp_radially(warp_strength * fraction) for fraction in np.linspace(0.4, 1, 5)], axis=0)
    phase = random.integers(1, 3) * np.arctan2(y, x) + random.uniform(0, 7)
    sectors = np.clip(0.8 + 0.5 * np.cos(phase), 0, 1)
    weight = np.exp(-((normalized_distance / 1.4) ** 4)) * sectors * random.uniform(0.5, 1)
    contrast = measure_contrast(texture)
    rays *= 0.7 * random.uniform(1.2, 2.2) * contrast / measure_contrast(rays)

    spicules = _draw_spicules(crop.shape, centre_px, radius_px, random) * np.exp(-((normalized_distance / 1.4) ** 2))
    core = random.uniform(-1, 4) * np.exp(-((normalized_distance / random.uniform(0.2, 0.6)) ** 2))
    change = weight * (rays - 0.7 * texture) + contrast * (random.uniform(3, 11) * spicules + core)
    in_breast = np.clip(2 * (crop - background), 0, 1)
    return (crop + change * in_breast).astype(np.float32)


def _draw_spicules(
    shape: tuple[int, ...], centre_px: np.ndarray, radius_px: float, random: np.random.Generator
) -> np.ndarray:
    """Draws slightly bent lines that radiate from a point, most of them bright."""
    lines = np.zeros(shape, np.float32)
    for direction in random.uniform(0, 2 * np.pi, random.integers(4, 22)):
        steps = np.linspace(random.uniform(0.05, 0.4), random.uniform(0.7, 1.9), 5)
        bent = direction + random.normal(0, 0.12) * steps
        origin = centre_px + random.normal(0, 0.08 * radius_px, 2)
        path = origin + (radius_px * steps * [np.cos(bent), np.sin(bent)]).T
        brightness = random.uniform(0.3, 1) * random.choice([1, 1, 1, -1])
        corners = (path * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(lines, [corners], False, (brightness,), shift=_SUBPIXEL_BITS)
    sigma = max(0.6, radius_px * random.uniform(0.015, 0.04))
    return cv2.GaussianBlur(lines, (0, 0), sigma) * sigma
