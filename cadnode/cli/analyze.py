"""The command that reads files without a node: cadnode analyze."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from weakref import WeakKeyDictionary

import typer

from cadnode.cli.common import (
    BundleOption,
    Device,
    DeviceOption,
    DistortionOption,
    FilmOption,
    PointOption,
    SpacingOption,
    StudyPerDirectoryOption,
    create_progress_display,
    defer_garbage_collection,
    escape_control_characters,
    find_studies,
    load_reader,
    print_warning,
)
from cadnode.errors import format_exception_location
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.readings import Status
from cadnode.options import DEFAULT_OBJECTS, STANDARD_VIEWS, DistortionMethod, PointName, ResultKind, View, Viewer

if TYPE_CHECKING:
    from cadnode.results.revision import Revision


def analyze(
    paths: Annotated[list[Path], typer.Argument(help="Files, directories or DICOMDIRs, of any number of studies.")],
    output_directory: Annotated[
        Path, typer.Option("--out", help="The output directory, for each study's results and the tables.")
    ],
    overlays: Annotated[bool, typer.Option(help="Write a PNG overlay of each image that is read.")] = True,
    tables: Annotated[bool, typer.Option(help="Write the CSV tables of every study in --out.")] = True,
    also: Annotated[
        list[ResultKind] | None, typer.Option(help="A result object to write in addition to the default three.")
    ] = None,
    viewer: Annotated[Viewer, typer.Option(help="Write the objects as this viewer needs them.")] = Viewer.STANDARD,
    deflate: Annotated[bool, typer.Option(help="Write small Segmentations, which some tools cannot open.")] = False,
    synthetic_2d: Annotated[bool, typer.Option("--synthetic-2d", help="Read synthetic 2D images too.")] = False,
    expected_view: Annotated[
        list[View] | None,
        typer.Option(case_sensitive=False, help="A view that each breast needs, in place of CC and MLO."),
    ] = None,
    spacing: SpacingOption = None,
    film: FilmOption = False,
    study_per_directory: StudyPerDirectoryOption = False,
    bundle: BundleOption = None,
    device: DeviceOption = Device.AUTO,
    operating_point: PointOption = PointName.DEFAULT,
    distortion: DistortionOption = DistortionMethod.LEARNED,
) -> None:
    """Read DICOM, PNG, JPEG or AVIF files, and write the result objects, findings.json, overlays and tables."""
    with defer_garbage_collection():
        inventory = find_studies(paths, spacing, film, study_per_directory)
        output_directory.mkdir(parents=True, exist_ok=True)

        from cadnode.intake.header import Header
        from cadnode.pipeline.study import read_studies
        from cadnode.results.analyze_output import write_directory_tables, write_study_directory
        from cadnode.results.images.overlay import BackgroundImage, build_background
        from cadnode.results.report_text import format_study_status

        reader = load_reader(bundle, device, operating_point, distortion, synthetic_2d, expected_view or STANDARD_VIEWS)

    backgrounds = WeakKeyDictionary[Header, BackgroundImage]()  # each is freed with its study

    def store_background(header: Header, mammogram: Mammogram) -> None:
        backgrounds[header] = build_background(mammogram)

    revisions = read_studies(reader, inventory.iter_headers(), store_background if overlays else None)
    has_failed = bool(inventory.unusable)
    lines = []
    with create_progress_display() as progress, closing(revisions):
        task_id = progress.add_task("Reading", total=sum(map(len, inventory.studies.values())))
        for (uid, files), original in zip(inventory.studies.items(), revisions, strict=True):
            revision = replace(
                original, reading=replace(original.reading, unusable_files=inventory.get_unusable_reasons(uid))
            )
            has_failed |= _warn_about_unread_files(revision)
            is_dicom = files[0] not in inventory.non_dicom_headers  # a result object must refer to a DICOM image
            kinds = DEFAULT_OBJECTS.union(also or ()) if is_dicom else frozenset()
            try:
                directory = write_study_directory(revision, output_directory, backgrounds, kinds, viewer, deflate)
            except OSError:  # such as a full disk, which would fail every later study too
                raise
            except Exception as error:
                print_warning(
                    f"{files[0]}: The results of its study could not be written, "
                    f"because of {format_exception_location(error)}."
                )
                has_failed = True
            else:
                source = files[0].parent if study_per_directory else files[0]
                title = directory if is_dicom else f"{directory} ({source})"
                lines.append(escape_control_characters(f"{title}: {format_study_status(revision.reading)}"))
            progress.advance(task_id, len(files))
    print(*lines, sep="\n")
    if tables:
        write_directory_tables(output_directory)
    if has_failed:
        raise typer.Exit(1)


def _warn_about_unread_files(revision: "Revision") -> bool:
    """Prints the reason for each file that was not read, and returns whether any has the status FAILED."""
    for image in revision.reading.images:
        if image.reason:
            print_warning(f"{revision.get_header(image).path}: {image.status}. {image.reason}")
    return any(image.status is Status.FAILED for image in revision.reading.images)
