"""Augmentation of a crop's pose, and of a whole batch's intensities, which imitates what differs between manufacturers.

Intensities change on the batch's device, with PyTorch's random generator. Internally, images are
(count, 1, rows, columns) with the background at 0.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cadnode.reader.inference.device import add_channel_dimension
from cadnode.reader.preprocessing.geometry import build_rotation
from cadnode.training.recipe import Augmentation

_INTENSITY_RANGE = (-4, 8)  # to which preprocessing clips, in standard deviations


def sample_log_uniform(low: float, high: float, random: np.random.Generator) -> float:
    """Returns a number from `low` to `high`, whose logarithm is uniform."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def sample_pose(random: np.random.Generator, limits: Augmentation) -> np.ndarray:
    """Returns a random 2 x 2 matrix of mirroring, rotation, zoom and shear within limits."""
    rotation = build_rotation(np.radians(random.uniform(-1, 1) * limits.rotation_degrees))
    shear = np.array([[1, random.uniform(-1, 1) * limits.shear], [0, 1]])
    mirroring = np.diag([2 * random.integers(2) - 1, 1])
    zoom = 1 + random.uniform(-1, 1) * limits.zoom
    return rotation @ shear @ mirroring * zoom


@torch.no_grad()
def augment_intensity(
    crops: Tensor, background: Tensor, limits: Augmentation, is_donor: Tensor | None = None
) -> Tensor:
    """Returns crops (count, rows, columns) as a network's input, with random changes to their intensities.

    background is each crop's background level. is_donor marks the crops without a lesion, whose texture may be
    overlaid.
    """
    background_level = background[:, None, None, None]
    pixels = (crops[:, None].float() - background_level).clamp(min=0)
    mask = (5 * pixels).clamp(max=1)
    mean, deviation = _compute_moments(pixels, mask)
    if is_donor is not None:
        pixels = _overlay_tissue(pixels, mask, is_donor, limits.overlay)
    if limits.tone:
        pixels = _simulate_vendor_processing(pixels, mask, limits.strength)
    pixels = pixels.lerp(_blur(pixels, 1), _sample_gate(pixels, limits.coarsened) * _sample_uniform(pixels, 0.4, 1))

    # Preprocessing would standardize the changed image again, so the moments are restored, up to a random error.
    new_mean, new_deviation = _compute_moments(pixels, mask)
    jitter = limits.strength * limits.tone
    gain = deviation / new_deviation * _sample_uniform(pixels, -0.25 * jitter, 0.25 * jitter).exp()
    offset = mean + background_level + _sample_uniform(pixels, -0.4 * jitter, 0.4 * jitter)
    return add_channel_dimension(((pixels - new_mean) * gain + offset).clamp(*_INTENSITY_RANGE)[:, 0])


def _simulate_vendor_processing(pixels: Tensor, mask: Tensor, strength: float) -> Tensor:
    pixels = _equalize_thickness(pixels, mask, strength)
    pixels = _apply_tone_curve(pixels, mask, strength)
    pixels = _scale_frequency_bands(pixels, mask, strength)
    _, deviation = _compute_moments(pixels, mask)
    skin_line = (mask - _blur(mask, 2)).clamp(min=0) * (_blur(mask, 4) > 0.2) * (_blur(mask, 4) < 0.8)
    pixels = pixels + skin_line * deviation * _sample_gate(pixels, 0.3) * _sample_uniform(pixels, 0, 9 * strength)
    noise = torch.randn_like(pixels)
    noise = noise.lerp(2.5 * _blur(noise, 1), _sample_uniform(pixels, 0, 1))
    noise_level = deviation * _sample_gate(pixels, 0.5) * _sample_uniform(pixels, 0, 0.2 * strength)
    return (pixels + noise * noise_level * mask).clamp(min=0)


def _equalize_thickness(pixels: Tensor, mask: Tensor, strength: float) -> Tensor:
    """Flattens the fall in brightness towards the skin, as digital processing does, or steepens it, as film does."""
    mean, _ = _compute_moments(pixels, mask)
    local_mean = _blur(pixels * mask, 16) / (_blur(mask, 16) + 1e-3)
    amount = _sample_gate(pixels, 0.4) * _sample_uniform(pixels, 0, 0.7 * strength)
    pixels = (pixels + amount * mask * (mean - local_mean)).clamp(min=0)
    thickness = (2 * _blur(mask, 16) - 0.8).clamp(0.1, 1)
    return pixels * thickness ** (_sample_gate(pixels, 0.15) * _sample_uniform(pixels, 0, strength))


def _apply_tone_curve(pixels: Tensor, mask: Tensor, strength: float) -> Tensor:
    """Applies a random gamma, and in some crops a soft window that saturates dense tissue."""
    mean, _ = _compute_moments(pixels, mask)
    pixels = (pixels / (mean + 1e-3)) ** _sample_uniform(pixels, -0.6 * strength, 0.7 * strength).exp()
    mean, deviation = _compute_moments(pixels, mask)
    centre = mean + deviation * _sample_uniform(pixels, -0.5, 1)
    width = deviation * _sample_uniform(pixels, 1.2, 3.5)
    windowed = width * (((pixels - centre) / width).tanh() + (centre / width).tanh())
    return pixels.lerp(windowed, _sample_gate(pixels, 0.35 * strength))


def _scale_frequency_bands(pixels: Tensor, mask: Tensor, strength: float) -> Tensor:
    """Gives four octaves of detail random gains. A third of the crops get strong edge enhancement."""
    enhancement = _sample_gate(pixels, 0.33) * _sample_uniform(pixels, 0, 1.1)
    result = finer = pixels
    for factor, enhancement_weight in ((1, 1), (2, 1), (4, 0.7), (8, 0.4)):
        coarser = _blur(pixels, factor)
        log_gain = strength * (_sample_uniform(pixels, -0.45, 0.45) + enhancement_weight * enhancement)
        result = result + (finer - coarser) * log_gain.expm1() * mask
        finer = coarser
    return result.clamp(min=0)


def _overlay_tissue(pixels: Tensor, mask: Tensor, is_donor: Tensor, probability: float) -> Tensor:
    """Adds another crop's texture. A mammogram is a projection, so this is how more tissue in the beam appears."""
    texture = (pixels - _blur(pixels, 8)) * _blur(mask, 8) ** 8
    contrast = (texture.abs().sum((2, 3), keepdim=True) + 1) / (mask.sum((2, 3), keepdim=True) + 1)
    donors = (torch.rand(len(pixels), len(pixels), device=pixels.device) + is_donor.float()).argmax(1)
    amount = _sample_gate(pixels, probability) * _sample_uniform(pixels, 0.3, 0.9)
    amount = amount * is_donor.float()[donors, None, None, None] * (contrast / contrast[donors]).clamp(0.3, 2)
    return (pixels + amount * pixels.clamp(max=1) * texture[donors]).clamp(min=0)


def _compute_moments(pixels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each crop's mean and standard deviation within mask."""
    area = mask.sum((2, 3), keepdim=True) + 1e-3
    mean = (pixels * mask).sum((2, 3), keepdim=True) / area
    return mean, (((pixels - mean) ** 2 * mask).sum((2, 3), keepdim=True) / area).sqrt() + 1e-2


def _blur(pixels: Tensor, factor: int) -> Tensor:
    """Approximates a Gaussian with a sigma of factor pixels, on an image that is smaller by factor."""
    small = functional.avg_pool2d(pixels, factor) if factor > 1 else pixels
    small = functional.avg_pool2d(small, 3, stride=1, padding=1, count_include_pad=False)
    return functional.interpolate(small, pixels.shape[2:], mode="bilinear") if factor > 1 else small


def _sample_uniform(pixels: Tensor, low: float, high: float) -> Tensor:
    """Returns one random number for each crop."""
    return pixels.new_empty(len(pixels), 1, 1, 1).uniform_(low, high)


def _sample_gate(pixels: Tensor, probability: float) -> Tensor:
    """Returns 1 for each crop with probability, and otherwise 0."""
    return (_sample_uniform(pixels, 0, 1) < probability).float()
