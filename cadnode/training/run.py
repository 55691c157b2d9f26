"""A whole training run, from a corpus to a bundle. It resumes from an existing run directory."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import cv2
import safetensors.torch
from rich.console import Console
from rich.progress import Progress

from cadnode.cores import CORE_COUNT
from cadnode.corpus.dataset import CorpusImage
from cadnode.corpus.patches import CalcificationPatch
from cadnode.errors import CadnodeError
from cadnode.reader.inference.device import choose_device
from cadnode.reader.inference.torch_backend import TorchNetwork
from cadnode.reader.model.bundle_io import save_bundle
from cadnode.reader.model.modules import Networks
from cadnode.reader.model.networks import CalcificationFilter
from cadnode.reader.two_stage.description import TwoStageBundle
from cadnode.training.build_bundle import BuiltBundle, build_bundle, read_with_bundle
from cadnode.training.cost import record_cost
from cadnode.training.data.cache import TrainingImage, cache_image
from cadnode.training.data.cluster_examples import ClusterExample, collect_examples
from cadnode.training.networks.shared_stages import SharedNetworks, train_shared_networks
from cadnode.training.networks.stages import should_train_cluster_classifier
from cadnode.training.networks.training_context import TrainingContext
from cadnode.training.progress import RunProgress
from cadnode.training.recipe import Recipe
from cadnode.training.run_directory import validate_run_directory
from cadnode.training.split_run import SplitRun
from cadnode.training.splits import split_corpus
from cadnode.training.workers import map_images, start_processes


def train_bundle(
    images: list[CorpusImage],
    recipe: Recipe,
    start: TwoStageBundle | None,
    run_directory: Path,
    device: str,
    bars: Progress,
    job_count: int = 1,
    patches: Sequence[CalcificationPatch] = (),
    reused: TwoStageBundle | None = None,
) -> BuiltBundle:
    """Trains a bundle, or tunes start, and saves it as run_directory/bundle. job_count splits are trained at once.

    With reused, that bundle's tissue segmenter, calcification filter and cascade are taken as they are.
    """
    progress = RunProgress(bars)
    labelled = [image for image in images if image.is_labelled]
    splits = split_corpus(labelled, list(patches), recipe, start)
    runs = [SplitRun(split, recipe, start, reused, run_directory) for split in splits]
    validate_run_directory(run_directory, labelled, patches, recipe, start or reused)
    for run in _train_splits(runs, device, job_count, progress):
        run.read(replace(progress, split=run.split.name))
    built = build_bundle(runs, progress)
    save_bundle(built.bundle, run_directory / "bundle")
    if start:
        return replace(built, before=read_with_bundle(start, splits[-1].held_out, device, progress))
    return built


def _train_splits(runs: list[SplitRun], device: str, job_count: int, progress: RunProgress) -> Iterator[SplitRun]:
    """Yields each run as soon as it has its networks, so that it is read while the others train."""
    pending = [run for run in runs if not run.has_networks]
    yield from (run for run in runs if run not in pending)
    if not pending:
        return
    final = runs[-1]  # its training images include those of every other split
    cases = _cache_images(final, progress)
    context = _build_context(final, cases, device, 1, progress)
    shared = _get_shared_networks(final, context)
    examples = (
        _collect_cluster_examples(final, cases, shared, progress) if should_train_cluster_classifier(context) else []
    )
    record_cost(final.run_directory)

    job_count = min(job_count, len(pending))
    pending.reverse()  # the bundle's own networks first
    if job_count == 1:
        yield from (_train_split(run, cases, examples, device, 1, progress) for run in pending)
        return
    progress.bars.stop()  # parallel processes print lines instead
    with start_processes(job_count, thread_count=max(1, CORE_COUNT // job_count)) as processes:
        futures = [processes.submit(_train_split, run, cases, examples, device, job_count) for run in pending]
        yield from (future.result() for future in as_completed(futures))


def _train_split(
    run: SplitRun,
    cases: list[TrainingImage],
    examples: list[ClusterExample],
    device: str,
    job_count: int,
    progress: RunProgress | None = None,
) -> SplitRun:
    if progress is None:
        console = Console(stderr=True, force_terminal=False, soft_wrap=True)
        progress = RunProgress(Progress(console=console, disable=True))
    context = _build_context(run, cases, device, job_count, replace(progress, split=run.split.name))
    shared = _get_shared_networks(run, context)  # from its finished checkpoints
    patients = {image.patient_id for image in run.split.training}
    context = replace(
        context, cases=[case for case in cases if case.image.patient_id in patients], directory=run.directory
    )
    patients |= {patch.patient_id for patch in run.split.training_patches}
    run.train(context, shared, [example for example in examples if example.patient_id in patients])
    return run


def _build_context(
    run: SplitRun, cases: list[TrainingImage], device: str, job_count: int, progress: RunProgress
) -> TrainingContext:
    """Returns the context of the shared networks. A GPU gets its batches from loader processes."""
    cv2.setNumThreads(1)  # its threads would not survive a fork
    torch_device = choose_device(device)
    loader_count = 0 if torch_device.type == "cpu" else math.ceil(CORE_COUNT / job_count)
    directory = run.run_directory / "shared"
    return TrainingContext(
        cases, run.recipe, run.start, run.run_directory, directory, torch_device, loader_count, progress
    )


def _get_shared_networks(run: SplitRun, context: TrainingContext) -> SharedNetworks:
    return (
        SharedNetworks.from_networks(Networks.from_bundle(run.reused)) if run.reused else train_shared_networks(context)
    )


def _cache_images(run: SplitRun, progress: RunProgress) -> list[TrainingImage]:
    images = run.split.training
    cache = partial(
        cache_image, cache_directory=run.run_directory / "cache" / "images", preprocessing=run.preprocessing
    )
    cases = []
    for image, result in zip(images, map_images(cache, images, run.run_directory, progress, "Preparing"), strict=True):
        if isinstance(result, str):
            progress.print_message(f"Left out {image.image_id}: {result}")
        else:
            cases.append(result)
    if not any(lesion.label.is_soft_tissue for case in cases if case.has_negatives for lesion in case.lesions):
        raise CadnodeError("No training image with a mass and findings_complete 1 could be read.")
    return cases


def _collect_cluster_examples(
    run: SplitRun, cases: list[TrainingImage], shared: SharedNetworks, progress: RunProgress
) -> list[ClusterExample]:
    if shared.calcification_filter is None:
        return []
    state = shared.calcification_filter.state_dict()
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
    collect = partial(_collect_from_source, weights, run.run_directory / "cache" / "clusters")
    sources: list[TrainingImage | CalcificationPatch] = [*cases, *run.split.training_patches]
    results = map_images(collect, sources, run.run_directory, progress, "Finding calcifications")
    return [example for examples in results for example in examples]


def _collect_from_source(
    filter_weights: bytes, cache_directory: Path, source: TrainingImage | CalcificationPatch
) -> list[ClusterExample]:
    return collect_examples(source, _load_calcification_filter(filter_weights), cache_directory)


@lru_cache(1)
def _load_calcification_filter(weights: bytes) -> TorchNetwork:
    network = CalcificationFilter()
    network.load_state_dict(safetensors.torch.load(weights))
    return TorchNetwork(network.eval())
