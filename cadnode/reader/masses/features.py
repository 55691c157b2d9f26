"""The features by which a soft-tissue candidate is scored."""

import numpy as np

from cadnode.reader.masses.verification import VerifiedCandidate
from cadnode.reader.model.architecture import Attribute

_MAX_LOGIT_GAP = 2.0
_SCORED_ATTRIBUTES = (Attribute.MALIGNANT, Attribute.BIRADS_5, Attribute.DISTORTED, Attribute.WITHOUT_MASS)


def compute_soft_tissue_features(
    candidates: list[VerifiedCandidate], skin_thickening_mm: float
) -> list[dict[str, float]]:
    """Returns the features of each of one image's candidates."""
    logit_gaps = _compute_logit_gaps([verified.candidate.logit + verified.logit for verified in candidates])
    distortion_gaps = _compute_logit_gaps(
        [verified.candidate.distortion + verified.distortion for verified in candidates]
    )
    rows = []
    for verified, logit_gap, distortion_gap in zip(candidates, logit_gaps, distortion_gaps, strict=True):
        features = {
            "detector": verified.candidate.logit,
            "verifier": verified.logit,
            "lag": logit_gap,
            "detector_distortion": verified.candidate.distortion,
            "verifier_distortion": verified.distortion,
            "distortion_lag": distortion_gap,
            "skin_thickening": skin_thickening_mm,
        }
        for attribute in _SCORED_ATTRIBUTES:
            name = attribute.name.lower()
            features[f"detector_{name}"] = float(verified.candidate.attributes[attribute])
            features[f"verifier_{name}"] = float(verified.attributes[attribute])
        features["malignant"] = (features["detector_malignant"] + features["verifier_malignant"]) / 2
        if verified.candidate.cancer is not None:
            features["cancer"] = verified.candidate.cancer
        rows.append(features)
    return rows


def _compute_logit_gaps(sums: list[float]) -> list[float]:
    """Returns how far each mean logit is below the image's highest, capped so that one lesion cannot hide another."""
    gaps = (max(sums, default=0) - np.array(sums)) / 2
    return np.minimum(gaps, _MAX_LOGIT_GAP).tolist()
