"""Options and output that several commands share."""

import gc
import os
import pwd
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.errors import CadnodeError
from cadnode.options import STANDARD_VIEWS, DistortionMethod, PointName, View

if TYPE_CHECKING:
    from rich.progress import Progress

    from cadnode.intake.inventory import Inventory
    from cadnode.reader.reader import Reader
    from cadnode.settings import Settings
    from cadnode.store.database import Database


class Device(StrEnum):
    """Where the networks run."""

    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


_GC_THRESHOLD = 200_000
_DATE_FORMATS = ["%Y-%m-%d", "%Y%m%d"]

ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")]
BundleOption = Annotated[Path | None, typer.Option(help="A model bundle's directory, instead of the shipped one.")]
DeviceOption = Annotated[Device, typer.Option(help="auto uses CUDA if it is available.")]
PointOption = Annotated[PointName, typer.Option(help="The operating point whose marks are shown.")]
DistortionOption = Annotated[DistortionMethod, typer.Option(help="The detection method for architectural distortion.")]
SpacingOption = Annotated[
    str | None,
    typer.Option(
        metavar="MM",
        help="Also read PNG, JPEG and AVIF files, with this pixel size: 0.1, or 0.1x0.12 between rows and columns.",
    ),
]
FilmOption = Annotated[bool, typer.Option("--film", help="The PNG, JPEG and AVIF files are digitised films.")]
StudyPerDirectoryOption = Annotated[
    bool,
    typer.Option("--study-per-folder", help="The PNG, JPEG and AVIF files in a directory are the views of one study."),
]
SinceOption = Annotated[
    datetime | None,
    typer.Option(formats=_DATE_FORMATS, metavar="DAY", help="The first Study Date, as in 2026-01-31."),
]
UntilOption = Annotated[
    datetime | None, typer.Option(formats=_DATE_FORMATS, metavar="DAY", help="The last Study Date, inclusive.")
]
CorpusArgument = Annotated[Path, typer.Argument(help="A directory with images.csv and findings.csv.")]


def load_reader(
    bundle: Path | None,
    device: Device,
    point: PointName,
    distortion: DistortionMethod,
    synthetic_2d: bool = False,
    expected_views: Sequence[View] = STANDARD_VIEWS,
) -> "Reader":
    """Load the reader with the command line's options."""
    from cadnode.reader.reader import Reader
    from cadnode.settings import ReaderSettings

    return Reader.load(
        ReaderSettings(
            bundle=bundle,
            device=device,
            operating_point=point,
            distortion=distortion,
            synthetic_2d=synthetic_2d,
            expected_views=tuple(expected_views),
        )
    )


def escape_control_characters(text: str) -> str:
    """Escape the non-printable characters of `text`, which a terminal might interpret."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )


def print_warning(message: str) -> None:
    """Print `message` on standard error, with control characters escaped."""
    print(f"cadnode: {escape_control_characters(message)}", file=sys.stderr)


def write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path` with mode 0600. The umask covers a new file, but an existing one would keep its mode."""
    if path.is_file():
        path.chmod(0o600)
    path.write_text(text, encoding="utf-8")


def create_progress_display() -> "Progress":
    """Return a display of progress on standard error."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, soft_wrap=True)
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, redirect_stdout=False)


def find_studies(
    paths: list[Path], spacing: str | None = None, film: bool = False, study_per_directory: bool = False
) -> "Inventory":
    """Group the files under `paths` by study, and warn about each excluded file. Fails if there is no study."""
    from cadnode.intake.inventory import scan_input_paths
    from cadnode.intake.non_dicom import NonDicomMetadata, is_non_dicom_image, parse_spacing

    if spacing is None and (film or study_per_directory):
        raise CadnodeError("--film and --study-per-folder describe PNG, JPEG and AVIF files, which need --spacing.")
    metadata = None if spacing is None else NonDicomMetadata(parse_spacing(spacing), film, study_per_directory)
    inventory = scan_input_paths(paths, metadata)
    for path, reason in inventory.unusable.items():
        print_warning(f"{path}: {reason}")
    for path in inventory.ignored_files:
        hint = " To read it, give its --spacing." if is_non_dicom_image(path) else ""
        print_warning(f"{path}: It is not a DICOM file, and is ignored.{hint}")
    if inventory.studies:
        return inventory
    if inventory.unusable:
        raise typer.Exit(1)
    raise CadnodeError(f"No DICOM file was found in {', '.join(map(str, paths))}.")


@contextmanager
def open_node_database(config: Path | None) -> Iterator[tuple["Settings", "Database"]]:
    """Open the settings and database of a node that has run before."""
    from cadnode.settings import load_settings
    from cadnode.store.database import Database

    settings = load_settings(config)
    database = Database(settings.data_dir, settings.database)
    database.require_current()
    with database.translate_errors():
        yield settings, database
    database.engine.dispose()


def get_shell_user() -> str:
    """Return the audit log's name for the current user. It has a colon, unlike any console user's name."""
    try:
        account = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's UID may have no passwd entry
        account = str(os.getuid())
    return f"shell:{os.environ.get('SUDO_USER') or account}"


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Raise the collection threshold within the block, and then exclude the surviving objects from later scans."""
    previous_threshold = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
        gc.freeze()
    finally:
        gc.set_threshold(*previous_threshold)
