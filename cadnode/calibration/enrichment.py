"""Detects an archive whose cancer prevalence is above that of screening, which biases a recall rate."""

import numpy as np

from cadnode.calibration.site import SiteData
from cadnode.calibration.targets import Metric, Target
from cadnode.errors import CadnodeError
from cadnode.evaluation.validation.data_warnings import MAX_SCREENING_PREVALENCE
from cadnode.reader.assessment.birads import HIGHLY_SUGGESTIVE

_MIN_OUTCOME_FRACTION = 0.9  # of the exams, from which the outcomes alone decide
# The default point has a false-positive rate of 15% per breast, and so of up to 28% per exam.
_MAX_POSITIVE_FRACTION = 0.35
_MAX_CATEGORY_5_FRACTION = 0.15


def describe_enrichment(site: SiteData) -> str | None:
    """Returns the evidence that `site` is enriched with cancers, or None. Without outcomes, the categories decide."""
    prevalence = site.cancer.mean()
    if prevalence > MAX_SCREENING_PREVALENCE:
        return f"{prevalence:.1%} of these exams have cancer, and screening has {MAX_SCREENING_PREVALENCE:.0%} at most"
    if site.has_outcome.mean() >= _MIN_OUTCOME_FRACTION:
        return None
    for categories, flags, limit in (
        ("5", [exam.birads == HIGHLY_SUGGESTIVE for exam in site.exams], _MAX_CATEGORY_5_FRACTION),
        ("4 or 5", [exam.is_predicted_positive for exam in site.exams], _MAX_POSITIVE_FRACTION),
    ):
        if np.mean(flags) > limit:
            return f"{np.mean(flags):.1%} of these exams have BI-RADS {categories}, which suggests many cancers"
    return None


def require_representative_exams(site: SiteData, target: Target) -> None:
    """Raises CadnodeError if `target` assumes a screening population and `site` is enriched with cancers."""
    evidence = describe_enrichment(site)
    if evidence is None or target.prevalence:
        return
    has_outcomes = site.has_outcome.any()
    if target.metric is Metric.RECALL_RATE:
        remedy = "Add" if has_outcomes else "Add --outcomes, and"
        raise CadnodeError(
            f"--recall-rate needs unselected exams: {evidence}. {remedy} --prevalence with the fraction of your "
            "screening exams that have cancer, such as 0.6%. Or use --specificity or --sensitivity."
        )
    if target.metric is Metric.SPECIFICITY and not has_outcomes:
        raise CadnodeError(f"--specificity needs --outcomes unless the exams are unselected: {evidence}.")
