"""A validation as JSON, and as a few lines for the terminal."""

from dataclasses import asdict
from typing import Any

from cadnode.evaluation.intervals import format_estimate
from cadnode.evaluation.validation.data_warnings import collect_warnings
from cadnode.evaluation.validation.metrics import GroupMetrics, Validation
from cadnode.evaluation.validation.rule_out import RuleOut

_IDENTIFYING_KEYS = ("accession_number", "study_date", "detail")  # a detail may quote a UID or a cell


def to_json_dict(validation: Validation, with_identifiers: bool = True) -> dict[str, Any]:
    """Returns every metric and list as JSON types. Unless `with_identifiers` is set, _IDENTIFYING_KEYS are None."""

    def redact(item: dict[str, Any]) -> dict[str, Any]:
        return item if with_identifiers else {key: None if key in _IDENTIFYING_KEYS else item[key] for key in item}

    cohort = validation.cohort
    exams = _serialize_group(validation.exams)
    breasts = _serialize_group(validation.breasts) if validation.breasts else None
    return {
        "exam_auc": exams.pop("auc"),
        "breast_auc": breasts["auc"] if breasts else None,
        "exams": exams.pop("count"),
        "threshold": validation.threshold,
        **exams,
        "sensitivity": asdict(validation.sensitivity) if validation.sensitivity else None,
        "sensitivity_of_read_exams": exams["sensitivity"],
        "unread_cancers": len(cohort.unread_cancers),
        "by_breast": breasts,
        **{
            f"by_{subject}": {name: _serialize_group(group) for name, group in groups.items()}
            for subject, groups in validation.subgroups.items()
        },
        "by_triage": {band: asdict(selection) for band, selection in validation.rule_out.by_band.items()},
        "rule_out": [asdict(row) for row in validation.rule_out.rows],
        "never_ruled_out": validation.rule_out.ineligible_count,
        "two_readers": asdict(validation.two_readers) if validation.two_readers else None,
        "missed_cancers": [redact(asdict(cancer)) for cancer in validation.missed],
        "left_out": {
            cause.name.lower(): [redact(record._asdict()) for record in records]
            for cause, records in cohort.exclusions.items()
        },
        "outcome_rows": {
            cause.name.lower(): [redact(record._asdict()) for record in records]
            for cause, records in cohort.row_issues.items()
        },
        "cautions": collect_warnings(validation),
    }


def format_headlines(validation: Validation) -> list[str]:
    """Returns the main metrics, one a line."""
    exams = validation.exams
    lines = [
        f"Exams: {len(exams.sample):,} of {validation.cohort.exam_count:,}, with cancer: {exams.sample.labels.sum():,}",
        f"AUC by exam: {format_estimate(exams.auc, '.3f')}",
    ]
    if validation.breasts:
        lines.append(f"AUC by breast: {format_estimate(validation.breasts.auc, '.3f')}")
    return [
        *lines,
        f"Called: {describe_decision_rule(validation)}",
        f"Sensitivity: {format_estimate(validation.sensitivity, '.1%')}",
        f"Specificity: {format_estimate(exams.accuracy.specificity, '.1%')}",
        f"Recall rate: {format_estimate(exams.accuracy.recall_rate, '.1%')}",
        f"Cancers called per 1,000 exams: {format_estimate(exams.accuracy.cancers_per_1000, '.1f')}",
    ]


def format_rule_out(rule_out: RuleOut) -> list[str]:
    """Returns the lines of the triage bands and of the rule-out table."""
    lines = [
        f"Triage {band}: {format_estimate(selection.fraction_of_exams, '.1%')} of exams, "
        f"{format_estimate(selection.fraction_of_cancers, '.1%')} of cancers"
        for band, selection in rule_out.by_band.items()
        if selection.exams
    ]
    if rule_out.rows:
        lines += ["", f"{'Rule-out':<24}{'Reading saved':<28}Cancers lost"]
    for row in rule_out.rows:
        lost = f"{row.cancers_ruled_out:,}: {format_estimate(row.cancers_lost, '.1%')}"
        lines.append(f"{row.rule:<24}{format_estimate(row.reading_saved, '.1%'):<28}{lost}")
    lines.append(f"Never ruled out, as unread or incomplete: {rule_out.ineligible_count:,} of {rule_out.exam_count:,}")
    return [*lines, ""]


def describe_decision_rule(validation: Validation) -> str:
    """Returns the condition under which an exam is predicted positive."""
    if validation.threshold is None:
        return "BI-RADS 4 or 5 (suspicious)"
    return f"a score of {validation.threshold:g} or more"


def _serialize_group(group: GroupMetrics) -> dict[str, Any]:
    return {
        "count": len(group.sample),
        "cancers": int(group.sample.labels.sum()),
        "auc": asdict(group.auc) if group.auc else None,
        **asdict(group.accuracy),
        "thresholds": [
            {"threshold": threshold, **asdict(accuracy)} for threshold, accuracy in group.by_threshold.items()
        ],
    }
