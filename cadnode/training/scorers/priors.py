"""The initial weights of each scorer, which also define its features."""

from typing import Any

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.options import DistortionMethod
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from cadnode.reader.model.modules import Networks
from cadnode.reader.model.networks import ClusterClassifier

_MASS = LinearModel(weights={"detector": 0.85, "verifier": 0.55, "lag": -0.5}, bias=-1.5)
_LEARNED_WEIGHTS = {"detector_distortion": 1, "verifier_distortion": 0.5, "distortion_lag": -0.5, "lag": -0.5}
_DISTORTION = {
    DistortionMethod.LEARNED: LinearModel(weights=_LEARNED_WEIGHTS, bias=-1),
    DistortionMethod.COMBINED: LinearModel(weights=_LEARNED_WEIGHTS | {"cascade": 0.5}, bias=-1),
    DistortionMethod.CASCADE: LinearModel(weights={"cascade": 5}, bias=-5),
    DistortionMethod.CASCADE_WHOLE_BREAST: LinearModel(weights={"cascade": 5}, bias=-5),
}
_CLUSTER = LinearModel(weights={"density": 1.5, "certain": 0.3, "far_away": -0.7, "picture": 0.7}, bias=-3)
_SECOND_VIEW = LinearModel(weights={"own": 1, "support": 1.5}, bias=-0.5)

# Suspicion omits the logit gaps (`lag`), which would favour an image's best candidate however weak it is.
_SECOND_VIEW_WEIGHTS = {"support": 0.8, "has_other_view": -0.6}
_SOFT_TISSUE_SUSPICION = LinearModel(
    weights={"cancer": 0.4, "log_detector": 0.5, "log_verifier": 0.7, "malignant": 0.5, "skin_thickening": 1}
    | _SECOND_VIEW_WEIGHTS,
    bias=0,
)
# It uses only what a patch shows too, so that it can be fitted on patches, and so that one view suffices for a mark.
_CLUSTER_SUSPICION = LinearModel(weights={"density": 0.7, "picture": 0.4, "malignant": 0.6}, bias=-2)
_CASCADE_SUSPICION = LinearModel(weights={"score_logit": 1}, bias=-1)

_BENIGN_FINDING = LinearModel(
    weights={"calcification_count": 1, "calcification_certainty": 1, "calcification_height": 0, "best_score": 1},
    bias=-1.5,
)
_OUTRANKS_MASS = LinearModel(
    weights={
        "detector_distorted": 0.5,
        "verifier_distorted": 0.5,
        "detector_without_mass": 0.5,
        "verifier_without_mass": 0.5,
        "detector_distortion": 0.5,
        "verifier_distortion": 0.5,
        "detector": -0.5,
        "verifier": -0.5,
    }
)
_MATCH = LinearModel(weights={"distance_gap": -5, "depth_gap": -5, "size_gap": -2}, bias=2)
_DENSITY = LinearModel(weights={"level": 1, "dense_share": 0})


def build_prior_scorers(networks: Networks, methods: list[DistortionMethod]) -> Scorers:
    """Returns an unfitted scorer for everything that some networks can find."""
    soft_tissue = _omit_features(_SOFT_TISSUE_SUSPICION, [] if networks.detector.cancer else ["cancer"])
    suspicion = {LesionKind.MASS: soft_tissue}
    if methods:
        suspicion[LesionKind.DISTORTION] = soft_tissue
    cluster = {}
    if networks.calcification_filter:
        suspicion[LesionKind.CALCIFICATION_CLUSTER] = _restrict_to_classifier_features(_CLUSTER_SUSPICION, networks)
        cluster = dict.fromkeys(Acquisition, _restrict_to_classifier_features(_CLUSTER, networks))
    has_anatomy = networks.tissue_segmenter is not None
    return Scorers(
        mass=_MASS,
        distortion={method: _DISTORTION[method] for method in methods},
        cluster=cluster,
        second_view=dict.fromkeys(suspicion, _SECOND_VIEW) if has_anatomy else {},
        suspicion={kind: dict.fromkeys(Acquisition, scorer) for kind, scorer in suspicion.items()},
        cascade_suspicion={method: _CASCADE_SUSPICION for method in methods if not method.uses_networks},
        benign_finding=dict.fromkeys(Acquisition, _BENIGN_FINDING),
        outranks_mass=_OUTRANKS_MASS if methods else None,
        match=_MATCH if has_anatomy else None,
        density=dict.fromkeys(Acquisition, _DENSITY) if has_anatomy else {},
    )


def inherit_scorers(initial_scorers: Scorers, previous: Scorers) -> Scorers:
    """Replaces each of `initial_scorers` by its counterpart in `previous`, if that has the same features."""

    def select_scorer(prior: Any, fitted: Any) -> Any:
        if isinstance(prior, dict):
            return {key: select_scorer(value, fitted.get(key)) if fitted else value for key, value in prior.items()}
        if isinstance(prior, LinearModel) and fitted and fitted.weights.keys() == prior.weights.keys():
            return fitted
        return prior

    changes = {name: select_scorer(prior, getattr(previous, name)) for name, prior in initial_scorers}
    return initial_scorers.model_copy(update=changes)


def _restrict_to_classifier_features(scorer: LinearModel, networks: Networks) -> LinearModel:
    """Leaves out the features that the cluster classifier does not give."""
    if isinstance(networks.cluster_classifier, ClusterClassifier):
        return scorer
    return _omit_features(scorer, ["malignant"] if networks.cluster_classifier else ["malignant", "picture"])


def _omit_features(scorer: LinearModel, names: list[str]) -> LinearModel:
    weights = {name: weight for name, weight in scorer.weights.items() if name not in names}
    return LinearModel(weights=weights, bias=scorer.bias)
