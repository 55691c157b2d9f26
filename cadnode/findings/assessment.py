"""The reader's result for one mammogram."""

from dataclasses import dataclass, field

from cadnode.findings.lesions import Finding, LesionKind, Point
from cadnode.findings.mammogram import Acquisition

DENSITIES = "abcd"


@dataclass(frozen=True)
class Assessment:
    """The reader's result for one mammogram. Its field names are stored as JSON keys."""

    findings: tuple[Finding, ...]  # marked findings first, then by kind, then by descending score
    birads: int  # 1 to 5, where 5 stands for 5 and 6, or 0 for none; the same in all views of a breast
    malignancy: float  # its cancer score: the model's image-level score, or its findings' highest suspicion
    acquisition: Acquisition
    searched: tuple[LesionKind, ...] = (LesionKind.MASS,)
    density_level: float | None = None  # from 1 to 4
    breast_outline: tuple[Point, ...] = field(default=(), repr=False)
    # In the stored image, the directions from the chest wall to the nipple, and from the top of a hung view down.
    axes: tuple[Point, Point] = ((1, 0), (0, 1))
    searched_area_mm2: dict[LesionKind, float] = field(default_factory=dict)  # for each kind in `searched`
    not_searched: dict[LesionKind, str] = field(default_factory=dict)  # the reason, for each other kind
    hidden_tissue: str | None = None  # why part of the breast could not be searched for anything
    features: dict[str, float] = field(default_factory=dict, repr=False)  # of the image as a whole
    make: str = ""  # the modality's manufacturer
    model: str = field(default="", repr=False)  # the fingerprint of the model that made it
    image_score: float | None = None  # as Model.detect gave it, before the other views were considered
    embedding: tuple[float, ...] = field(default=(), repr=False)  # also from Model.detect
    localizes: bool = True  # False if its model gives scores without findings
    has_unlocalized_finding: bool = False  # it has a positive score or a suspicious lesion, and no shown mark

    @property
    def density(self) -> str | None:
        """The BI-RADS category of composition, from a to d."""
        return None if self.density_level is None else DENSITIES[round(self.density_level) - 1]
