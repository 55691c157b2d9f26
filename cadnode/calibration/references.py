"""Builds the triage references of a site's exams."""

import numpy as np

from cadnode.calibration.site import SiteData
from cadnode.calibration.targets import ManufacturerThresholds
from cadnode.findings.triage_reference import TriageReference, fit_reference


def build_references(
    site: SiteData, scores: np.ndarray, thresholds: ManufacturerThresholds, min_count: int
) -> list[TriageReference]:
    """Returns the common reference, then one for each manufacturer that has a separate threshold.

    The deciles are of the `scores` of the cancer-free exams that a reference applies to. If those are fewer than
    `min_count`, they are of all cancer-free exams, and if these are too, there are none.
    """
    groups = {"": ~np.isin(site.manufacturers, list(thresholds.by_manufacturer))}
    groups |= {manufacturer: site.manufacturers == manufacturer for manufacturer in thresholds.by_manufacturer}
    references = []
    for manufacturer, members in groups.items():
        populations = (scores[site.cancer_free & members], scores[site.cancer_free])
        population: list[float] = next(
            (candidate.tolist() for candidate in populations if len(candidate) >= min_count), []
        )
        high_from = thresholds.by_manufacturer.get(manufacturer, thresholds.common)
        references.append(fit_reference(site.acquisition, population, high_from, manufacturer))
    return references
