"""A pydicom decoder plugin that decodes the JPEG, JPEG-LS and JPEG 2000 frames of grayscale images with imagecodecs."""

from collections.abc import Callable
from functools import partial

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

from cadnode.cores import CORE_COUNT

_JPEG_2000 = partial(imagecodecs.jpeg2k_decode, numthreads=min(4, CORE_COUNT))
CODECS: dict[uid.UID, Callable[[bytes], np.ndarray]] = {  # in order of preference: lossless first
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: _JPEG_2000,
    uid.HTJ2KLossless: _JPEG_2000,
    uid.HTJ2KLosslessRPCL: _JPEG_2000,
    uid.JPEG2000: _JPEG_2000,
    uid.HTJ2K: _JPEG_2000,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_decode,
}


def is_available(syntax: uid.UID) -> bool:
    """Returns whether the plugin decodes the transfer syntax `syntax`."""
    return syntax in CODECS


def decode_frame(frame: bytes, runner: DecodeRunner) -> memoryview:
    """Decodes `frame`, and sets the options of `runner` to the precision and sign that the frame has."""
    codec = CODECS[runner.transfer_syntax]
    try:
        pixels = codec(frame)
    except MemoryError as error:  # pydicom replaces every exception with a RuntimeError, which would mean corrupt data
        runner.get_option("on_memory_error")(error)
        raise
    fill_values = (1 << (bits - 1) for bits in (runner.bits_stored, runner.bits_allocated))
    if codec is imagecodecs.jpeg8_decode and any((pixels[-1] == fill_value).all() for fill_value in fill_values):
        raise ValueError("the JPEG decoder ran out of data, and filled the last row with the mid-range value")
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("pixel_representation", int(runner.pixel_representation == 1 or pixels.dtype.kind == "i"))
    return pixels.data.cast("B")
