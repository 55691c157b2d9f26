"""Makes a bundle whose operating points are moved. A moved point loses the metrics that were measured for it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit

from cadnode.corpus.patient_digests import compute_patient_digests
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import ModelIdentity, OperatingPoint, OperatingPoints
from cadnode.options import PointName
from cadnode.reader.assessment.birads import limit_specific_points
from cadnode.reader.assessment.suspicion import compute_clipped_logit
from cadnode.reader.model.bundle import Bundle

Points = tuple[OperatingPoint, ...]  # of one kind and acquisition, from the specific to the sensitive
PointAdjustments = Mapping[Acquisition, Callable[[Points], Points]]


def derive_bundle(bundle: Bundle, **changes: object) -> Bundle:
    """Returns a bundle with `changes` to its description, which names `bundle` among its origins."""
    description = bundle.description
    provenance = {
        "origins": bundle.lineage,
        "training_patients": compute_patient_digests([], description.training_patients),
    }
    return replace(bundle, description=description.model_copy(update=changes | provenance))


def move_lesion_points(bundle: Bundle, model: ModelIdentity, adjustments: PointAdjustments) -> Bundle:
    """Returns `bundle` with `adjustments` applied to the points of `model`, its identity, for each kind of lesion.

    It records the former default thresholds, from which a lesion remains BI-RADS 4 or 5.
    """
    trained_thresholds = {
        kind: {
            acquisition: model.get_lesion_threshold(kind, acquisition) for acquisition in tables if tables[acquisition]
        }
        for kind, tables in model.operating_points.items()
    }
    description = bundle.description.map_operating_points(
        lambda tables: adjust_points(limit_specific_points(tables, model.highly_suggestive_from), adjustments)
    )
    return derive_bundle(
        replace(bundle, description=description),
        trained_thresholds=trained_thresholds,
        image_operating_points=bundle.description.image_operating_points,
    )


def adjust_points(points: OperatingPoints, adjustments: PointAdjustments) -> OperatingPoints:
    """Returns one kind's points, with those of some acquisitions moved."""
    return points | {
        acquisition: adjust(points[acquisition]) for acquisition, adjust in adjustments.items() if points[acquisition]
    }


def interpolate_default_point(points: Points, position: float) -> Points:
    """Sets the default point to `position`, in logit space: -1 is the specific point, and 1 the sensitive one."""
    positions = [list(PointName).index(point.name) - 1 for point in points]
    logit = np.interp(position, positions, [compute_clipped_logit(point.threshold) for point in points])
    default = _build_unmeasured_point(
        PointName.DEFAULT, np.clip(expit(logit), points[-1].threshold, points[0].threshold)
    )
    return tuple(default if point.name is PointName.DEFAULT else point for point in points)


def _build_unmeasured_point(name: PointName, threshold: float) -> OperatingPoint:
    return OperatingPoint(name, float(threshold), false_marks_per_image=None, sensitivity=None)
