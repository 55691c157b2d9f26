"""Every encoding of an image gets the same marks: within 3 mm and 0.1 of score, in the stored coordinates."""

import copy

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from cadnode.intake.header import read_header
from cadnode.intake.load import load_mammogram
from cadnode.pipeline.study import read_files
from tests.support.images import make_lut_sequence, save, set_attributes, set_pixels
from tests.support.lesions import make_lesion_mammogram
from tests.support.orthanc import STUDY, export_corpus_study
from tests.support.peers import require_executable, run

pytestmark = pytest.mark.slow


def encode_variant(source, pixels, photometric="MONOCHROME2", bits=12, **attributes):
    levels = pixels.round().astype(np.uint8 if bits == 8 else np.uint16)
    changed = set_attributes(set_pixels(copy.deepcopy(source), levels, photometric, bits), **attributes)
    if "PixelPaddingValue" in changed:
        changed["PixelPaddingValue"].VR = "US"
    return changed


def make_window_attributes(bits):
    return {"bits": bits, "WindowCenter": 2 ** (bits - 1), "WindowWidth": 2**bits}


def make_squaring_lut():
    return make_lut_sequence((np.linspace(0, 1, 4096) ** 2 * 65535).round())


def add_label(pixels):
    is_breast_on_left = pixels[:, :50].mean() > pixels[:, -50:].mean()
    corner = pixels.shape[1] - 330 if is_breast_on_left else 20
    letters = cv2.putText(np.zeros(pixels.shape, np.uint8), "L MLO", (corner, 100), 0, 3, 1, 14)
    return np.where(letters, 4095, pixels)


def add_padding(pixels, value):
    """The far half of the empty columns."""
    empty = np.flatnonzero(pixels.max(axis=0) == pixels.min())
    pixels = pixels.copy()
    pixels[:, np.array_split(empty if empty[0] else empty[::-1], 2)[1]] = value
    return pixels


def generate_noise(pixels):
    return np.random.default_rng(0).normal(0, 25, pixels.shape)


GRAYSCALE_VARIANTS = {
    "MONOCHROME1": lambda s, p: encode_variant(s, 4095 - p, "MONOCHROME1", PresentationLUTShape=None),
    "MONOCHROME1 and INVERSE": lambda s, p: encode_variant(s, 4095 - p, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "MONOCHROME1 through a table": lambda s, p: encode_variant(
        s,
        4095 * np.sqrt(1 - p / 4095),
        "MONOCHROME1",
        PresentationLUTShape="INVERSE",
        VOILUTSequence=make_squaring_lut(),
    ),
    "rescaled": lambda s, p: encode_variant(s, 4 * p + 4000, bits=16, RescaleSlope=0.25, RescaleIntercept=-1000),
    "sigmoid": lambda s, p: encode_variant(
        s,
        30000 + 2000 * logit(np.clip(p, 1, 4094) / 4095),
        bits=16,
        WindowCenter=30000,
        WindowWidth=8000,
        VOILUTFunction="SIGMOID",
    ),
    "several windows": lambda s, p: encode_variant(s, p, WindowCenter=[2048, 500], WindowWidth=[4096, 300]),
    "VOI LUT": lambda s, p: encode_variant(s, 4095 * np.sqrt(p / 4095), VOILUTSequence=make_squaring_lut()),
    "Modality LUT": lambda s, p: encode_variant(
        s, 4095 * np.sqrt(p / 4095), ModalityLUTSequence=make_squaring_lut(), WindowCenter=32768, WindowWidth=65536
    ),
    "no window": lambda s, p: encode_variant(s, p, WindowCenter=None, WindowWidth=None),
    "8 bits": lambda s, p: encode_variant(s, p * 255 / 4095, **make_window_attributes(8)),
    "10 bits": lambda s, p: encode_variant(s, p * 1023 / 4095, **make_window_attributes(10)),
    "16 bits": lambda s, p: encode_variant(s, p * 16, **make_window_attributes(16)),
    "white padding": lambda s, p: encode_variant(s, add_padding(0.99 * p, 4095), PixelPaddingValue=4095),
    "white padding and no window": lambda s, p: encode_variant(
        s, add_padding(p, 65535), bits=16, PixelPaddingValue=65535, WindowCenter=None
    ),
    "nonzero background": lambda s, p: encode_variant(s, 600 + 0.8 * p),
    "nonzero background beside padding": lambda s, p: encode_variant(
        s, add_padding(600 + 0.8 * p, 0), PixelPaddingValue=0
    ),
    "noisy background beside padding": lambda s, p: encode_variant(
        s, np.where(add_padding(p, -1) < 0, 0, 600 + 0.8 * p + generate_noise(p) * (p == p.min())), PixelPaddingValue=0
    ),
    "a burned-in label": lambda s, p: encode_variant(s, add_label(p)),
    "no orientation": lambda s, p: encode_variant(s, p, PatientOrientation=None),
    "magnified": lambda s, p: encode_variant(
        s,
        p,
        ImagerPixelSpacing=[round(1.07 * s.ImagerPixelSpacing[0], 6)] * 2,
        EstimatedRadiographicMagnificationFactor=1.07,
    ),
    "calibrated": lambda s, p: encode_variant(s, p, ImagerPixelSpacing=[0.3, 0.3], PixelSpacing=s.ImagerPixelSpacing),
}
# These change only the encoding, so they must give the reader the same input, and need no run of the model.
EQUIVALENT_VARIANTS = (
    "MONOCHROME1",
    "MONOCHROME1 and INVERSE",
    "MONOCHROME1 through a table",
    "rescaled",
    "sigmoid",
    "several windows",
    "VOI LUT",
    "Modality LUT",
    "16 bits",
    "magnified",
    "calibrated",
)
MAX_INTENSITY_ERROR = 32  # two levels of 12 bits. The variant "8 bits" runs the model on an error of 128.
# The header keeps its Patient Orientation, which the pixels then contradict.
LAYOUTS = {
    "mirrored": (lambda p: p[:, ::-1], lambda x, y, w, h: (w - x, y)),
    "upside down": (lambda p: p[::-1], lambda x, y, w, h: (x, h - y)),
    "transposed": (lambda p: p.T, lambda x, y, w, h: (y, x)),
    "rotated": (np.rot90, lambda x, y, w, h: (y, w - x)),
}


@pytest.fixture(scope="module", params=["phantom", "corpus"])
def source_and_check(request, reader, tmp_path_factory):
    """A source, and a check that a file has its marks."""
    directory = tmp_path_factory.mktemp("source")
    if request.param == "phantom":
        source = make_lesion_mammogram("mass", "distortion", "cluster", view="MLO")
    else:
        files, boxes = export_corpus_study(directory, STUDY)
        source = next(dataset for dataset in map(pydicom.dcmread, files) if dataset.SOPInstanceUID in boxes)

    def read_marks(file):
        [image] = read_files(reader, [file]).reading.images
        assert image.reason is None
        return image.shown

    expected = read_marks(*save(directory, source))
    assert expected

    def check_marks(variant, map_point=lambda x, y, w, h: (x, y)):
        actual = read_marks(variant if hasattr(variant, "exists") else save(directory, variant)[0])
        assert [finding.kind for finding in actual] == [finding.kind for finding in expected]
        for finding, original in zip(actual, expected, strict=True):
            centre = map_point(*original.centre, source.Columns, source.Rows)
            assert np.linalg.norm(np.subtract(finding.centre, centre)) * source.ImagerPixelSpacing[0] < 3
            assert finding.score == pytest.approx(original.score, abs=0.1)

    return source, check_marks


@pytest.mark.parametrize("name", EQUIVALENT_VARIANTS)
def test_equivalent_encoding_gives_the_same_mammogram(source_and_check, tmp_path, name):
    source, _ = source_and_check
    variant = GRAYSCALE_VARIANTS[name](source, source.pixel_array.astype(float))
    expected, actual = (vars(load_mammogram(read_header(path))) for path in save(tmp_path, source, variant))
    assert cv2.absdiff(actual["pixels"], expected["pixels"]).max() <= MAX_INTENSITY_ERROR
    for field in expected.keys() - {"pixels", "pixel_digest"}:
        value = expected[field]
        assert actual[field] == (pytest.approx(value, rel=1e-4) if isinstance(value, float) else value), field


@pytest.mark.parametrize("name", [name for name in GRAYSCALE_VARIANTS if name not in EQUIVALENT_VARIANTS])
def test_marks_are_invariant_to_grayscale_changes(source_and_check, name):
    source, check_marks = source_and_check
    check_marks(GRAYSCALE_VARIANTS[name](source, source.pixel_array.astype(float)))


@pytest.mark.parametrize("name", LAYOUTS)
def test_marks_follow_flips_and_rotations(source_and_check, name):
    source, check_marks = source_and_check
    transform, map_point = LAYOUTS[name]
    check_marks(encode_variant(source, transform(source.pixel_array)), map_point)


def test_marks_follow_anisotropic_spacing(source_and_check):
    source, check_marks = source_and_check
    taller = cv2.resize(source.pixel_array, None, fx=1, fy=2, interpolation=cv2.INTER_NEAREST)
    spacing = source.ImagerPixelSpacing[0]
    check_marks(
        encode_variant(source, taller, ImagerPixelSpacing=[spacing / 2, spacing]), lambda x, y, w, h: (x, 2 * y)
    )


@pytest.mark.parametrize("options", ["+ee +q 98 +un", "+e1"])
def test_marks_are_invariant_to_jpeg_compression(source_and_check, tmp_path, options):
    source, check_marks = source_and_check
    run(require_executable("dcmcjpeg"), *options.split(), *save(tmp_path, source), tmp_path / "jpeg", check=True)
    check_marks(tmp_path / "jpeg")


@settings(max_examples=8)
@given(
    widths=st.tuples(*[st.integers(0, 130)] * 4),
    level=st.sampled_from([0, 2500, 4095]),
    is_inverted=st.booleans(),
    bits=st.sampled_from([12, 14, 16]),
)
def test_marks_are_invariant_to_borders_and_padding(source_and_check, widths, level, is_inverted, bits):
    source, check_marks = source_and_check
    top, bottom, left, right = widths
    pixels = np.pad(source.pixel_array.astype(float), ((top, bottom), (left, right)), constant_values=level)
    if is_inverted:
        pixels = 4095 - pixels
    photometric = "MONOCHROME1" if is_inverted else "MONOCHROME2"
    variant = encode_variant(
        source, pixels * 2 ** (bits - 12), photometric, PresentationLUTShape=None, **make_window_attributes(bits)
    )
    check_marks(variant, lambda x, y, w, h: (x + left, y + top))
