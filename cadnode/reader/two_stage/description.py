"""The manifest keys and the bundle contents of the two-stage model type."""

from collections.abc import Callable
from typing import Self

from pydantic import Field, field_validator

from cadnode.errors import CadnodeError
from cadnode.findings.lesions import LesionKind
from cadnode.findings.model_identity import OperatingPoints, SearchMethod
from cadnode.options import DistortionMethod
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.masses.contour import Boundary
from cadnode.reader.model.bundle import Bundle, ModelInfo, ModelName
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.preprocessing.cleaning import FINE_MM
from cadnode.reader.preprocessing.parameters import Preprocessing
from cadnode.settings.reader import ReaderSettings

MODEL_TYPE = "two_stage"
CASCADE = "cascade"  # the SVM cascade's name in Bundle.arrays


class TwoStageInfo(ModelInfo):
    """The description of a two-stage bundle. Its `operating_points` are of every kind but distortion."""

    name: ModelName = "cadnode two-stage detector"
    verifier_crop_px: int
    boundary: Boundary
    scorers: Scorers
    distortion_points: dict[DistortionMethod, OperatingPoints] = Field(default_factory=dict)

    @field_validator("preprocessing")
    @classmethod
    def _validate_spacing(cls, preprocessing: Preprocessing) -> Preprocessing:
        if preprocessing.spacing_mm != FINE_MM:  # the crop sizes and strides are multiples of it
            raise ValueError(f"spacing_mm is {preprocessing.spacing_mm}, and a {MODEL_TYPE} model needs {FINE_MM}")
        return preprocessing

    def select_methods(self, settings: ReaderSettings) -> dict[LesionKind, SearchMethod]:
        """Returns the method of `settings.distortion`. Raises CadnodeError if the bundle lacks it."""
        if settings.distortion not in self.distortion_points:
            super().select_methods(settings)
        return {LesionKind.DISTORTION: describe_method(settings.distortion)}

    def select_operating_points(self, settings: ReaderSettings) -> dict[LesionKind, OperatingPoints]:
        """Adds the operating points of `settings.distortion`, if the bundle has them."""
        points = super().select_operating_points(settings)
        if settings.distortion in self.distortion_points:
            points[LesionKind.DISTORTION] = self.distortion_points[settings.distortion]
        return points

    def map_operating_points(self, transform: Callable[[OperatingPoints], OperatingPoints]) -> Self:
        """Applies `transform` to the tables of the distortion methods too."""
        tables = {method: transform(points) for method, points in self.distortion_points.items()}
        return super().map_operating_points(transform).model_copy(update={"distortion_points": tables})


TwoStageBundle = Bundle[TwoStageInfo]


def describe_method(method: DistortionMethod) -> SearchMethod:
    """Returns `method` as reports and fingerprints state it."""
    return SearchMethod(method, is_default=method == ReaderSettings().distortion)


def load_cascade(bundle: TwoStageBundle) -> SvmCascade | None:
    """Returns the SVM cascade of `bundle`, or None if it has none."""
    if CASCADE not in bundle.arrays:
        return None
    return SvmCascade(**{name: array.astype("float32") for name, array in bundle.arrays[CASCADE].items()})


def require_two_stage(bundle: Bundle, operation: str) -> TwoStageBundle:
    """Returns `bundle`. Raises CadnodeError, naming `operation`, if it is of another model type."""
    if not isinstance(bundle.description, TwoStageInfo):
        raise CadnodeError(f"{operation} needs a bundle of model_type {MODEL_TYPE}, not {bundle.model_type}.")
    return bundle
