"""A finding, and the terms that describe it."""

from dataclasses import dataclass, field
from enum import StrEnum

from cadnode.options import PointName


class LesionKind(StrEnum):
    """The kinds of lesion that the reader detects."""

    MASS = "mass"
    DISTORTION = "distortion"
    CALCIFICATION_CLUSTER = "calcification_cluster"

    @property
    def is_soft_tissue(self) -> bool:
        """Whether it is anything but calcifications. One lesion can resemble several soft-tissue kinds."""
        return self is not LesionKind.CALCIFICATION_CLUSTER

    @property
    def plural(self) -> str:
        """Its plural in a sentence."""
        return "masses" if self is LesionKind.MASS else f"{self.replace('_', ' ')}s"


class Shape(StrEnum):
    """A mass's shape, in the BI-RADS lexicon."""

    ROUND = "round"
    OVAL = "oval"
    LOBULAR = "lobular"  # now part of oval; readings of release 0.2.0 hold it
    IRREGULAR = "irregular"


class Margins(StrEnum):
    """A mass's margins, in the BI-RADS lexicon."""

    CIRCUMSCRIBED = "circumscribed"
    MICROLOBULATED = "microlobulated"
    OBSCURED = "obscured"
    INDISTINCT = "indistinct"
    SPICULATED = "spiculated"


Point = tuple[float, float]


@dataclass(frozen=True)
class Location:
    """A finding's position relative to the estimated nipple."""

    nipple_distance_mm: float
    behind_nipple_mm: float  # along the line from the nipple to the chest wall
    aside_mm: float | None  # from that line: outwards in a CC view, upwards in an oblique or lateral one
    depth: str  # anterior, middle or posterior
    region: str | None  # a half of the breast, a quadrant if two views show the lesion, or central


@dataclass(frozen=True)
class Finding:
    """A possible lesion. Coordinates are (column, row) in the stored image, from its top-left corner."""

    kind: LesionKind
    score: float  # from 0 to 1: that it is a lesion of its kind, benign or malignant
    operating_point: int | None  # the index of the first offered point that marks it, or None
    outline: tuple[Point, ...] = field(repr=False)
    long_axis_mm: float
    area_mm2: float
    marked_from: PointName | None = None  # the most specific operating point that marks it
    suspicion: float | None = None  # from 0 to 1: that it is a cancer; comparable across kinds, and thresholded
    suspicious: bool = True  # BI-RADS 4 or 5
    shape: Shape | None = None
    margins: Margins | None = None
    calcifications: int | None = None
    outranks_mass: bool = False  # a distortion that takes the mark if a mass is found at the same location
    location: Location | None = None
    pair: int | None = None  # shared by all findings of one lesion, if it is in several images
    birads: int | None = None  # 4 or 5 if it is suspicious; 3 for a likely lesion with a weaker mark
    features: dict[str, float] = field(default_factory=dict, hash=False, repr=False)  # the scorers' inputs
    trained_suspicion: float | None = None  # by the model's own scorer, if a site's scorer gave `suspicion`

    @property
    def max_suspicion(self) -> float:
        """The value that thresholds apply to, so that a site's scorer can add a mark but not remove one."""
        return max(self.suspicion or 0, self.trained_suspicion or 0)

    @property
    def shown(self) -> bool:
        """Whether it is marked at the chosen operating point."""
        return self.operating_point == 0

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of its outline."""
        columns, rows = zip(*self.outline, strict=True)
        return min(columns), min(rows), max(columns), max(rows)

    def contains_point(self, point: Point) -> bool:
        """Returns whether `point` lies in `box`."""
        x0, y0, x1, y1 = self.box
        return x0 <= point[0] <= x1 and y0 <= point[1] <= y1

    @property
    def centre(self) -> Point:
        """The centre of `box`."""
        x0, y0, x1, y1 = self.box
        return (x0 + x1) / 2, (y0 + y1) / 2
