"""How each kind of finding is named, coded and coloured."""

from typing import NamedTuple

from pydicom.sr.coding import Code

from cadnode.findings.lesions import LesionKind
from dicom_sr_templates import codes


class LesionTerms(NamedTuple):
    """The words, codes and colour of one kind of lesion."""

    title: str
    cad_code: Code  # in one view of a CAD SR
    composite_code: Code
    general_code: Code  # in the other objects
    colour: tuple[int, int, int]  # sRGB
    is_sized: bool = True  # whether TID 4006 has rows for its size

    @property
    def detector(self) -> str:
        """The name of its algorithm in the result objects."""
        return f"cadnode {self.title.lower()} detector"


_MASS = Code("4147007", "SCT", "Mass")
KINDS = {
    LesionKind.MASS: LesionTerms(
        "Mass",
        codes.DENSITY,
        codes.BREAST_MASS,
        _MASS,
        (255, 190, 40),
    ),
    LesionKind.DISTORTION: LesionTerms(
        "Distortion",
        codes.ARCHITECTURAL_DISTORTION,
        codes.ARCHITECTURAL_DISTORTION,
        codes.ARCHITECTURAL_DISTORTION,
        (255, 120, 220),
        is_sized=False,
    ),
    LesionKind.CALCIFICATION_CLUSTER: LesionTerms(
        "Calcification cluster",
        codes.CALCIFICATION_CLUSTER,
        codes.CALCIFICATION_CLUSTER,
        codes.CALCIFICATION_CLUSTER,
        (80, 210, 255),
    ),
}
