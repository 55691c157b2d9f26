import numpy as np
import pytest

from cadnode.intake.header import Header, read_header, read_header_bytes, read_partial_header
from cadnode.intake.limits import MAX_HEADER_BYTES
from cadnode.intake.load import load_mammogram
from dicom_sr_templates import build_dataset
from tests.support.images import STUDY, make_small_mammogram, make_wrapped_tomosynthesis, save, set_raw_attribute


@pytest.mark.parametrize(
    "attributes",
    [
        {"Laterality": "R", "ViewPosition": "MLO"},
        {"SeriesDescription": "R MLO"},
        {"ViewPosition": "RMLO"},
        {"ViewPosition": "MLO", "SeriesDescription": "Right MLO, screening"},
        {"ProtocolName": "r_mlo"},
        {"AcquisitionDeviceProcessingDescription": "R MAMMOGRAPHY,MLO"},
        {
            "ImageLaterality": "R",
            "ViewCodeSequence": [build_dataset(CodeValue="R-10226", CodingSchemeDesignator="SNM3")],
        },
    ],
)
def test_side_and_view_are_found_wherever_they_are_stated(attributes):
    header = Header(None, build_dataset(**attributes))
    assert (header.laterality, header.view) == ("R", "MLO")


def make_code_sequence(value, scheme, meaning=""):
    return [build_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


@pytest.mark.parametrize(
    ("code", "view_position", "expected"),
    [
        (("Y-X1770", "SNM3"), "CC", "XCCL"),
        (("Y-X1771", "SRT"), "", "XCCM"),
        (("R-102CF", "SNM3"), "CC", "XCC"),
        (("R-102CF", "SRT"), "XCCM", "XCCM"),
        (("R-10226", "99SDM"), "", "MLO"),
        (("R-10226", "SCT"), "", "MLO"),
        (("399162004", "SRT"), "", "CC"),
        (("R-10242", ""), "", "CC"),
        (("7", "99LOCAL", "Mediolateral Oblique"), "", "MLO"),
        (("7", "99LOCAL", "medio-lateral"), "", "ML"),
        (("7", "99LOCAL", "RMLO"), "", "MLO"),
        (("R-10226", "99LOCAL"), "", None),
        (("R-10242", "SRT", "medio-lateral oblique"), "MLO", "CC"),
    ],
)
def test_retired_and_irregular_view_codes_give_the_view(code, view_position, expected):
    header = Header(None, build_dataset(ViewCodeSequence=make_code_sequence(*code), ViewPosition=view_position))
    assert header.view == expected


def test_modifier_in_place_of_the_view_code_is_recognised():
    header = Header(None, build_dataset(ViewCodeSequence=make_code_sequence("R-102D7", "SNM3"), ViewPosition="CC"))
    assert (header.view, [code.meaning for code in header.view_modifiers]) == ("CC", ["Spot Compression"])


@pytest.mark.parametrize(
    ("pixel_spacing", "imager_pixel_spacing", "expected"),
    [
        (1, 0.1, 0.1),
        (0, 0.1, 0.1),
        (0.264583, 0.1, 0.1),
        (0.3528, 0.1, 0.1),
        (100, 0.1, 0.1),
        (0.0001, 0.1, 0.1),
        (0.1, 1, 0.1),
        (0.1, 100, 0.1),
        (0.09, 0.1, 0.09),
        (0.6, 0.1, 0.6),  # a reduced copy, which must not be read at the original's scale
        (1, 1, 1),
    ],
)
def test_placeholder_spacing_yields_to_the_other_attribute(pixel_spacing, imager_pixel_spacing, expected):
    attributes = {"PixelSpacing": [pixel_spacing] * 2, "ImagerPixelSpacing": [imager_pixel_spacing] * 2}
    header = Header(None, build_dataset(Rows=480, Columns=400, **attributes))
    assert header.spacing_mm == (expected, expected)
    assert header.detector_spacing_mm == ((1, 1) if expected == 1 else (0.1, 0.1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("value", [b"0.07,0.085", b"0.07 0.085", b"[0.07, 0.085]", b"0.07\\0.085\0\0"])
def test_spacing_with_irregular_delimiter_is_parsed(tmp_path, value):
    header = read_header(*save(tmp_path, set_raw_attribute(make_small_mammogram(), "ImagerPixelSpacing", value)))
    assert header.spacing_mm == (0.07, 0.085)


def test_wrapped_frames_do_not_count_towards_the_header_limit(tmp_path):
    [path] = save(tmp_path, make_wrapped_tomosynthesis("R", "MLO", frame_bytes=MAX_HEADER_BYTES + 2))
    header = read_header(path)
    assert (header.exceeded_limit, header.laterality, header.view) == (None, "R", "MLO")
    assert len(read_header_bytes(path)) < 10_000


def test_description_with_several_views_gives_no_view():
    header = Header(None, build_dataset(SeriesDescription="R CC, L CC, R MLO, L MLO"))
    assert (header.laterality, header.view) == (None, None)


@pytest.mark.filterwarnings("ignore")
def test_decimal_comma_is_parsed_as_point(tmp_path):
    header = read_header(
        *save(tmp_path, set_raw_attribute(make_small_mammogram(), "ImagerPixelSpacing", b"0,07\\0,085"))
    )
    assert header.spacing_mm == (0.07, 0.085)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("stated", "expected"),
    [(b"A\\FR", ("A", "FR")), (b"anonymous\\x", ()), (b"A", ()), (b"A\\P", ()), (b"AP\\R", ()), (b"A\\R\\F", ())],
)
def test_invalid_patient_orientation_is_ignored(tmp_path, stated, expected):
    header = read_header(*save(tmp_path, set_raw_attribute(make_small_mammogram(), "PatientOrientation", stated)))
    assert header.patient_orientation == expected


@pytest.mark.parametrize(("implicit_vr", "little_endian"), [(True, True), (False, True), (False, False)])
def test_dataset_without_file_meta_is_read_like_part_10_file(tmp_path, implicit_vr, little_endian):
    source = make_small_mammogram()
    expected = load_mammogram(read_header(*save(tmp_path, source)))
    if not little_endian:
        source.PixelData = source.pixel_array.astype(">u2").tobytes()
    del source.file_meta
    source.save_as(tmp_path / "bare", implicit_vr=implicit_vr, little_endian=little_endian)
    actual = load_mammogram(read_header(tmp_path / "bare"))
    assert np.array_equal(actual.pixels, expected.pixels)
    assert actual.pixel_digest == expected.pixel_digest
    (tmp_path / "header").write_bytes(read_header_bytes(tmp_path / "bare"))
    assert read_header(tmp_path / "header").study_instance_uid == STUDY


def test_read_partial_header_returns_patient_id_without_study_uid(tmp_path):
    [path] = save(tmp_path, make_small_mammogram(StudyInstanceUID=None))
    assert read_partial_header(path).get_string("PatientID") == "PHANTOM"
    path.write_bytes(b"junk")
    assert read_partial_header(path).get_string("PatientID") == ""
