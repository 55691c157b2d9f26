"""Formats the result of a calibration on a site's tables."""

import numpy as np

from cadnode.calibration.enrichment import describe_enrichment
from cadnode.calibration.from_tables import SiteCalibration
from cadnode.calibration.site import SiteData
from cadnode.evaluation.intervals import format_estimate
from cadnode.findings.triage_reference import TriageReference, select_reference


def format_summary(site: SiteData, calibration: SiteCalibration) -> list[str]:
    """Returns the metrics before and after, for all exams and for each manufacturer."""
    cancer_count = site.cancer.sum()
    known = site.has_outcome.sum()
    lines = [f"{len(site.exams):,} {site.acquisition} exams, {known:,} with an outcome, {cancer_count:,} with cancer."]
    if calibration.refit_error:
        lines.append(f"The scorers are kept: {calibration.refit_error}.")
    else:
        lines.append("The scorers are refitted, since that was better on held-out patients.")
    if calibration.auc_difference:
        lines.append(
            f"Refitting changes the AUC on held-out patients by {format_estimate(calibration.auc_difference, '+.3f')}."
        )
    if calibration.is_held_out:
        lines.append("The figures after calibration are of patients who were held out in turn.")
    else:
        lines.append("The figures after calibration are of the exams that set the threshold.")

    lines.append("The figures count an exam as recalled if its triage band is high. No mark is removed.")
    lines += ["", "All exams", *_format_comparison(site, calibration, np.ones(len(site.exams), bool))]
    manufacturers = sorted(set(site.manufacturers.tolist()))
    if len(manufacturers) == 1:
        lines.append(_describe_reference(calibration.references[0]))
    for manufacturer in manufacturers if len(manufacturers) > 1 else []:
        members = site.manufacturers == manufacturer
        reference = select_reference(calibration.references, site.acquisition, manufacturer)
        assert reference
        threshold = "its own" if reference.make else "the common"
        lines.append(f"{manufacturer or 'Unknown make'}: {members.sum():,} exams, with {threshold} threshold")
        lines += [*_format_comparison(site, calibration, members), _describe_reference(reference)]
    lines.append("")
    if not cancer_count:
        lines.append("Fewer recalls can cost sensitivity, which exams without outcomes cannot show.")
    return lines + _describe_prevalence(site, calibration)


def _describe_reference(reference: TriageReference) -> str:
    ranks = f"Ranks are against {reference.exam_count:,} exams."
    if not reference.deciles:
        ranks = "There are too few cancer-free exams for ranks."
    limits = f"high from a score of {reference.high_from:.3f}, and can be low below {reference.low_below:.3f}"
    return f"  Triage is {limits}. {ranks}"


def _describe_prevalence(site: SiteData, calibration: SiteCalibration) -> list[str]:
    target = calibration.target
    evidence = describe_enrichment(site)
    if target.prevalence and site.has_outcome.any():
        weights = target.compute_weights(site.cancer, site.cancer_free)
        recall_rate = np.average(calibration.after.predicted_positive, weights=weights)
        return [f"Where {target.prevalence:.2%} of the exams have cancer, the recall rate is {recall_rate:.1%}."]
    if target.prevalence:
        lines = [f"Without --outcomes, these exams are taken to have a prevalence of {target.prevalence:.2%} already."]
        return [*lines, f"If they have more, too few exams will be high: {evidence}."] if evidence else lines
    return [f"The recall rate will be lower in screening: {evidence}."] if evidence else []


def _format_comparison(site: SiteData, calibration: SiteCalibration, members: np.ndarray) -> list[str]:
    rows: dict[str, list[str]] = {}
    for sample in (site.sample, calibration.after):
        metrics = {"Recall rate": (sample.select_subset(members).estimate_accuracy().recall_rate, ".1%")}
        known = sample.select_subset(members & site.has_outcome)
        if len(known):
            accuracy = known.estimate_accuracy()
            metrics["Sensitivity"] = accuracy.sensitivity, ".1%"
            metrics["Specificity"] = accuracy.specificity, ".1%"
            metrics["AUC"] = known.estimate_auc(), ".3f"
        for name, (estimate, format_spec) in metrics.items():
            rows.setdefault(name, []).append(format_estimate(estimate, format_spec))
    return [f"  {name:<12} before {before:<26} after {after}" for name, (before, after) in rows.items()]
