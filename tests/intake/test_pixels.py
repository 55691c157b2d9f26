from unittest.mock import Mock

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from cadnode.errors import CorruptFileError
from cadnode.intake import imagecodecs_plugin
from cadnode.intake.decoding import read_stored_pixels
from cadnode.intake.grayscale import apply_display_transforms
from cadnode.intake.header import Header
from dicom_sr_templates import build_dataset
from tests.support.images import (
    make_lut_sequence,
    make_mammogram,
    make_small_mammogram,
    save,
    set_pixels,
    truncate_pixel_data,
)
from tests.support.peers import require_executable, run

WINDOW = {"WindowCenter": [200.5, 9], "WindowWidth": [201, 9]}


def make_us_lut(entries):
    [item] = make_lut_sequence(entries, first=199, bits=12)
    item.add_new("LUTData", "US", entries)
    return [item]


def make_8_bit_lut(entries):
    [item] = make_lut_sequence(entries, first=199, bits=8)
    item.LUTData = bytes(entries)
    return [item]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [0, 0.25, 0.5, 0.75, 1]),
        (WINDOW, [0, 0, 0.5, 1, 1]),
        (WINDOW | {"PhotometricInterpretation": "MONOCHROME1"}, [1, 1, 0.5, 0, 0]),
        (WINDOW | {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, [1, 1, 0.5, 0, 0]),
        (WINDOW | {"PhotometricInterpretation": "MONOCHROME1", "PixelPaddingValue": 0}, [0, 1, 0.5, 0, 0]),
        (WINDOW | {"RescaleSlope": 0.5, "RescaleIntercept": 100}, [0, 0.25, 0.5, 0.75, 1]),
        (WINDOW | {"PixelPaddingValue": 400, "PixelPaddingRangeLimit": 300}, [0, 0, 0.5, 0, 0]),
        ({"WindowCenter": 200, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"}, [0.1192, 0.2689, 0.5, 0.7311, 0.8808]),
        ({"WindowCenter": 200, "WindowWidth": 800, "VOILUTFunction": "LINEAR_EXACT"}, [0.25, 0.375, 0.5, 0.625, 0.75]),
        (WINDOW | {"VOILUTSequence": make_us_lut([0, 819, 4095])}, [0, 0, 0.2, 1, 1]),
        ({"VOILUTSequence": make_lut_sequence([0, 819, 4095], first=199, bits=12)}, [0, 0, 0.2, 1, 1]),
        ({"VOILUTSequence": make_lut_sequence([0, 819, 4095], count=4, first=199, bits=12)}, [0, 0, 0.2, 1, 1]),
        ({"VOILUTSequence": make_lut_sequence([0, 51, 255], first=199, bits=8)}, [0, 0, 0.2, 1, 1]),
        ({"VOILUTSequence": make_8_bit_lut([0, 51, 102, 255])}, [0, 0, 0.2, 1, 1]),
        (WINDOW | {"ModalityLUTSequence": make_lut_sequence([100, 150, 300], first=199)}, [0, 0, 0.25, 1, 1]),
    ],
)
def test_display_values(attributes, expected):
    stored = np.array([[0, 100, 200, 300, 400]], np.uint16)
    assert apply_display_transforms(stored, Header(None, build_dataset(**attributes)))[0] / 65535 == pytest.approx(
        expected, abs=1e-4
    )


def test_signed_values_are_windowed_as_signed():
    header = Header(None, build_dataset(WindowCenter=0.5, WindowWidth=201))
    assert apply_display_transforms(np.array([[-100, 0, 100]], np.int16), header).tolist() == [[0, 32768, 65535]]


@pytest.mark.parametrize(
    "converter", ["dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmcrle", "dcmcjpeg +e1", "dcmcjpeg +el", "dcmcjpls"]
)
def test_what_dcmtk_encodes_decodes_exactly(tmp_path, converter):
    name, *options = converter.split()
    run(require_executable(name), *options, *save(tmp_path, make_mammogram()), tmp_path / "converted", check=True)
    assert np.array_equal(read_stored_pixels(tmp_path / "converted"), make_mammogram().pixel_array)


@pytest.mark.parametrize("process", ["+eb", "+ee"], ids=["8 bits", "12 bits"])
def test_lossy_jpeg_decodes_as_dcmtk_decodes_it(tmp_path, process):
    run(require_executable("dcmcjpeg"), process, *save(tmp_path, make_mammogram()), tmp_path / "lossy", check=True)
    run(require_executable("dcmdjpeg"), tmp_path / "lossy", tmp_path / "plain", check=True)
    assert np.array_equal(read_stored_pixels(tmp_path / "lossy"), read_stored_pixels(tmp_path / "plain"))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True)),
        (uid.HTJ2KLossless, lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True)),
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_compressed_frame_decodes_unless_truncated(tmp_path, syntax, encode):
    source = make_mammogram()
    pixels = source.pixel_array
    frame = bytes(encode(pixels))
    source.file_meta.TransferSyntaxUID = syntax
    for intact in (frame, frame + bytes(64), frame + b"\xff" * 64):
        source.PixelData = encapsulate([intact], fragments_per_frame=3, has_bot=False)
        assert np.array_equal(read_stored_pixels(*save(tmp_path, source)), pixels)
    half = frame[: len(frame) // 2]
    for corrupt in (half, half + bytes(64), half + b"\xff\xd9"):
        source.PixelData = encapsulate([corrupt])
        with pytest.raises(CorruptFileError, match="cut short"):
            read_stored_pixels(*save(tmp_path, source))


def make_compressed_mammogram(syntax, frame):
    source = make_small_mammogram()
    source.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
    source.file_meta.TransferSyntaxUID = syntax
    return source


@pytest.mark.parametrize(
    ("dtype", "min_value", "bits_allocated"), [(np.uint8, 0, 16), (np.uint16, 4000, 8), (np.int16, -100, 16)]
)
def test_compressed_frame_keeps_its_precision_and_sign_if_the_header_differs(dtype, min_value, bits_allocated):
    pixels = np.random.default_rng(0).integers(min_value, min_value + 200, (128, 128), dtype)
    frame = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True)
    source = make_compressed_mammogram(uid.JPEG2000Lossless, frame)
    source.BitsAllocated = bits_allocated
    assert np.array_equal(read_stored_pixels(source), pixels)


def test_memory_error_in_codec_is_not_reported_as_corruption(monkeypatch):
    source = make_compressed_mammogram(uid.JPEGLSLossless, imagecodecs.jpegls_encode(np.ones((128, 128), np.uint16)))
    monkeypatch.setitem(imagecodecs_plugin.CODECS, uid.JPEGLSLossless, Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        read_stored_pixels(source)


def test_truncated_pixel_data_is_corrupt(tmp_path):
    with pytest.raises(CorruptFileError, match="cut short"):
        read_stored_pixels(*save(tmp_path, truncate_pixel_data(make_mammogram())))


@pytest.mark.parametrize("keyword", ["VOILUTSequence", "ModalityLUTSequence"])
def test_truncated_lut_is_corrupt(keyword):
    header = Header(None, build_dataset(**{keyword: make_lut_sequence(range(2048), count=4096, bits=12)}))
    with pytest.raises(CorruptFileError, match="LUT is shorter"):
        apply_display_transforms(np.zeros((1, 1), np.uint16), header)


@pytest.mark.parametrize("keyword", ["LUTDescriptor", "LUTData"])
def test_lut_with_text_values_is_corrupt(keyword):
    [lut] = make_lut_sequence([0, 1, 2])
    lut.add_new(keyword, "LO", ["a", "b", "c"])
    with pytest.raises(CorruptFileError, match="invalid LUT Descriptor or LUT Data"):
        apply_display_transforms(np.zeros((1, 1), np.uint16), Header(None, build_dataset(VOILUTSequence=[lut])))


@pytest.mark.parametrize("bits_stored", [8, 10, 11])
def test_values_above_bits_stored_are_corrupt(tmp_path, bits_stored):
    with pytest.raises(CorruptFileError, match="Bits Stored"):
        read_stored_pixels(*save(tmp_path, make_mammogram(BitsStored=bits_stored, HighBit=bits_stored - 1)))


def test_an_overlay_in_the_unused_bits_is_cleared(tmp_path):
    source = make_small_mammogram()
    pixels = source.pixel_array
    marked = pixels.copy()
    marked[10:20, 10:20] |= 1 << 15
    source.PixelData = marked.tobytes()
    assert np.array_equal(read_stored_pixels(*save(tmp_path, source)), pixels)


def test_signed_values_are_extended_from_bits_stored(tmp_path):
    pixels = make_small_mammogram().pixel_array.astype(np.int16) - 1050
    source = set_pixels(make_small_mammogram(), pixels)
    source.PixelData = (pixels & 0xFFF).tobytes()
    assert np.array_equal(read_stored_pixels(*save(tmp_path, source)), pixels)
