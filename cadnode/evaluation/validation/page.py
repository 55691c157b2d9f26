"""A validation as one HTML page, written for readers who are not statisticians."""

import hashlib
from contextlib import suppress
from datetime import date
from pathlib import Path

from cadnode.evaluation.report.html import create_environment
from cadnode.evaluation.validation.charts import render_main_charts, render_subgroup_chart
from cadnode.evaluation.validation.data_warnings import collect_warnings
from cadnode.evaluation.validation.metrics import Validation
from cadnode.evaluation.validation.summary import describe_decision_rule
from cadnode.version import __version__


def render_validation_report(validation: Validation, sources: list[Path], with_identifiers: bool) -> str:
    """Returns the report as HTML. Without `with_identifiers`, it names no exam."""
    exams = [case.exam for case in validation.cohort.cases]
    days = []
    for text in {exam.study_date for exam in exams}:
        with suppress(ValueError):
            days.append(date.fromisoformat(text))
    environment = create_environment()
    environment.filters["format_count"] = "{:,}".format
    return environment.get_template("validation/validation.html").render(
        validation=validation,
        cohort=validation.cohort,
        with_identifiers=with_identifiers,
        decision_rule=describe_decision_rule(validation),
        warnings=collect_warnings(validation),
        charts=render_main_charts(validation),
        subgroup_charts={
            subject: render_subgroup_chart(subject, groups) for subject, groups in validation.subgroups.items()
        },
        patient_count=len({exam.patient for exam in exams}),
        days=sorted(days),
        models=sorted({exam.model[:12] for exam in exams if exam.model}),
        operating_points=sorted({exam.operating_point for exam in exams if exam.operating_point}),
        sources=[(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in sources if path.exists()],
        today=date.today(),
        version=__version__,
    )
