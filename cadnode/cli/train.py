"""The train command."""

from pathlib import Path
from typing import Annotated

import typer

from cadnode.cli.common import CorpusArgument, Device, DeviceOption, create_progress_display, escape_control_characters
from cadnode.errors import CadnodeError


def train(
    corpus: CorpusArgument,
    run_directory: Annotated[
        Path, typer.Option("--out", help="The run's directory. An existing run is resumed.")
    ] = Path("runs/default"),
    recipe: Annotated[Path | None, typer.Option(help="A TOML file of changes to the shipped recipe.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="Fine-tune a bundle: its directory, or 'shipped'.")
    ] = None,
    reuse: Annotated[
        str | None,
        typer.Option(help="Take the tissue segmenter, calcification filter and cascade from a bundle, or 'shipped'."),
    ] = None,
    device: DeviceOption = Device.AUTO,
    jobs: Annotated[int, typer.Option(min=1, help="The number of folds to train in parallel.")] = 1,
    content_segmenter: Annotated[
        bool, typer.Option("--content-segmenter", help="Train preprocessing's content segmenter instead of a bundle.")
    ] = False,
) -> None:
    """Train a model bundle on a labelled corpus, or fine-tune one."""
    from cadnode.corpus.dataset import load_corpus
    from cadnode.corpus.patches import load_patches

    if start and reuse:
        raise CadnodeError("--from tunes every part of a bundle, so it cannot be combined with --reuse.")
    if content_segmenter and (start or reuse):
        raise CadnodeError("--content-segmenter trains no bundle, so it cannot be combined with --from or --reuse.")
    images = load_corpus(corpus)  # before PyTorch is loaded, so that an invalid table fails fast
    patches = load_patches(corpus, images)

    from cadnode.reader.inference.device import choose_device
    from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
    from cadnode.reader.two_stage.description import require_two_stage
    from cadnode.training import run
    from cadnode.training.content.run import train_content_segmenter
    from cadnode.training.recipe import load_recipe
    from cadnode.training.summary import format_summary, write_report

    loaded_recipe = load_recipe(recipe)
    if content_segmenter:
        with create_progress_display() as progress:
            directory = train_content_segmenter(images, loaded_recipe, run_directory, choose_device(device), progress)
        print(f"The content segmenter is in {directory}.")
        return
    starting_bundle, reused_bundle = (
        require_two_stage(load_bundle(SHIPPED_BUNDLE if name == "shipped" else Path(name)), "Training")
        if name
        else None
        for name in (start, reuse)
    )
    with create_progress_display() as progress:
        trained_bundle = run.train_bundle(
            images, loaded_recipe, starting_bundle, run_directory, device, progress, jobs, patches, reused_bundle
        )
    for line in format_summary(trained_bundle):
        print(escape_control_characters(line))
    write_report(trained_bundle, run_directory)
    print(
        f"The bundle is in {run_directory / 'bundle'}, and all its metrics are in {run_directory / 'evaluation.html'}."
    )
