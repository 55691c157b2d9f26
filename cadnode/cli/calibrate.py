"""The command that sets a site's own triage bands, or its rate of marks."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import (
    BundleOption,
    Device,
    DeviceOption,
    DistortionOption,
    FilmOption,
    SpacingOption,
    StudyPerDirectoryOption,
    create_progress_display,
    escape_control_characters,
    find_studies,
    load_reader,
    print_warning,
)
from cadnode.cli.validate import OUTCOMES_HELP, UnlistedOption, load_cohort
from cadnode.errors import CadnodeError
from cadnode.options import DistortionMethod, PointName

if TYPE_CHECKING:
    from cadnode.calibration.targets import Target
    from cadnode.intake.inventory import Inventory
    from cadnode.reader.reader import Reader

_DEFAULT_MARKS_PER_IMAGE = 0.4
_MAX_MARKS_PER_IMAGE = 10


def _parse_fraction(text: str) -> float:
    number = text.replace(",", ".").strip()
    try:
        fraction = float(number.removesuffix("%")) / 100 if number.endswith("%") else float(number)
    except ValueError:
        fraction = 0
    if not 0 < fraction < 1:
        raise typer.BadParameter("write a fraction above 0 and below 1, such as 0.05 or 5%")
    return fraction


def _build_fraction_option(help_text: str) -> typer.models.OptionInfo:
    return typer.Option(parser=_parse_fraction, metavar="FRACTION", help=help_text)


def calibrate(
    paths: Annotated[list[Path], typer.Argument(help="A directory of tables. For --marks-per-image, the images.")],
    recall_rate: Annotated[
        float | None, _build_fraction_option("The fraction of exams in the band high, such as 5%.")
    ] = None,
    sensitivity: Annotated[
        float | None, _build_fraction_option("The fraction of cancers in the band high, such as 90%.")
    ] = None,
    specificity: Annotated[
        float | None, _build_fraction_option("The fraction of cancer-free exams below the band high, such as 95%.")
    ] = None,
    prevalence: Annotated[
        float | None,
        _build_fraction_option("For --recall-rate: the fraction of screening exams with cancer, such as 0.6%."),
    ] = None,
    outcomes: Annotated[Path | None, typer.Option(help=OUTCOMES_HELP)] = None,
    unlisted_are_normal: UnlistedOption = False,
    min_exam_count: Annotated[
        int, typer.Option("--fewest-exams", min=1, help="The minimum number of exams for setting a threshold.")
    ] = 100,
    marks_per_image: Annotated[
        float | None, typer.Option(help="The target number of marks per image. Needs images.")
    ] = None,
    spacing: SpacingOption = None,
    film: FilmOption = False,
    study_per_directory: StudyPerDirectoryOption = False,
    output_directory: Annotated[Path, typer.Option("--out", help="A new directory for the calibrated bundle.")] = Path(
        "calibrated"
    ),
    bundle: BundleOption = None,
    device: DeviceOption = Device.AUTO,
    distortion: DistortionOption = DistortionMethod.LEARNED,
) -> None:
    """Set a bundle's triage bands on a site's own exams, and learn from their outcomes."""
    from cadnode.results.tables.columns import Table

    if sum(target is not None for target in (recall_rate, sensitivity, specificity, marks_per_image)) > 1:
        raise CadnodeError("Choose one of --recall-rate, --sensitivity, --specificity and --marks-per-image.")
    if prevalence and not recall_rate:
        raise CadnodeError("--prevalence needs --recall-rate.")
    if outcomes is None and (sensitivity or unlisted_are_normal):
        raise CadnodeError("--sensitivity and --unlisted-are-normal need --outcomes.")
    if outcomes and marks_per_image is not None:
        raise CadnodeError("--marks-per-image takes no --outcomes. Use --recall-rate or --sensitivity.")
    if marks_per_image is not None and not 0 < marks_per_image <= _MAX_MARKS_PER_IMAGE:
        raise CadnodeError(f"--marks-per-image must be above 0, and {_MAX_MARKS_PER_IMAGE} at most.")
    if output_directory.exists() and any(output_directory.iterdir()):
        raise CadnodeError(f"{output_directory} is not empty. Choose a new directory with --out.")

    if recall_rate or specificity or outcomes:
        if spacing or film or study_per_directory:
            raise CadnodeError("This target needs tables. Run cadnode analyze on the images, and pass its --out.")
        if len(paths) > 1:
            raise CadnodeError("Expected one directory of tables.")
        target = _build_target(recall_rate, sensitivity, specificity, prevalence)
        _calibrate_from_tables(
            paths[0], outcomes, unlisted_are_normal, target, min_exam_count, bundle, output_directory
        )
    elif marks_per_image is None and (paths[0] / Table.EXAMS).exists():
        raise CadnodeError("Specify a target with --recall-rate, --specificity, or --outcomes and --sensitivity.")
    else:
        inventory = find_studies(paths, spacing, film, study_per_directory)
        reader = load_reader(bundle, device, PointName.DEFAULT, distortion)
        _calibrate_from_images(reader, inventory, marks_per_image or _DEFAULT_MARKS_PER_IMAGE, output_directory)
    print(f"The bundle is in {output_directory}. Select it with reader.bundle in the settings.")


def _build_target(
    recall_rate: float | None, sensitivity: float | None, specificity: float | None, prevalence: float | None
) -> "Target | None":
    from cadnode.calibration.targets import Metric, Target

    values = {Metric.RECALL_RATE: recall_rate, Metric.SENSITIVITY: sensitivity, Metric.SPECIFICITY: specificity}
    return next((Target(metric, value, prevalence) for metric, value in values.items() if value), None)


def _calibrate_from_tables(
    tables: Path,
    outcomes: Path | None,
    unlisted_are_normal: bool,
    target: "Target | None",
    min_exam_count: int,
    bundle: Path | None,
    output_directory: Path,
) -> None:
    from cadnode.calibration.enrichment import require_representative_exams
    from cadnode.calibration.from_tables import calibrate_site
    from cadnode.calibration.site import select_site
    from cadnode.calibration.summary import format_summary
    from cadnode.calibration.targets import Metric, Target
    from cadnode.evaluation.validation.result_tables import read_exams
    from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle, save_bundle
    from cadnode.results.tables.columns import Table

    exams = read_exams(tables)
    cohort = load_cohort(exams, outcomes, unlisted_are_normal) if outcomes else None
    initial_bundle = load_bundle(bundle or SHIPPED_BUNDLE)
    site = select_site(exams, cohort, initial_bundle.checksum, min_exam_count)
    excluded_count = sum(exam.score is not None for exam in exams) - len(site.exams)
    if excluded_count:
        print_warning(
            f"Exams left out: {excluded_count:,}. They are not {site.acquisition}, or another model read them."
        )
    if target:
        require_representative_exams(site, target)
    else:
        target = Target(Metric.RECALL_RATE, float(site.sample.predicted_positive.mean()))
    calibration = calibrate_site(initial_bundle, site, tables / Table.LESIONS, target, min_exam_count)
    save_bundle(calibration.bundle, output_directory)
    for line in format_summary(site, calibration):
        print(escape_control_characters(line))


def _calibrate_from_images(
    reader: "Reader", inventory: "Inventory", marks_per_image: float, output_directory: Path
) -> None:
    from cadnode.calibration.from_images import MIN_IMAGE_COUNT, calibrate_marks
    from cadnode.pipeline.study import read_studies
    from cadnode.reader.model.bundle_io import save_bundle

    with create_progress_display() as progress, closing(read_studies(reader, inventory.iter_headers())) as revisions:
        studies = progress.track(revisions, len(inventory.studies), description="Reading")
        images = [image for revision in studies for image in revision.reading.images]
    assessments = [image.assessment for image in images if image.assessment]
    for reason, count in Counter(image.reason for image in images if not image.assessment).items():
        print_warning(f"Images left out: {count:,}. {reason}")
    calibrated, rates = calibrate_marks(reader, assessments, marks_per_image)
    save_bundle(calibrated, output_directory)
    for acquisition in {assessment.acquisition for assessment in assessments} - set(rates):
        print_warning(f"There are under {MIN_IMAGE_COUNT} {acquisition} images, so their thresholds are unchanged.")
    for acquisition, rate in rates.items():
        print(
            f"{rate.image_count} {acquisition} images: {rate.before:.2f} marks per image before, {rate.after:.2f} now."
        )
        if rate.is_at_bound:
            print("That is the nearest rate between the bundle's specific and sensitive operating points.")
        if rate.after < rate.before:
            print("A lesion whose mark is now hidden keeps its BI-RADS category, and is reported without a mark.")
