"""Computes a finding's suspicion of cancer, on one scale for every kind of lesion."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, log_expit, logit

from cadnode.findings.lesions import Finding
from cadnode.options import DistortionMethod
from cadnode.reader.model.architecture import TYPICAL_DIAMETER_MM
from cadnode.reader.model.interface import StudyImage
from cadnode.reader.model.linear_scorers import Scorers

_MIN_SIZE_MM = 5
_EPSILON = 1e-6  # keeps the logit of a rounded score finite
# A cancer must look like a lesion and look malignant. A sum of log-probabilities can demand both; one of logits cannot.
_LOG_PROBABILITY_FEATURES = ("detector", "verifier", "malignant", "picture")


def compute_clipped_logit(score: float) -> float:
    """Returns the logit of a score, which is finite even for 0 and 1."""
    return float(logit(np.clip(score, _EPSILON, 1 - _EPSILON)))


def compute_suspicion_features(finding: Finding) -> dict[str, float]:
    """Returns a finding's features with those that are derived from them, rounded as they are stored."""
    features = {"support": 0.0, "has_other_view": 0.0, **finding.features}
    features["score_logit"] = compute_clipped_logit(finding.score)
    features["log_size"] = float(np.log(max(finding.long_axis_mm, _MIN_SIZE_MM) / TYPICAL_DIAMETER_MM))
    for name in _LOG_PROBABILITY_FEATURES:
        if name in features:
            features[f"log_{name}"] = float(log_expit(features[name]))
    return {name: round(value, 3) for name, value in features.items()}


def compute_suspicion(finding: Finding, image: StudyImage, scorers: Scorers, method: DistortionMethod) -> Finding:
    """Returns a copy of `finding` with `suspicion`, `trained_suspicion` and the derived `features` set."""
    features = compute_suspicion_features(finding)
    scorer = scorers.get_suspicion_scorer(finding.kind, image.acquisition, method)
    suspicion = expit(scorer.evaluate(features) + scorers.make_offsets.get(image.manufacturer, 0))
    trained_scorer = scorers.get_trained_scorer(finding.kind, image.acquisition, method)
    is_site_specific = trained_scorer != scorer or image.manufacturer in scorers.make_offsets
    trained_suspicion = round(trained_scorer.score(features), 6) if is_site_specific else None
    return replace(
        finding, suspicion=round(float(suspicion), 6), trained_suspicion=trained_suspicion, features=features
    )
