"""Makes a finding of an outline in the frame: maps it to stored pixels, measures it and locates it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.distance import pdist

from cadnode.findings.lesions import Finding, LesionKind, Point
from cadnode.reader.anatomy.location import compute_lesion_location
from cadnode.reader.detection_context import DetectionContext
from cadnode.reader.preprocessing.geometry import compute_box_centre, compute_polygon_area, trace_outer_contour
from cadnode.reader.preprocessing.masks import MASK_MM

_TOP_CANDIDATE_COUNT = 5  # weaker candidates are dropped past this count
_MIN_EXTRA_SCORE = 0.03  # unless they have this score

Item = TypeVar("Item")


def select_top_candidates(items: Iterable[Item], score: Callable[[Item], float]) -> list[Item]:
    """Returns the top _TOP_CANDIDATE_COUNT `items` by `score`, and any more that reach _MIN_EXTRA_SCORE."""
    ranked = sorted(items, key=score, reverse=True)
    extra = [item for item in ranked[_TOP_CANDIDATE_COUNT:] if score(item) >= _MIN_EXTRA_SCORE]
    return ranked[:_TOP_CANDIDATE_COUNT] + extra


def build_finding(
    context: DetectionContext,
    kind: LesionKind,
    score: float,
    outline: np.ndarray,
    features: Mapping[str, float],
    **descriptors: Any,
) -> Finding:
    """Returns an unmarked finding with its outline, size and location."""
    to_stored = context.breast.to_stored
    points = _to_stored_pixels(context, outline)
    in_mm = to_stored.invert()(np.array(points))
    location = (
        compute_lesion_location(compute_box_centre(in_mm), context.anatomy, to_stored, context.mammogram)
        if context.anatomy
        else None
    )
    return Finding(
        kind=kind,
        score=round(score, 6),
        operating_point=None,
        outline=points,
        long_axis_mm=round(float(pdist(in_mm).max()), 1),
        area_mm2=round(compute_polygon_area(in_mm), 1),
        location=location,
        features={name: round(float(value), 3) for name, value in features.items()},
        **descriptors,
    )


def trace_breast_outline(context: DetectionContext) -> tuple[Point, ...]:
    """Returns the outline of the breast in stored pixels, if the bundle can find it."""
    if context.anatomy is None:
        return ()
    return _to_stored_pixels(context, trace_outer_contour(context.anatomy.breast, tolerance=1.5) * MASK_MM)


def _to_stored_pixels(context: DetectionContext, outline: np.ndarray) -> tuple[Point, ...]:
    rows, columns = context.mammogram.pixels.shape
    stored = np.clip(context.breast.to_stored(outline), 0, (columns, rows))
    return tuple((x, y) for x, y in stored.round(1).tolist())
