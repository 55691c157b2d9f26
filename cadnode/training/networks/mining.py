"""Runs a detector over its training images, so that its false positives can be sampled."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np

from cadnode.cores import CORE_COUNT
from cadnode.reader.inference.device import get_device
from cadnode.reader.inference.torch_backend import TorchNetwork
from cadnode.reader.masses.candidates import Candidate, extract_candidates
from cadnode.reader.model.architecture import LARGEST_STRIDE
from cadnode.reader.model.networks import Detector
from cadnode.training.data.cache import TrainingImage
from cadnode.training.progress import RunProgress
from cadnode.training.run_directory import write_atomically

Candidates = dict[str, list[Candidate]]  # by image_id

_GPU_BATCH_SIZE = 8
_GPU_PADDING_PX = 192  # cuDNN plans its kernels anew for each input shape


def mine_candidates(detector: Detector, cases: list[TrainingImage], path: Path, progress: RunProgress) -> Candidates:
    """Returns the candidates of detector in cases. They are computed once, and then read from path."""
    if not path.exists():
        rows: dict[str, list[tuple]] = {}
        with ThreadPoolExecutor(min(4, CORE_COUNT)) as threads:
            for shape, batch in progress.track(_group_by_shape(detector, cases), "Finding false positives", "batches"):
                rows |= _detect_batch(detector, batch, shape, threads)
        write_atomically(path, json.dumps(rows).encode())
    return {
        image_id: [Candidate(np.array([x, y]), *values, cancer=cancer) for x, y, cancer, *values in image_rows]  # type: ignore[misc]
        for image_id, image_rows in json.loads(path.read_text()).items()
    }


def _group_by_shape(
    detector: Detector, cases: list[TrainingImage]
) -> list[tuple[tuple[int, ...], list[TrainingImage]]]:
    is_gpu = get_device(detector).type == "cuda"
    batch_size, padding_px = (_GPU_BATCH_SIZE, _GPU_PADDING_PX) if is_gpu else (1, LARGEST_STRIDE)

    def get_padded_shape(case: TrainingImage) -> tuple[int, ...]:
        lengths = (length_mm / detector.architecture.spacing_mm for length_mm in case.size_mm)
        return tuple(padding_px * (int(length // padding_px) + 1) for length in lengths)

    batches = []
    for shape, group in groupby(sorted(cases, key=get_padded_shape), get_padded_shape):
        members = list(group)
        batches += [(shape, members[start : start + batch_size]) for start in range(0, len(members), batch_size)]
    return batches


def _detect_batch(
    detector: Detector, cases: list[TrainingImage], shape: tuple[int, ...], threads: ThreadPoolExecutor
) -> dict[str, list[tuple]]:
    spacing_mm = detector.architecture.spacing_mm
    breasts = list(threads.map(TrainingImage.load_breast, cases))
    inputs = np.zeros((_GPU_BATCH_SIZE if get_device(detector).type == "cuda" else 1, *shape), np.float32)
    for canvas, breast in zip(inputs, breasts, strict=False):
        pixels = breast.resize(spacing_mm)
        canvas[:] = breast.background
        canvas[: len(pixels), : pixels.shape[1]] = pixels
    outputs = TorchNetwork(detector)(inputs)
    return {
        case.image.image_id: [
            (*candidate.centre, candidate.cancer, candidate.diameter_mm, candidate.logit, candidate.distortion)
            for candidate in extract_candidates([maps[index] for maps in outputs], breast.mask, spacing_mm)
        ]
        for index, (case, breast) in enumerate(zip(cases, breasts, strict=True))
    }
