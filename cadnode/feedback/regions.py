"""A lesion kind with a bounding box, and the criteria for matching two of them."""

import math

from pydantic import BaseModel, ConfigDict

from cadnode.findings.lesions import LesionKind, Point

Box = tuple[float, float, float, float]

_SAME_MARK_MIN_IOU = 0.5  # intersection over union


class Region(BaseModel):
    """A kind of lesion, and its box as x0, y0, x1, y1 in stored pixels."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    kind: LesionKind
    box: Box

    @property
    def centre(self) -> Point:
        """The middle of the box."""
        x0, y0, x1, y1 = self.box
        return (x0 + x1) / 2, (y0 + y1) / 2

    def contains_point(self, point: Point) -> bool:
        """Return whether a point lies in the box."""
        x0, y0, x1, y1 = self.box
        return x0 <= point[0] <= x1 and y0 <= point[1] <= y1

    def is_unchanged(self, other: "Region") -> bool:
        """Return whether the two are equal, but for rounding."""
        return self.kind is other.kind and math.dist(self.box, other.box) <= 1

    def is_same_mark(self, other: "Region") -> bool:
        """Return whether the two are so alike that a verdict on one holds for the other."""
        lower = map(max, self.box[:2], other.box[:2])
        upper = map(min, self.box[2:], other.box[2:])
        intersection = _compute_area(*lower, *upper)
        union = _compute_area(*self.box) + _compute_area(*other.box) - intersection
        return self.kind is other.kind and intersection > _SAME_MARK_MIN_IOU * union

    def is_same_lesion(self, other: "Region") -> bool:
        """Return whether the two show one lesion, which a model may call a mass and its successor a distortion."""
        contains_centre = (self.contains_point(other.centre), other.contains_point(self.centre))
        if self.kind is other.kind:
            return any(contains_centre)
        return all(contains_centre) and LesionKind.CALCIFICATION_CLUSTER not in (self.kind, other.kind)


def _compute_area(x0: float, y0: float, x1: float, y1: float) -> float:
    return max(0, x1 - x0) * max(0, y1 - y0)
