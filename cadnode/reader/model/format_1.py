"""Opens a bundle of format 1, which detected only masses, as one of format 2."""

from typing import Any

import numpy as np

from cadnode.options import PointName
from cadnode.reader.model.architecture import Attribute

_INACTIVE_LOGIT = -4.5  # below the threshold for a candidate, and near enough for fine-tuning to raise it


def upgrade(manifest: dict[str, Any], states: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the manifest and the weights in format 2."""
    return _upgrade_manifest(manifest), _upgrade_states(states)


def _upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    model = manifest["model"]
    names = (PointName.DEFAULT, PointName.SENSITIVE)
    points = {
        acquisition: [point | {"name": name} for name, point in zip(names, table, strict=True)]
        for acquisition, table in model["operating_points"].items()
    }
    fusion = model["fusion"]
    mass = {"weights": {"detector": fusion["detector"], "verifier": fusion["verifier"]}, "bias": fusion["bias"]}
    return {
        "format_version": 2,
        "sha256": manifest["sha256"],
        "architectures": {"detector": model["detector"], "verifier": model["verifier"]},
        "verifier_crop_px": model["verifier_crop_px"],
        "model": {
            "boundary": model["boundary"],
            "recipe": model["recipe"],
            "training_patients": model["training_patients"],
            "operating_points": {"mass": points},
            "heads": {"mass": mass},
        },
    }


def _upgrade_states(states: dict[str, Any]) -> dict[str, Any]:
    """Adds the layers that format 1 lacked. They propose no candidate, and no scorer uses them."""
    width = states["detector"]["maps.weight"].shape[1]
    pooled = states["verifier"]["scores.1.weight"].shape[1]
    attributes = len(Attribute)
    detector = {
        "distortion.weight": np.zeros((1, width, 1, 1), np.float16),
        "distortion.bias": np.array([_INACTIVE_LOGIT], np.float16),
        "traits.weight": np.zeros((attributes, width, 1, 1), np.float16),
        "traits.bias": np.zeros(attributes, np.float16),
    }
    verifier = {
        "traits.1.weight": np.zeros((attributes, pooled), np.float16),
        "traits.1.bias": np.zeros(attributes, np.float16),
    }
    return {"detector": states["detector"] | detector, "verifier": states["verifier"] | verifier}
