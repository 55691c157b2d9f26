"""From a file to the default result objects, beside the baseline, and stage by stage."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pkgutil import resolve_name
from unittest.mock import patch

from cadnode.intake.header import read_header
from cadnode.intake.load import load_mammogram
from cadnode.options import DistortionMethod
from cadnode.pipeline.image import read_image
from cadnode.pipeline.study import read_files
from cadnode.reader.reader import Reader
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.settings import ReaderSettings
from tests.benchmarks.baseline import format_baseline_comparison, measure_baseline_seconds
from tests.benchmarks.common import LARGE, SMALL, get_device, make_full_size_study, measure_median_seconds, save_studies

STAGES = {
    "decoding and window": "cadnode.pipeline.image.load_mammogram",
    "breast": "cadnode.reader.detection_context.find_breast",
    "anatomy": "cadnode.reader.detection_context.find_anatomy",
    "detector": "cadnode.reader.detection_context.propose_candidates",
    "verifier": "cadnode.reader.detection_context.classify_candidates",
    "outlines": "cadnode.reader.masses.detector.MassDetector.search",
    "calcifications": "cadnode.reader.calcifications.detector.CalcificationDetector.search",
    "result objects": "tests.benchmarks.chain.encode_objects",
}


def encode_objects(revision):
    return list(encode_result_objects(revision))


def read_as_study(reader, files):
    revision = read_files(reader, files)
    assert not revision.reading.unread, "an image that is not read takes no time"
    encode_objects(revision)


def read_sequentially(reader, files):
    for file in files:
        read_as_study(reader, [file])


def format_stage_times(reader, files):
    """Formats the milliseconds that each stage takes for an image alone."""
    spent = Counter()

    def wrap_with_timer(stage, function):
        def call(*arguments, **options):
            started = time.perf_counter()
            result = function(*arguments, **options)
            spent[stage] += time.perf_counter() - started
            return result

        return call

    with ExitStack() as patches:
        for stage, name in STAGES.items():
            patches.enter_context(patch(name, wrap_with_timer(stage, resolve_name(name))))
        read_sequentially(reader, files)
    return ", ".join(f"{stage} {1000 * spent[stage] / len(files):.0f}" for stage in STAGES)


def measure_throughput(reader, files):
    headers = [read_header(file) for file in files] * reader.concurrency
    with reader.create_thread_pool() as pool:
        return len(headers) / measure_median_seconds(
            lambda: list(pool.map(partial(read_image, reader), headers)), repeats=2
        )


def time_distortion_method(method, bundle, files):
    """The time to assess a decoded image with one method for distortion."""
    reader = Reader(bundle, ReaderSettings(device=get_device(), distortion=method))
    mammograms = [load_mammogram(read_header(file)) for file in files]
    return measure_median_seconds(lambda: list(map(reader.assess, mammograms)), repeats=2) / len(files)


def run(directory):
    measure_baseline_seconds()
    reader = Reader.load(ReaderSettings(device=get_device()))
    headlines = {}
    for size in (SMALL, LARGE):
        name = " x ".join(map(str, size))
        files = save_studies(directory, make_full_size_study(size))
        together = measure_median_seconds(partial(read_as_study, reader, files), repeats=5)
        headlines[f"The chain, for an image of {name} in a study of four"] = format_baseline_comparison(
            together / 4, images=1
        )
        alone = measure_median_seconds(partial(read_sequentially, reader, files), repeats=3)
        print(f"An image of {name} alone: {format_baseline_comparison(alone / 4, images=1)}")
        print(f"  ms by stage: {format_stage_times(reader, files)}")
    print(f"One worker reads {measure_throughput(reader, files):.1f} images a second in {reader.concurrency} threads")
    for method in DistortionMethod:
        if method in reader.bundle.description.distortion_points:
            seconds = time_distortion_method(method, reader.bundle, files)
            print(f"The reader alone, with distortion by {method}: {seconds:.3f} s")
    return headlines
