"""Restores the marks that `calibrate` of release 0.3.0 suppressed, and keeps the site's threshold for triage.

That release overwrote the thresholds and the suspicion scorers. Those of its shipped model are in
`shipped_0_3_0.json`. For any other model, the default threshold is estimated from what the manifest still holds.
"""

import json
from pathlib import Path
from typing import Any

from cadnode.findings.mammogram import Acquisition
from cadnode.options import PointName

_SHIPPED_MODEL = Path(__file__).with_name("shipped_0_3_0.json")
_MAX_DEFAULT_THRESHOLD = 0.5  # from here, a scorer rates a finding as more likely true than false

_Point = dict[str, Any]
_Table = dict[str, list[_Point]]  # by acquisition


def restore_marks(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys to replace in `manifest`, which is of format 4. There are none unless it was calibrated."""
    origins = manifest.get("origins")
    if not origins or origins[-1]["recipe"] != manifest["recipe"]:  # calibration copies the recipe
        return {}
    groups = {key: manifest.get(key, {}) for key in ("operating_points", "distortion_points")}
    tables = [table for group in groups.values() for table in group.values()]
    moved = [acquisition for acquisition in Acquisition if _is_moved(tables, acquisition)]
    if not moved:
        return {}

    shipped = json.loads(_SHIPPED_MODEL.read_text())
    is_from_shipped = manifest["sha256"].get("detector.safetensors") == shipped["detector_sha256"]

    def restore_table(table: _Table) -> _Table:
        restored = dict(table)
        for acquisition in moved:
            limits = (
                shipped["thresholds"][acquisition]
                if is_from_shipped
                else _estimate_limits(manifest, table, acquisition)
            )
            restored[acquisition] = [_lower_point(point, limits) for point in table[acquisition]]
        return restored

    changes: dict[str, Any] = {
        key: {name: restore_table(table) for name, table in group.items()} for key, group in groups.items()
    }
    changes["triage_references"] = _build_references(tables, moved)
    if is_from_shipped:
        changes["scorers"] = manifest["scorers"] | {"trained_suspicion": shipped["suspicion"]}
    return changes


def _get_default(points: list[_Point]) -> _Point:
    return next(point for point in points if point["name"] == PointName.DEFAULT)


def _is_moved(tables: list[_Table], acquisition: Acquisition) -> bool:
    """Calibration removed the validation metrics of each point that it moved."""
    defaults = [_get_default(table[acquisition]) for table in tables if table[acquisition]]
    return bool(defaults) and all(point["false_marks_per_image"] is point["sensitivity"] is None for point in defaults)


def _estimate_limits(manifest: dict[str, Any], table: _Table, acquisition: Acquisition) -> dict[str, float]:
    """Returns upper limits for the points of `acquisition`. One calibration left the other acquisition unchanged."""
    points = table[acquisition]
    defaults = [_get_default(table_points)["threshold"] for table_points in table.values() if table_points]
    limit = min(*defaults, manifest["highly_suggestive_from"] or 1, _MAX_DEFAULT_THRESHOLD)
    if not points or _get_default(points)["threshold"] <= limit:
        return {}
    return dict.fromkeys((PointName.DEFAULT, PointName.SENSITIVE), min(limit, points[-1]["threshold"]))


def _lower_point(point: _Point, limits: dict[str, float]) -> _Point:
    if point["threshold"] <= limits.get(point["name"], 1):
        return point
    return point | {"threshold": limits[point["name"]], "false_marks_per_image": None, "sensitivity": None}


def _build_references(tables: list[_Table], acquisitions: list[Acquisition]) -> list[dict[str, Any]]:
    """Returns a reference without deciles for each of `acquisitions` whose kinds share one default threshold."""
    references = []
    for acquisition in acquisitions:
        thresholds = {_get_default(table[acquisition])["threshold"] for table in tables if table[acquisition]}
        if len(thresholds) == 1:
            [threshold] = thresholds
            references.append({"acquisition": acquisition, "low_below": threshold, "high_from": threshold})
    return references
