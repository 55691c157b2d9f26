"""Files that exceed a parser or decoder limit are rejected, and still count as unread images."""

import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from cadnode.errors import CorruptFileError, UnreadableImageError, UnsupportedImageError
from cadnode.intake import limits
from cadnode.intake.header import read_header, read_header_bytes
from cadnode.intake.load import load_mammogram
from tests.support.images import STUDY, make_small_mammogram, save, set_pixels

PIXEL_DATA = b"\xe0\x7f\x10\x00"
UNDEFINED = 0xFFFFFFFF
CODECS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
}


def save_with_elements(directory, elements):
    [path] = save(directory, make_small_mammogram())
    path.write_bytes(path.read_bytes().replace(PIXEL_DATA, elements + PIXEL_DATA, 1))
    return path


def encode_nested_sequence(depth, is_defined):
    content = b""
    for _ in range(depth):
        sequence = struct.pack("<HH2sHI", 0x5200, 0x9229, b"SQ", 0, len(content) + 8 if is_defined else UNDEFINED)
        item = struct.pack("<HHI", 0xFFFE, 0xE000, len(content) if is_defined else UNDEFINED)
        ends = b"" if is_defined else struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0)
        content = sequence + item + content + ends
    return content


def make_compressed_header(directory, syntax, frame):
    source = make_small_mammogram()
    source.PixelData = encapsulate([bytes(frame)])
    source.file_meta.TransferSyntaxUID = syntax
    source["PixelData"].VR = "OB"
    return read_header(*save(directory, source))


@pytest.mark.parametrize("is_defined", [True, False])
def test_sequence_nesting_above_limit_is_rejected(tmp_path, is_defined):
    load_mammogram(
        read_header(save_with_elements(tmp_path, encode_nested_sequence(limits.MAX_NESTING_DEPTH, is_defined)))
    )
    for depth in (limits.MAX_NESTING_DEPTH + 1, 3000):
        header = read_header(save_with_elements(tmp_path, encode_nested_sequence(depth, is_defined)))
        assert header.study_instance_uid == STUDY
        with pytest.raises(UnsupportedImageError, match="32 levels"):
            load_mammogram(header)


@pytest.mark.parametrize(
    "elements",
    [
        struct.pack("<HH2sHI", 0x7001, 0x1000, b"OB", 0, 2**32 - 2),
        struct.pack("<HH2sH", 0x7001, 0x1000, b"LO", 0) * 400_000,
    ],
    ids=["a long value", "many elements"],
)
def test_oversized_header_is_rejected(tmp_path, elements):
    with pytest.raises(UnsupportedImageError, match="header is past the limit"):
        load_mammogram(read_header(save_with_elements(tmp_path, elements)))


def test_a_deflated_file_is_measured_before_it_is_inflated(tmp_path, monkeypatch):
    source = set_pixels(make_small_mammogram(), np.zeros((8000, 8000), np.uint16))
    source.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    [path] = save(tmp_path, source)
    (tmp_path / "header").write_bytes(read_header_bytes(path))
    assert read_header(tmp_path / "header").get_float("Rows") == 8000
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1 << 20)
    tracemalloc.start()
    with pytest.raises(CorruptFileError, match="Inflated, it is past the limit"):
        read_header(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(source.PixelData) / 2


@pytest.mark.parametrize("syntax", CODECS)
def test_a_frame_of_another_size_than_its_header_states_is_not_decoded(tmp_path, syntax):
    frame = CODECS[syntax](np.zeros((300, 200), np.uint16))
    assert limits.parse_frame_shape(frame) == (300, 200, 1)
    with pytest.raises(CorruptFileError, match="size that its header states"):
        load_mammogram(make_compressed_header(tmp_path, syntax, frame))


@pytest.mark.parametrize("syntax", CODECS)
@given(changes=st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=3))
def test_a_corrupt_frame_is_refused_or_has_the_stated_size(tmp_path_factory, syntax, changes):
    frame = bytearray(CODECS[syntax](np.random.default_rng(0).integers(4096, size=(128, 128), dtype=np.uint16)))
    for position, byte in changes.items():
        frame[position] = byte
    header = make_compressed_header(tmp_path_factory.getbasetemp() / "frames", syntax, frame)
    try:
        assert load_mammogram(header).pixels.shape == (128, 128)
    except UnreadableImageError as reason:
        assert "Send it again" in str(reason)
