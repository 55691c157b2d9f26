"""Compressed files beside a bare call of imagecodecs on the same frame."""

import copy
from functools import partial

import imagecodecs
from pydicom import uid
from pydicom.encaps import encapsulate

from cadnode.intake.decoding import read_stored_pixels
from tests.benchmarks.common import make_full_size_study, measure_median_seconds
from tests.support.images import save

CODECS = {
    uid.JPEGLosslessSV1: ("jpeg8", {"lossless": True, "bitspersample": 12}),
    uid.JPEGLSLossless: ("jpegls", {}),
    uid.JPEG2000Lossless: ("jpeg2k", {"codecformat": "j2k", "bitspersample": 12}),
}


def run(directory):
    source = make_full_size_study()[0]
    for syntax, (codec, options) in CODECS.items():
        encode = getattr(imagecodecs, f"{codec}_encode")
        decode = getattr(imagecodecs, f"{codec}_decode")
        frame = encode(source.pixel_array, **options)
        view = copy.deepcopy(source)
        view.add_new("PixelData", "OB", encapsulate([frame]))
        view.file_meta.TransferSyntaxUID = syntax
        [path] = save(directory, view)
        file_time = measure_median_seconds(partial(read_stored_pixels, path), repeats=3)
        bare = measure_median_seconds(partial(decode, frame), repeats=3)
        print(f"{codec}: from the file {file_time:.3f} s, the decoder alone {bare:.3f} s, ratio {file_time / bare:.2f}")
