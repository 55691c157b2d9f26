"""The command that measures the node's results against a site's outcomes."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import print_warning, write_private_file
from cadnode.cli.evaluate import require_report_path
from cadnode.errors import CadnodeError

if TYPE_CHECKING:
    from cadnode.evaluation.validation.cohort import Cohort
    from cadnode.evaluation.validation.result_tables import ExamRow

OUTCOMES_HELP = "CSV or XLSX with accession number, cancer and, optionally, side and recalled."
UnlistedOption = Annotated[
    bool, typer.Option("--unlisted-are-normal", help="Treat exams that --outcomes does not list as cancer-free.")
]


def validate(
    tables: Annotated[Path, typer.Argument(help="A directory that export-results or analyze wrote.")],
    outcomes: Annotated[Path, typer.Option(help=OUTCOMES_HELP)],
    output_path: Annotated[Path, typer.Option("--out", help="The HTML report.")] = Path("validation.html"),
    as_json: Annotated[bool, typer.Option("--json", help="Print every metric as JSON.")] = False,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score that counts as positive. Default: the node's decision.")
    ] = None,
    unlisted_are_normal: UnlistedOption = False,
    identifiers: Annotated[bool, typer.Option(help="Name exams by accession number, in all output.")] = True,
) -> None:
    """Compare the node's results with a site's outcomes, and write a report."""
    from cadnode.evaluation.validation.data_warnings import collect_warnings
    from cadnode.evaluation.validation.metrics import Validation
    from cadnode.evaluation.validation.page import render_validation_report
    from cadnode.evaluation.validation.result_tables import read_breasts, read_exams
    from cadnode.evaluation.validation.summary import format_headlines, format_rule_out, to_json_dict
    from cadnode.results.tables.columns import Table

    require_report_path(output_path)
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise CadnodeError(f"--out {output_path} must end in .html.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise CadnodeError("--threshold must be a score from 0 to 1.")
    cohort = load_cohort(read_exams(tables), outcomes, unlisted_are_normal, identifiers)
    validation = Validation(cohort, read_breasts(tables), threshold)
    sources = [tables / Table.EXAMS, tables / Table.BREASTS, outcomes]
    write_private_file(output_path, render_validation_report(validation, sources, identifiers))
    if as_json:
        print(json.dumps(to_json_dict(validation, identifiers), indent=1))
    else:
        print(
            "\n".join(
                format_headlines(validation) + format_rule_out(validation.rule_out) + collect_warnings(validation)
            )
        )
    print_warning(f"The report is in {output_path}.")


def load_cohort(
    exams: list["ExamRow"], outcomes: Path, unlisted_are_normal: bool, identifiers: bool = True
) -> "Cohort":
    """Join `exams` with the table `outcomes`, and warn about the rows that cannot be used."""
    from cadnode.evaluation.validation.cohort import join_outcomes

    cohort = join_outcomes(exams, outcomes, unlisted_are_normal)
    for message in cohort.describe_issues(identifiers):
        print_warning(message)
    cohort.require_both_outcomes()
    return cohort
