"""The images and the instruments that the benchmarks share."""

import copy
import math
import os
import statistics
import tempfile
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.uid import generate_uid

from tests.support import peers
from tests.support.images import make_four_views, save, set_pixels
from tests.support.node import CADNODE
from tests.support.orthanc import export_corpus_study

SMALL = (2560, 3328)  # the columns and rows of the two usual detectors
LARGE = (3328, 4084)
STUDY = "inbreast_fbb55bf7fff48540_201001"  # it has a mass in two views


def get_device():
    return os.environ["CADNODE_READER__DEVICE"]


def scale_count(count, minimum=1):
    """A number of studies or repeats, as --scale changes it."""
    return max(minimum, math.ceil(count * float(os.environ["BENCHMARK_SCALE"])))


def time_once(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure_median_seconds(work, repeats=5):
    """The median, after one run to warm up."""
    work()
    return statistics.median(time_once(work) for _ in range(scale_count(repeats)))


def run_cadnode(directory, *arguments):
    """Runs the command in a directory, and returns what it prints."""
    result = peers.run(*CADNODE, *arguments, cwd=directory)
    assert result.returncode == 0, result.stderr
    return result.stdout


@cache
def load_source_study():
    """Four real views if the corpus is at hand, and otherwise the demo's phantom."""
    if not (peers.SHARED / "data").exists():
        print("Images: the demo's phantom, since there is no corpus. Real images have more to outline.")
        return make_four_views()
    print("Images: a real study of the corpus")
    with tempfile.TemporaryDirectory() as directory:
        files, _ = export_corpus_study(Path(directory), STUDY)
        return [pydicom.dcmread(file) for file in files]


@cache
def make_full_size_study(size=LARGE):
    """Four views, stretched over a detector of 0.07 mm pixels, with noise in place of the lost detail."""
    views = copy.deepcopy(load_source_study())
    noise = 20 * np.random.default_rng(0).standard_normal(size[::-1], np.float32)
    for view in views:
        pixels = cv2.resize(view.pixel_array, size, interpolation=cv2.INTER_CUBIC)
        noisy = np.where(pixels > 30, pixels + noise, pixels)
        set_pixels(view, noisy.clip(0, 4095).astype(np.uint16))
        view.ImagerPixelSpacing = [0.07, 0.07]
        view.pop("PixelSpacing", None)
    return views


def save_studies(directory, views, studies=1):
    """Writes the views as so many new studies, and returns all the files."""
    files = []
    for _ in range(studies):
        study_uid = generate_uid()
        for view in views:
            view.StudyInstanceUID = study_uid
            view.SeriesInstanceUID = generate_uid()
            view.SOPInstanceUID = generate_uid()
        files += save(directory, *views)
    return files
