"""Opens a bundle of format 2 as one of format 3.

Format 2 marked each kind by thresholds on its own score. So its suspicion is that score, and its thresholds stay.
"""

from typing import Any

from cadnode.findings.mammogram import Acquisition

_NETWORK_NAMES = {
    "anatomist": "tissue_segmenter",
    "speck_filter": "calcification_filter",
    "describer": "feature_extractor",
}
_GRADING = ("suspicion", "cluster_suspicion", "suspicious_from")  # categories now follow from the marks
_IDENTITY_SCORER = {"weights": {"score_logit": 1}}


def upgrade(manifest: dict[str, Any], states: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the manifest and the weights in format 3."""
    model = dict(manifest["model"])
    scorers = {name: scorer for name, scorer in model.pop("heads").items() if name not in _GRADING}
    kinds = list(model["operating_points"])
    if model.get("distortion_points"):
        kinds.append("distortion")
    scorers["suspicion"] = {kind: dict.fromkeys(Acquisition, _IDENTITY_SCORER) for kind in kinds}
    changes = {
        "format_version": 3,
        "architectures": _rename_networks(manifest["architectures"]),
        "model": model | {"scorers": scorers},
    }
    networks = {name: weights for name, weights in states.items() if name != "grader"}
    return manifest | changes, _rename_networks(networks)


def _rename_networks(parts: dict[str, Any]) -> dict[str, Any]:
    return {_NETWORK_NAMES.get(name, name): part for name, part in parts.items()}
