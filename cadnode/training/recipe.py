"""The hyperparameters of a training run. The defaults are those of the shipped bundle."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic.json_schema import SkipJsonSchema

from cadnode.errors import CadnodeError, format_validation_error
from cadnode.reader.masses.contour import Boundary
from cadnode.reader.model.architecture import LARGEST_STRIDE, Architecture
from cadnode.settings import read_toml

_BACKBONE = "tf_efficientnetv2_b0.in1k"
_TEACHER = Architecture(backbone="convnext_tiny.in12k_ft_in1k", head_channels=96, stochastic_depth=0.2)


def _validate_ascending(rates: tuple[float, ...]) -> tuple[float, ...]:
    if list(rates) != sorted(rates):
        raise ValueError("the rates must ascend from the specific point to the sensitive one")
    return rates


def _validate_disjoint(groups: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
    folds = [fold for group in groups for fold in group]
    if len(folds) != len(set(folds)):
        raise ValueError("a fold may be in one group only")
    return groups


_Fraction = Annotated[float, Field(gt=0, lt=1)]
_FoldGroups = Annotated[tuple[tuple[int, ...], ...], AfterValidator(_validate_disjoint)]
FalsePositiveRates = Annotated[tuple[_Fraction, _Fraction, _Fraction], AfterValidator(_validate_ascending)]


class _RecipeSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True, validate_by_name=True)


class Phase(_RecipeSection):
    """A number of training steps with a cosine decay of the learning rate."""

    steps: PositiveInt
    depth: float = Field(ge=0, le=1)  # the trainable fraction of the backbone, counted from its deepest layer
    learning_rate: PositiveFloat
    final_learning_rate: float = Field(ge=0)


class Schedule(_RecipeSection):
    """How one network is trained."""

    batch_size: int = Field(ge=2)
    phases: tuple[Phase, ...] = Field(min_length=1)
    tuning: tuple[Phase, ...]  # the phases instead, for a network that starts from a bundle; with none, it is kept
    weight_decay: float = Field(0.05, ge=0)

    @property
    def steps(self) -> int:
        """The steps of all phases."""
        return sum(phase.steps for phase in self.phases)

    def to_tuning_schedule(self, fraction: float) -> Self:
        """Returns the `tuning` phases, with steps scaled by `fraction` and learning rates by its square root."""
        phases = [
            Phase(
                steps=math.ceil(phase.steps * fraction),
                depth=phase.depth,
                learning_rate=phase.learning_rate * math.sqrt(fraction),
                final_learning_rate=phase.final_learning_rate * math.sqrt(fraction),
            )
            for phase in self.tuning
        ]
        return self.model_copy(update={"phases": tuple(phases)})


class BackboneTrainingConfig(Schedule):
    """How a network with a backbone and a fixed input size is built and trained."""

    architecture: Architecture


class NetworkTrainingConfig(BackboneTrainingConfig):
    """How a network with a backbone is built and trained, and on crops of which size."""

    crop_px: PositiveInt = Field(multiple_of=LARGEST_STRIDE)


class TeacherConfig(_RecipeSection):
    """A larger network that is trained first, and then distilled into the bundle's network."""

    architecture: Architecture = _TEACHER
    phases: tuple[Phase, ...] = ()  # with none, there is no teacher


class DistillationConfig(NetworkTrainingConfig):
    """How a network is built, and trained with a teacher. Tuning needs none."""

    teacher: TeacherConfig = TeacherConfig()


class Augmentation(_RecipeSection):
    """The limits of the random changes to training crops."""

    shift: float = Field(0.2, ge=0, le=0.5)
    rotation_degrees: float = Field(180, ge=0, le=180)
    zoom: float = Field(0.2, ge=0, lt=1)
    shear: float = Field(0.2, ge=0, lt=1)
    tone: bool = True
    coarsened: float = Field(0.2, ge=0, le=1)  # the fraction of crops that are blurred to simulate larger pixels
    strength: float = Field(1, ge=0, le=2)  # of the changes of tone, contrast, sharpness and noise
    overlay: float = Field(0.3, ge=0, le=1)  # the fraction of crops that are overlaid with another breast's texture


def _build_phases(*rows: tuple[int, float, float, float]) -> tuple[Phase, ...]:
    """Makes phases of rows of steps, depth, learning rate and final learning rate."""
    return tuple(Phase.model_validate(dict(zip(Phase.model_fields, row, strict=True))) for row in rows)


class Recipe(_RecipeSection):
    """A training run's hyperparameters.

    An alias is the key that run.json and bundles store, and that earlier releases read. A recipe file may use either a
    field's name or its alias.
    """

    seed: NonNegativeInt = 0
    imagenet: bool = True  # start from the backbones' pretrained weights
    cross_validation: _FoldGroups = ((1,), (2,), (3,), (4,))  # held out in turn, for the scorers and thresholds
    # With cross-validation, these are used for the metrics alone. A fold that cross_validation names is no test fold.
    test_folds: tuple[int, ...] = (0,)
    test_datasets: tuple[str, ...] = ()
    validation_fold: int = 0  # the one that is held out instead when tuning, or without cross-validation
    dataset_weights: dict[str, PositiveFloat] = {"cesm": 2, "cmmd": 1.3, "inbreast": 2, "mias": 1.3}  # of an image
    distortion_weight: PositiveFloat = 2.5  # how much more often than a mass a distortion is sampled
    spiculated_weight: float = Field(0.4, ge=0, le=1)  # of a spiculated mass, as an example of distortion
    loose_boxes: tuple[str, ...] = ("mias", "cesm")  # data sets whose boxes do not give a lesion's extent
    augmentation: Augmentation = Augmentation()
    detector: DistillationConfig = DistillationConfig(
        architecture=Architecture(backbone=_BACKBONE, has_cancer_map=True),
        crop_px=256,
        batch_size=12,
        phases=_build_phases((10_000, 1, 1e-3, 1e-4)),
        tuning=_build_phases(
            (150, 1, 7e-4, 7e-4), (1250, 0.865, 7e-4, 3e-5)
        ),  # then without the layers of stride 2 to 8
    )
    mining_interval: PositiveInt = 5000  # detector steps between searches for its own false positives
    mining_fraction: float = Field(0.25, gt=0, le=1)  # of the training images that are searched
    verifier: DistillationConfig = DistillationConfig(
        architecture=Architecture(backbone=_BACKBONE, deepest_stride=16, head_channels=48),
        crop_px=128,
        batch_size=32,
        phases=_build_phases((6000, 1, 1.5e-3, 5e-5)),
        tuning=_build_phases((900, 0.76, 7e-4, 0)),
    )
    tissue_segmenter: NetworkTrainingConfig = Field(
        NetworkTrainingConfig(
            architecture=Architecture(backbone=_BACKBONE, deepest_stride=16, head_channels=32),
            crop_px=160,
            batch_size=12,
            phases=_build_phases((60, 0, 3e-3, 3e-3), (2340, 1, 1.5e-3, 0)),
            tuning=(),  # tissue maps are few
        ),
        alias="anatomist",
    )
    calcification_filter: Schedule = Field(
        Schedule(batch_size=192, phases=_build_phases((6000, 1, 3e-3, 0)), tuning=_build_phases((3000, 1, 1.5e-3, 0))),
        alias="speck_filter",
    )
    cluster_classifier: BackboneTrainingConfig = BackboneTrainingConfig(
        architecture=Architecture(backbone=_BACKBONE, deepest_stride=16, stochastic_depth=0.1),
        batch_size=32,
        phases=_build_phases((700, 1, 1.2e-3, 3e-5)),
        tuning=(),
    )
    # Of `--content-segmenter`. That network is no part of a bundle, so a bundle does not store this.
    content_segmenter: SkipJsonSchema[BackboneTrainingConfig] = Field(
        BackboneTrainingConfig(
            architecture=Architecture(backbone="mobilenetv3_large_100.ra_in1k", deepest_stride=16, head_channels=32),
            batch_size=8,
            phases=_build_phases((3200, 1, 2e-3, 3e-5), (600, 1, 6e-4, 2e-5)),
            tuning=(),
        ),
        exclude=True,
    )
    # Of both networks' lesions: distortions that are synthesized from normal tissue.
    synthetic_distortion_fraction: float = Field(0.12, ge=0, le=1, alias="warped_share")
    # Of both networks' negatives: synthetic markers, clips and so on.
    benign_object_fraction: float = Field(0.1, ge=0, le=1, alias="benign_object_share")
    # Of the verifier's lesions: masses that are synthesized in normal digital tissue.
    synthetic_mass_fraction: float = Field(0.1, ge=0, le=1, alias="drawn_share")
    feature_extractor: Architecture = Field(Architecture(backbone=_BACKBONE, deepest_stride=16), alias="describer")
    boundary: Boundary = Boundary.LEARNED
    # Per negative breast, at the specific, default and sensitive operating points.
    false_positive_rates: FalsePositiveRates = Field((0.04, 0.15, 0.3), alias="clear_breasts_called")
    masses_as_distortion: float = Field(0.05, ge=0, le=1)  # the fraction of plain masses marked as distortion
    data_terms: dict[str, str] = {  # by data set; the bundle carries those of the sets that it was made from
        "cbis": "CBIS-DDSM (Lee et al., Scientific Data 2017): CC BY 3.0",
        "cesm": "CDD-CESM (Khaled et al., Scientific Data 2022): The Cancer Imaging Archive's terms, with attribution",
        "cmmd": "CMMD (Cui et al., The Cancer Imaging Archive 2021), with TOMPEI-CMMD's outlines: CC BY 4.0",
        "screening": "KAU-BCMD (Alsolami et al., Data 2021): open access; NYU samples (Stadnick et al. 2021): BSD-2",
        "inbreast": "INbreast (Moreira et al., Academic Radiology 2012): for research",
        "mias": "mini-MIAS (Suckling et al. 1994): for research only",
        "tissue": "DDSM films with published tissue maps: for research",
    }


def load_recipe(path: Path | None) -> Recipe:
    """Returns the default recipe with the overrides in the TOML file `path`. A key is a field's name or its alias."""
    recipe = Recipe()
    defaults = recipe.model_dump(mode="json") | {"content_segmenter": recipe.content_segmenter.model_dump(mode="json")}
    overrides = read_toml(path) if path else {}
    for name, field in Recipe.model_fields.items():
        if field.alias and name in overrides:
            if field.alias in overrides:
                raise CadnodeError(f"{path}: {field.alias} is another name for {name}. Set only {name}.")
            defaults[name] = defaults.pop(field.alias)
    try:
        return Recipe.model_validate(_merge(defaults, overrides))
    except ValidationError as error:
        raise CadnodeError(f"{path}: {format_validation_error(error)}") from error


def _merge(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merge(base.get(key), value) for key, value in changes.items()}
    return changes
