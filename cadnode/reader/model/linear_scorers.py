"""The linear models that turn named features into scores. They are stored in a bundle's manifest."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict
from scipy.special import expit

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.options import DistortionMethod

Features = Mapping[str, float]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LinearModel(_FrozenModel):
    """A weighted sum of named features."""

    weights: dict[str, float]
    bias: float = 0

    def evaluate(self, features: Features) -> float:
        """Returns the weighted sum of `features`, plus `bias`."""
        return float(sum(weight * features[name] for name, weight in self.weights.items()) + self.bias)

    def score(self, features: Features) -> float:
        """Returns the logistic function of `evaluate(features)`, from 0 to 1."""
        return float(expit(self.evaluate(features)))


class Scorers(_FrozenModel):
    """A bundle's scorers. One is absent where the corpus had nothing to fit it on."""

    # Scorers of Finding.score: that a finding is a lesion of its kind, benign or malignant.
    mass: LinearModel
    distortion: dict[DistortionMethod, LinearModel] = {}
    cluster: dict[Acquisition, LinearModel] = {}
    second_view: dict[LesionKind, LinearModel] = {}  # the same, given the breast's other view

    # Scorers of Finding.suspicion: that it is a cancer. This decides the marks and the categories.
    suspicion: dict[LesionKind, dict[Acquisition, LinearModel]]
    cascade_suspicion: dict[DistortionMethod, LinearModel] = {}  # instead, for distortions that the cascade finds
    make_offsets: dict[str, float] = {}  # added to the logit for images of a manufacturer
    trained_suspicion: dict[LesionKind, dict[Acquisition, LinearModel]] = {}  # `suspicion` before a site refitted it

    benign_finding: dict[Acquisition, LinearModel] = {}  # positive where a breast without a mark is BI-RADS 2, not 1
    describes_masses: bool = False  # whether shape and margins were learned
    outranks_mass: LinearModel | None = None  # positive where a lesion is shown as distortion rather than as a mass
    match: LinearModel | None = None  # that findings in two views are one lesion
    density: dict[Acquisition, LinearModel] = {}

    def get_suspicion_scorer(self, kind: LesionKind, acquisition: Acquisition, method: DistortionMethod) -> LinearModel:
        """Returns the scorer of a finding's suspicion."""
        if kind is LesionKind.DISTORTION and method in self.cascade_suspicion:
            return self.cascade_suspicion[method]
        return self.suspicion[kind][acquisition]

    def get_trained_scorer(self, kind: LesionKind, acquisition: Acquisition, method: DistortionMethod) -> LinearModel:
        """Returns what `get_suspicion_scorer` returned before any site refitted it."""
        scorer = self.get_suspicion_scorer(kind, acquisition, method)
        if kind is LesionKind.DISTORTION and method in self.cascade_suspicion:
            return scorer
        return self.trained_suspicion.get(kind, {}).get(acquisition, scorer)

    def estimate_density_level(self, features: Features, acquisition: Acquisition) -> float:
        """Returns a breast's density on the scale from 1 to 4."""
        level = self.density[acquisition].evaluate(features)
        return round(min(4, max(1, level)), 3)
