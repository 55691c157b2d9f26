"""An image at MASK_MM with its labels, and the shapes and textures that are drawn on it."""

from dataclasses import dataclass

import cv2
import numpy as np

from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.geometry import build_rotation
from cadnode.reader.preprocessing.masks import MASK_MM

_SUBPIXEL_BITS = 4


@dataclass(eq=False)
class Canvas:
    """A training example. The chest wall is on the left."""

    pixels: np.ndarray  # from 0 to 1, where the display saturates
    labels: np.ndarray
    is_mammogram: bool = True

    @property
    def tissue(self) -> np.ndarray:
        """The pixels that are labelled as tissue."""
        return self.labels == Content.TISSUE

    def paint(self, opacity: np.ndarray, intensity: np.ndarray | float, label: Content | None = None) -> None:
        """Blends `intensity` in by `opacity`, and gives `label` to the pixels that are mostly covered."""
        self.pixels += opacity * (intensity - self.pixels)
        if label is not None:
            self.labels[opacity > 0.5] = label

    def compute_offsets(self, centre_mm: np.ndarray, angle: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Returns the x and y of each pixel in millimetres, on axes through `centre_mm` that are turned by `angle`."""
        rows, columns = (np.arange(length, dtype=np.float32) * MASK_MM for length in self.pixels.shape)
        x, y = columns[None] - float(centre_mm[0]), rows[:, None] - float(centre_mm[1])
        (cosine, _), (sine, _) = build_rotation(angle).tolist()
        return x * cosine + y * sine, y * cosine - x * sine

    def sample_point(self, mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Returns the (x, y) in millimetres of a random pixel of `mask`, or of the image if that is empty."""
        index = random.choice(np.flatnonzero(mask)) if mask.any() else random.integers(mask.size)
        return np.array(np.unravel_index(index, mask.shape))[::-1] * MASK_MM

    def sample_noise(self, size_mm: float, random: np.random.Generator) -> np.ndarray:
        """Returns smooth noise with a standard deviation near 1, whose features have a size of `size_mm`."""
        shape = [max(2, round(length * MASK_MM / size_mm)) for length in self.pixels.shape]
        cells = random.standard_normal(shape, np.float32)
        return cv2.resize(cells, self.pixels.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def draw_curve(
        self, start_mm: np.ndarray, angle: float, length_mm: float, width_px: int, random: np.random.Generator
    ) -> np.ndarray:
        """Returns the opacity of a line that leaves `start_mm` at `angle`, and bends at random."""
        angles = angle + np.cumsum(random.normal(random.normal(0, 0.05), 0.08, 24))
        points = start_mm + np.cumsum(np.column_stack([np.cos(angles), np.sin(angles)]), axis=0) * length_mm / 24
        fixed_point = (np.vstack([start_mm, points]) / MASK_MM * 2**_SUBPIXEL_BITS).astype(np.int32)
        opacity = np.zeros(self.pixels.shape, np.uint8)
        cv2.polylines(opacity, [fixed_point], False, (255,), width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
        return opacity / np.float32(255)

    def draw_text(self, start_mm: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Returns the opacity of a few random letters."""
        opacity = np.zeros(self.pixels.shape, np.uint8)
        text = "".join(map(chr, random.integers(48, 91, random.integers(1, 12))))
        origin = (start_mm / MASK_MM).astype(int).tolist()
        cv2.putText(opacity, text, origin, 0, random.uniform(0.2, 0.9), (255,), int(random.integers(1, 3)), cv2.LINE_AA)
        return opacity / np.float32(255)


def convert_to_opacity(depth_mm: np.ndarray, edge_mm: float = MASK_MM) -> np.ndarray:
    """Returns the opacity of a shape from each pixel's depth inside it. It rises from 0 to 1 within `edge_mm`."""
    return (depth_mm / edge_mm + 0.5).clip(0, 1)


def compute_shape_depth(
    x: np.ndarray, y: np.ndarray, half_width_mm: float, half_height_mm: float, squareness: float = 2
) -> np.ndarray:
    """Returns the approximate depth in millimetres of the offsets `x` and `y` inside a superellipse."""
    radius = (np.abs(x / half_width_mm) ** squareness + np.abs(y / half_height_mm) ** squareness) ** (1 / squareness)
    return (1 - radius) * min(half_width_mm, half_height_mm)
