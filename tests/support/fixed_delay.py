"""The cadnode command with a fixed delay in place of the model, for tests of everything else.

The stand-in marks a mass on an image made by `corrections.add_mass`, and searches an image with a display shutter only
in part. It expects the views of `reader.expected_views` if that is set. The variable MODEL_NAME makes it another model.
An image whose Image Comments say "crash" or "hang" does that to the decoder. A file named "full" in the data directory
makes the disk look full, since the real free space changes under other programs. The variable CLOCK_FILE names a file
with seconds that are added to the time. The variable GPU_FAULT_FILE names a file that makes one worker lose its GPU.
With the variable SLOW_START, a worker that has opened its queue takes two more seconds to say that it is ready.
"""

import ctypes
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.uid import generate_uid

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.options import PointName
from tests.support.findings import MODEL, make_finding

TINY_SHAPE = (128, 128)


class FixedDelayReader:
    device_name = "none"
    device_used = "none"
    has_lost_device = False
    concurrency = 2

    def __init__(self, name=None, expected_views=()):
        name = name or os.environ.get("MODEL_NAME", "0")
        self.identity = replace(MODEL, checksum=name * 64, expected_views=tuple(expected_views))

    @classmethod
    def from_settings(cls, settings, name=None):
        """Expects no views unless `settings` name them, so that a test may send a single image."""
        reader = cls(name, settings.expected_views if "expected_views" in settings.model_fields_set else ())
        reader.identity = replace(reader.identity, synthetic_2d=settings.synthetic_2d)
        return reader

    def limit_threads(self):
        pass

    def create_thread_pool(self):
        return ThreadPoolExecutor(self.concurrency)

    def assess(self, mammogram):
        time.sleep(float(os.environ.get("MODEL_SECONDS", 0.02)))
        with suppress(KeyError, FileNotFoundError):
            Path(os.environ["GPU_FAULT_FILE"]).unlink()
            self.has_lost_device = True
        normal = Assessment((), birads=1, malignancy=0.1, acquisition=Acquisition.DIGITAL, searched=tuple(LesionKind))
        if mammogram.unshuttered is not None:
            normal = replace(normal, hidden_tissue="A display shutter hides tissue.")
        pixels = mammogram.pixels
        if pixels.shape != TINY_SHAPE or pixels.max() <= 2 * np.median(pixels):
            return normal
        mass = make_finding(0.9, x=20, point=0, marked_from=PointName.SPECIFIC, suspicion=0.9, birads=4)
        return replace(normal, findings=(mass,), birads=4, malignancy=0.9)

    def combine(self, images):
        return images


def use_clock_file():
    if "CLOCK_FILE" in os.environ:
        real_time = time.time
        file = Path(os.environ["CLOCK_FILE"])
        time.time = lambda: real_time() + float(file.read_text() or 0)


def inject_decoder_faults():
    from cadnode.pipeline import image

    load = image.load_mammogram

    def load_mammogram(header, *arguments):
        if header.get_string("ImageComments") == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        while header.get_string("ImageComments") == "hang":
            ctypes.PyDLL(None).sleep(3600)  # with the interpreter's lock held, as a decoder may
        return load(header, *arguments)

    image.load_mammogram = load_mammogram


def disable_result_objects():
    """None is built or sent, but every row and file is written."""
    from cadnode.node.sender import delivery
    from cadnode.node.sender.send_result import SendResult
    from cadnode.node.worker import write_revision
    from cadnode.results.dicom.encode import ResultObject

    def encode_no_objects(revision, kinds, viewer, deflate):
        return [ResultObject(kind, kind, generate_uid(), b"0") for kind in kinds]

    write_revision.encode_result_objects = encode_no_objects
    delivery.store_files = lambda title, destination, files: (SendResult("0000") for _ in files)


def run_worker(settings, node, roles, process_id):
    from cadnode.node.worker import process

    use_clock_file()
    inject_decoder_faults()
    if os.environ.get("QUEUE_ALONE"):
        disable_result_objects()
    if os.environ.get("SLOW_START"):
        send_status = process.send_status
        process.send_status = lambda *arguments: time.sleep(2) or send_status(*arguments)
    process.run_worker(settings, node, roles, process_id, load_reader=FixedDelayReader.from_settings)


if __name__ == "__main__":
    from cadnode.cli import main
    from cadnode.node.supervisor.node import ENTRIES
    from cadnode.store.data_directory import DataDirectory

    real_free_gb = DataDirectory.get_free_gb
    DataDirectory.get_free_gb = lambda directory: 0 if (directory.root / "full").exists() else real_free_gb(directory)
    ENTRIES["tests.support.fixed_delay:run_worker"] = ENTRIES.pop("cadnode.node.worker.process:run_worker")
    use_clock_file()
    main()
