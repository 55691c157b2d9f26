"""Opens a bundle of format 3, which was always of the two-stage type, as one of format 4."""

from typing import Any

from cadnode.reader.model.format_3_calibration import restore_marks
from cadnode.reader.two_stage.description import CASCADE, MODEL_TYPE

# Module constants in the releases that wrote formats 1 to 3. They must not follow later defaults.
_PREPROCESSING = {"spacing_mm": 0.2, "margin_mm": 5, "min_z_score": -4, "max_z_score": 8}


def upgrade(manifest: dict[str, Any], states: dict[str, Any]) -> dict[str, Any]:
    """Returns `manifest` in format 4. The weights in `states` need no change."""
    scorers = dict(manifest["model"]["scorers"])
    highly_suggestive_from = scorers.pop("highly_suggestive_from", None)
    upgraded = manifest["model"] | {
        "format_version": 4,
        "model_type": MODEL_TYPE,
        "preprocessing": _PREPROCESSING,
        "highly_suggestive_from": highly_suggestive_from,
        "scorers": scorers,
        "verifier_crop_px": manifest["verifier_crop_px"],
        "architectures": manifest["architectures"],
        "arrays": [CASCADE] if CASCADE in states else [],
        "sha256": manifest["sha256"],
    }
    return upgraded | restore_marks(upgraded)
