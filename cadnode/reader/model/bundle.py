"""A model bundle of any type in memory: its weights, and the description that its manifest holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, StringConstraints, model_validator

from cadnode.errors import CadnodeError
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import KindThresholds, OperatingPoints, SearchMethod
from cadnode.findings.triage_reference import TriageReference
from cadnode.reader.model.architecture import Architecture
from cadnode.reader.preprocessing.parameters import DEFAULT_PREPROCESSING, Preprocessing
from cadnode.settings.reader import ReaderSettings

Weights = dict[str, np.ndarray]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f]{1,64}$")]


class Origin(BaseModel):
    """A bundle that another was tuned or calibrated from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    checksum: str
    recipe: dict[str, Any]


class ModelInfo(BaseModel):
    """The manifest keys that every model type has. A type adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ModelName
    preprocessing: Preprocessing = DEFAULT_PREPROCESSING
    operating_points: dict[LesionKind, OperatingPoints] = {}  # for findings; empty if the model does not localize
    image_operating_points: OperatingPoints = {}  # for image-level scores; empty if the model gives none
    highly_suggestive_from: float | None = None  # the score from which BI-RADS 4 becomes 5
    trained_thresholds: KindThresholds = {}  # the default point's, before calibration moved it
    triage_references: tuple[TriageReference, ...] = ()  # without one, an exam has a band and no rank
    core_hours: NonNegativeFloat | None = None  # the cost of training
    gpu_hours: NonNegativeFloat | None = None
    recipe: dict[str, Any] = {}
    origins: tuple[Origin, ...] = ()  # oldest first
    data_terms: dict[str, str] = {}  # by data set
    training_patients: str = ""  # a digest of each training image, see corpus/patient_digests.py

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if not (self.operating_points or self.image_operating_points):
            raise ValueError("operating_points and image_operating_points are both empty")
        missing = [acquisition for acquisition in Acquisition if not self.image_operating_points.get(acquisition)]
        if self.image_operating_points and missing:
            raise ValueError(f"image_operating_points has no point for {' or '.join(missing)} images")
        return self

    def select_methods(self, settings: ReaderSettings) -> dict[LesionKind, SearchMethod]:
        """Returns the search methods that `settings` select. Raises CadnodeError for one that the bundle lacks."""
        if settings.distortion != ReaderSettings().distortion:
            raise CadnodeError(f"reader.distortion: the model bundle has no method {settings.distortion}.")
        return {}

    def select_operating_points(self, settings: ReaderSettings) -> dict[LesionKind, OperatingPoints]:
        """Returns the operating points of each kind of lesion that the model localizes under `settings`."""
        return dict(self.operating_points)

    def map_operating_points(self, transform: Callable[[OperatingPoints], OperatingPoints]) -> Self:
        """Returns a copy with `transform` applied to every table of operating points."""
        changes = {
            "operating_points": {kind: transform(points) for kind, points in self.operating_points.items()},
            "image_operating_points": self.image_operating_points and transform(self.image_operating_points),
        }
        return self.model_copy(update=changes)


Description = TypeVar("Description", bound=ModelInfo)


@dataclass(frozen=True, eq=False)
class StoredNetwork:
    """One network as a bundle keeps it."""

    weights: Weights
    architecture: Architecture | None = None  # None for a network without a timm backbone
    graph: bytes | None = None  # in ONNX, without the weights. Bundles of formats 1 and 2 have none.


@dataclass(frozen=True, eq=False)
class Bundle(Generic[Description]):
    """A trained model."""

    model_type: str  # its name in the registry
    description: Description
    networks: dict[str, StoredNetwork] = field(default_factory=dict)  # by name
    arrays: dict[str, Weights] = field(default_factory=dict)  # the weights of each part that is not a network
    checksum: str = ""  # of the manifest, and so of everything; empty until saved

    @property
    def lineage(self) -> tuple[Origin, ...]:
        """The origins of a bundle that is made from this one."""
        return *self.description.origins, Origin(checksum=self.checksum, recipe=self.description.recipe)
