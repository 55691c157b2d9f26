"""The command that measures a bundle on a labelled corpus."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import (
    BundleOption,
    CorpusArgument,
    Device,
    DeviceOption,
    DistortionOption,
    PointOption,
    create_progress_display,
    escape_control_characters,
    load_reader,
    print_warning,
    write_private_file,
)
from cadnode.errors import CadnodeError
from cadnode.evaluation.options import Alteration, Holdout
from cadnode.options import DistortionMethod, PointName

if TYPE_CHECKING:
    from cadnode.evaluation.metrics import MetricTable

_ALL_SEEN = (
    "The weights were trained on all of these patients, so the metrics would be optimistic. "
    "To evaluate on some of them anyway, select them with --fold."
)
_UNLISTED_PATIENTS = (
    "The bundle does not list the patients of the older bundle that it was made from. "
    "If some of them are among these, the figures are too good."
)


def evaluate(
    corpus: CorpusArgument,
    output_path: Annotated[Path, typer.Option("--out", help="The HTML report.")] = Path("evaluation.html"),
    fold: Annotated[list[int] | None, typer.Option(help="Default: all patients new to the weights.")] = None,
    dataset: Annotated[list[str] | None, typer.Option(help="Default: every data set.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    alter: Annotated[
        Alteration | None, typer.Option(help="Change each image first, as another modality might.")
    ] = None,
    studies: Annotated[bool, typer.Option("--studies/--single-images", help="Read a study's images together.")] = True,
    leave_out: Annotated[Holdout | None, typer.Option(help="Cross-validate the distortion cascade.")] = None,
    bundle: BundleOption = None,
    device: DeviceOption = Device.AUTO,
    operating_point: PointOption = PointName.DEFAULT,
    distortion: DistortionOption = DistortionMethod.LEARNED,
) -> None:
    """Measure a model bundle on a labelled corpus."""
    from cadnode.corpus.dataset import load_corpus

    if alter and leave_out:
        raise CadnodeError("--alter and --leave-out cannot be used together.")
    require_report_path(output_path)
    labelled = [image for image in load_corpus(corpus) if image.is_labelled]

    from cadnode.corpus.patient_digests import build_training_patient_predicate, has_unlisted_patients
    from cadnode.evaluation.metrics import evaluate_datasets
    from cadnode.evaluation.predictions import combine_studies, read_images
    from cadnode.evaluation.report.page import render_report
    from cadnode.reader.two_stage.model import require_two_stage_model
    from cadnode.training.distortion.cross_validation import cross_validate

    reader = load_reader(bundle, device, operating_point, distortion)
    is_seen = build_training_patient_predicate(reader.bundle.description)
    if not any(not dataset or image.dataset in dataset for image in labelled):
        where = " in that --dataset" if dataset else ""
        raise CadnodeError(f"{corpus} has no labelled image{where}.")
    if fold:
        labelled = [image for image in labelled if image.fold in fold]
    elif not leave_out:
        labelled = [image for image in labelled if not is_seen(image)]
    images = [image for image in labelled if not dataset or image.dataset in dataset]
    if not images:
        raise CadnodeError(f"{corpus} has no such image in that --fold." if fold else _ALL_SEEN)

    with create_progress_display() as progress:
        if leave_out:
            model = require_two_stage_model(reader.model, "--leave-out")
            predictions = list(cross_validate(model, images, distortion, leave_out, progress))
        else:
            predictions = list(progress.track(read_images(reader, images, alter), len(images), description="Reading"))
    if studies and not leave_out:
        predictions = combine_studies(reader.combine, predictions)

    if leave_out:
        patients = f"The cascade was refitted without each {leave_out} in turn."
    elif any(map(is_seen, images)):
        patients = "The weights were trained on some of these patients, so the figures are too good."
        print_warning(patients)
    elif has_unlisted_patients(reader.bundle.description):
        patients = _UNLISTED_PATIENTS
        print_warning(patients)
    else:
        patients = "None was among those that the weights were trained on."

    datasets = evaluate_datasets(predictions)
    metric_tables = {name: metrics.compute_table() for name, metrics in datasets.items()}
    if as_json:
        print(json.dumps(metric_tables, indent=1, default=asdict))
    else:
        _print_table(metric_tables)
    metadata = {
        "Model": reader.identity.checksum,
        "Patients": patients,
        "Reading": f"{operating_point} point; {distortion} distortion; by {'study' if studies else 'image'}",
        "Images": f"altered: {alter}" if alter else "as stored",
    }
    write_private_file(output_path, render_report(datasets, metric_tables, metadata))
    print_warning(f"The report is in {output_path}.")


def require_report_path(output_path: Path) -> None:
    """Raise CadnodeError unless `output_path` names a file in an existing directory."""
    if output_path.is_dir() or not output_path.parent.is_dir():
        raise CadnodeError(f"--out {output_path} must name a file in a directory that exists.")


def _print_table(metric_tables: dict[str, "MetricTable"]) -> None:
    from rich.console import Console
    from rich.table import Table

    from cadnode.evaluation.report.page import build_table_rows

    table = Table("", *map(escape_control_characters, metric_tables))
    for section, rows in build_table_rows(metric_tables).items():
        table.add_section()
        table.add_row(section, style="bold")
        for name, cells in rows.items():
            table.add_row(name, *cells)
    Console(markup=False).print(table)
