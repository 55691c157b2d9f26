"""Outlines a lesion by the shortest closed path around its centre, on the pixel graph."""

from enum import StrEnum

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from cadnode.reader.masses.verification import VerifiedCandidate
from cadnode.reader.preprocessing.geometry import (
    build_ellipse,
    compute_box_centre,
    simplify_outline,
    trace_outer_contour,
)

_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))  # (rows, columns) to half of a pixel's eight neighbours
_CORE_RADIUS_PX = 4


class Boundary(StrEnum):
    """What the path follows."""

    LEARNED = "learned"
    GRADIENT = "gradient"


def trace_outline(verified: VerifiedCandidate, boundary: Boundary) -> np.ndarray:
    """Returns the outline of a candidate, in the frame."""
    if boundary is Boundary.LEARNED:
        strength = _compute_boundary_strength(verified)
        centre = _find_innermost_point(verified.region)
    else:
        strength = ndimage.gaussian_gradient_magnitude(verified.crop, 1.5)
        centre = (len(verified.crop) // 2, len(verified.crop) // 2)
    gradient = 255 * strength / max(float(strength.max()), 1e-6)
    path = find_shortest_closed_path(gradient, centre)
    smooth = ndimage.gaussian_filter1d(path[:, ::-1] + 0.5, 1.5, axis=0, mode="wrap")
    return verified.to_frame(simplify_outline(smooth, 0.2))


def trace_coarse_outline(verified: VerifiedCandidate) -> np.ndarray:
    """Returns the edge of the verifier's region, for a candidate that is too weak for a mark."""
    points = trace_outer_contour(verified.region, tolerance=1)
    if len(points) <= 3:
        points = build_ellipse(compute_box_centre(points), 4)
    return verified.to_frame(points)


def _compute_boundary_strength(verified: VerifiedCandidate) -> np.ndarray:
    """Returns a thin ridge where the verifier's map turns from lesion to surround."""
    slope = np.hypot(*np.gradient(verified.inside)) + 1e-3
    distance = (verified.inside - verified.edge_level) / slope
    return np.exp(-(distance**2) / 2)


def _find_innermost_point(region: np.ndarray) -> tuple[int, int]:
    depth = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    return int(row), int(column)


def compute_edge_cost(gradient: np.ndarray) -> np.ndarray:
    """Returns f(g), which is 30 for no gradient and falls to 2 for the strongest."""
    return 2 + 28 * np.expm1(0.025 * (255 - gradient)) / np.expm1(0.025 * 255)


def find_shortest_closed_path(gradient: np.ndarray, centre: tuple[int, int]) -> np.ndarray:
    """Returns the (row, column) pixels of the cheapest loop around `centre`, where a step costs f(g) / r for its
    length.

    The graph is cut along a seam from the centre to the right border. The seam's pixels are doubled, one copy joined
    to the row above and one to the row below, so a path between two copies must go around the centre.
    """
    height, width = gradient.shape
    row = int(np.clip(centre[0], _CORE_RADIUS_PX + 1, height - _CORE_RADIUS_PX - 2))
    column = int(np.clip(centre[1], _CORE_RADIUS_PX + 1, width - _CORE_RADIUS_PX - 2))
    graph = _build_cut_graph(gradient, row, column)
    seam = np.arange(column + _CORE_RADIUS_PX, width)
    starts = row * width + seam
    ends = height * width + seam  # the copies stand in an extra last row

    # The best path from anywhere on the seam to each pixel of it bounds the loop through that pixel from below.
    lower_bounds = dijkstra(graph, indices=starts, min_only=True)[ends]
    best_cost = np.inf
    best_path: list[int] = []
    for i in np.argsort(lower_bounds):
        if lower_bounds[i] >= best_cost - 1e-9:
            break
        costs, previous = dijkstra(graph, indices=starts[i], return_predecessors=True, limit=best_cost)
        if costs[ends[i]] < best_cost:
            best_cost = costs[ends[i]]
            best_path = [previous[ends[i]]]
            while best_path[-1] != starts[i]:
                best_path.append(previous[best_path[-1]])
    rows, columns = np.divmod(best_path, width)
    return np.column_stack([np.where(rows == height, row, rows), columns])


def _build_cut_graph(gradient: np.ndarray, row: int, column: int) -> sparse.csr_array:
    height, width = gradient.shape
    rows, columns = np.indices(gradient.shape).reshape(2, -1)
    cost = compute_edge_cost(gradient).ravel()
    outside_core = np.hypot(rows - row, columns - column) >= _CORE_RADIUS_PX
    on_seam = (rows == row) & (columns > column)
    edges = []
    for row_step, column_step in _STEPS:
        step = row_step * width + column_step
        stays_inside = (rows + row_step < height) & (columns + column_step >= 0) & (columns + column_step < width)
        source = np.flatnonzero(stays_inside)
        source = source[outside_core[source] & outside_core[source + step]]
        target = source + step
        radius = np.hypot(rows[source] + row_step / 2 - row, columns[source] + column_step / 2 - column)
        weight = np.maximum(cost[source], cost[target]) * np.hypot(row_step, column_step) / radius
        enters_from_above = on_seam[target] & (row_step == 1)
        target = np.where(enters_from_above, height * width + columns[target], target)
        edges += [(source, target, weight), (target, source, weight)]
    sources, targets, weights = (np.concatenate(parts) for parts in zip(*edges, strict=True))
    size = (height + 1) * width
    return sparse.csr_array((weights, (sources, targets)), shape=(size, size))
