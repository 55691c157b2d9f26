"""Positions labels on an image so that they cover no marks and little tissue."""

import math

import cv2
import numpy as np

_CELL_PX = 4  # the grid spacing of candidate positions
_BACKGROUND_LEVEL = 24  # of 255; anything brighter is tissue
_MARGIN_FRACTION = 0.5  # of a mark's size: spicules and stray calcifications lie outside its outline
_HEADING_LINES = 1.8  # of a label's height, kept free at the top for the name of the view


class LabelPlacer:
    """Positions each label near its mark, overlapping no mark or label, and on the background if possible."""

    def __init__(self, pixels: np.ndarray, outlines: list[np.ndarray], label_height: int) -> None:
        self._height = label_height
        self._outlines = outlines
        cell_max = _compute_window_max(pixels, _CELL_PX, _CELL_PX)[::_CELL_PX, ::_CELL_PX]
        self._tissue = cell_max > _BACKGROUND_LEVEL
        self._mark_margins = np.zeros_like(self._tissue)
        self._occupied = np.zeros_like(self._tissue)
        self._occupied[: math.ceil(_HEADING_LINES * label_height / _CELL_PX)] = True
        self._occupied[-1] = True  # so that no label crosses the image's edge
        self._occupied[:, [0, -1]] = True
        for outline in outlines:
            margin = max(label_height, _MARGIN_FRACTION * np.ptp(outline, axis=0).max())
            _fill_box(self._mark_margins, outline.min(axis=0) - margin, outline.max(axis=0) + margin)
            _fill_box(self._occupied, outline.min(axis=0) - _CELL_PX, outline.max(axis=0) + _CELL_PX)

    def position_label(self, outline: np.ndarray, width: int) -> np.ndarray | None:
        """Return the top-left corner for the label of `outline`, or None if no free area is `width` pixels wide."""

        def compute_overlap(cells: np.ndarray) -> np.ndarray:
            row_count = math.ceil(self._height / _CELL_PX)
            return _compute_window_max(cells.view(np.uint8), row_count, math.ceil(width / _CELL_PX))

        is_free = compute_overlap(self._occupied) == 0
        if not is_free.any():
            return None
        rows, columns = is_free.shape
        lefts = _CELL_PX * np.arange(columns, dtype=np.float32)
        tops = _CELL_PX * np.arange(rows, dtype=np.float32)[:, None]
        x, y = outline.mean(axis=0).tolist()
        distance = np.sqrt((lefts + width / 2 - x) ** 2 + (tops + self._height / 2 - y) ** 2)
        line_dx = np.clip(0, lefts - x, lefts + width - x)
        line_dy = np.clip(0, tops - y, tops + self._height - y)
        crosses = self._compute_crossings(outline, line_dx, line_dy)
        penalties = (
            compute_overlap(self._tissue) + 2 * crosses + 4 * compute_overlap(self._mark_margins)
        )  # weighted by severity
        penalty_weight = _CELL_PX * (rows + columns)
        cost = distance + penalty_weight * penalties
        row, column = np.unravel_index(np.where(is_free, cost, np.inf).argmin(), cost.shape)
        corner = _CELL_PX * np.array([column, row])
        _fill_box(self._occupied, corner, np.add(corner, (width, self._height)))
        return corner

    def _compute_crossings(self, outline: np.ndarray, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """Return whether each line from the centre of `outline` to the offset (`dx`, `dy`) crosses another mark."""
        squared_lengths = np.maximum(dx**2 + dy**2, 1)
        crosses = np.zeros(squared_lengths.shape, bool)
        for other_outline in self._outlines:
            centre = other_outline.mean(axis=0)
            radius = np.linalg.norm(other_outline - centre, axis=1).max() + _CELL_PX
            x, y = (centre - outline.mean(axis=0)).tolist()
            if math.hypot(x, y) > radius:
                nearest = ((dx * x + dy * y) / squared_lengths).clip(0, 1)  # as a fraction of the line
                crosses |= (nearest * dx - x) ** 2 + (nearest * dy - y) ** 2 < radius**2
        return crosses


def _compute_window_max(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return, for each cell, the maximum of `values` in the `rows` by `columns` window that starts at that cell."""
    return cv2.dilate(values, np.ones((rows, columns), np.uint8), anchor=(0, 0))


def _fill_box(cells: np.ndarray, top_left_px: np.ndarray, bottom_right_px: np.ndarray) -> None:
    left, top = np.maximum(top_left_px // _CELL_PX, 0).astype(int)
    right, bottom = np.maximum(bottom_right_px // _CELL_PX + 1, 0).astype(int)
    cells[top:bottom, left:right] = True
