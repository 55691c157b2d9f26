"""`cadnode export-results` and `cadnode export-feedback`."""

from pathlib import Path
from typing import Annotated

import typer

from cadnode.cli.common import ConfigOption, SinceOption, UntilOption, get_shell_user, open_node_database, print_warning
from cadnode.errors import CadnodeError


def export_results(
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for exams.csv, breasts.csv and lesions.csv.")
    ],
    config: ConfigOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> None:
    """Write the latest results of the node's exams as tables. They name patients, and the export is audited."""
    from cadnode.export.results import export_tables
    from cadnode.store.data_directory import DataDirectory

    if since and until and since > until:
        raise CadnodeError("--since is later than --until.")
    first_day = since.date() if since else None
    last_day = until.date() if until else None
    with open_node_database(config) as (settings, database):
        counts = export_tables(
            database, DataDirectory(settings.data_dir), output_directory, get_shell_user(), first_day, last_day
        )
    print(f"The tables are in {output_directory}. Exams: {counts.total()}.")
    for status, count in counts.most_common():
        print(f"  {status}: {count}")


def export_feedback(
    output_directory: Annotated[Path, typer.Option("--out", help="A new directory.")], config: ConfigOption = None
) -> None:
    """Write the readers' feedback as a corpus for `cadnode train`, without headers and under pseudonyms."""
    from cadnode.feedback.export import export_corpus
    from cadnode.store.data_directory import DataDirectory

    with open_node_database(config) as (settings, database):
        image_count, lesion_count = export_corpus(
            database, DataDirectory(settings.data_dir), output_directory, get_shell_user(), print_warning
        )
    print(f"The corpus is in {output_directory}. Images: {image_count}. Lesions: {lesion_count}.")
