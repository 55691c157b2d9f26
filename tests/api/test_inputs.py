import copy

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from cadnode import CadnodeError, read_study
from tests.support.corrections import add_mass
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import SPACING, make_small_mammogram, make_small_views, save

PIXELS = add_mass(make_small_mammogram()).pixel_array


@pytest.fixture(autouse=True)
def _stub_reader(monkeypatch):
    monkeypatch.setattr("cadnode.api.reading._load_reader", lambda settings: FixedDelayReader())


def get_pixel_digests(reading):
    assert reading.complete
    return {image.label: image.pixel_digest for image in reading.images}


def test_data_sets_give_the_same_pixels_as_files_and_are_not_modified(tmp_path):
    views = make_small_views()
    views[0].compress(uid.RLELossless, generate_instance_uid=False)
    files = save(tmp_path, *views)
    expected = get_pixel_digests(read_study(tmp_path))
    assert len(expected) == 4
    assert get_pixel_digests(read_study(pydicom.dcmread(file, defer_size=100) for file in files)) == expected
    del views[1].file_meta
    before = copy.deepcopy(views)
    assert get_pixel_digests(read_study([*views[:3], files[3]])) == expected
    assert views == before
    assert not hasattr(views[1], "file_meta")


def test_a_data_set_without_its_pixels_has_failed(tmp_path):
    [image] = read_study(pydicom.dcmread(*save(tmp_path, make_small_mammogram()), stop_before_pixels=True)).images
    assert image.status == "failed"
    assert "pixel data is missing" in image.reason


@pytest.mark.parametrize("images", [PIXELS, [PIXELS / 4000], Image.fromarray(PIXELS)])
def test_an_array_needs_only_a_spacing(images):
    [image] = read_study(images, spacing=SPACING).images
    assert (image.label, len(image.shown)) == ("Unknown view", 1)


def test_mapping_keys_set_side_and_view_and_equal_arrays_are_distinct_images(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "R_CC.png")
    reading = read_study({"L CC": PIXELS, "left MLO": PIXELS, "R MLO": tmp_path / "R_CC.png"}, spacing=(0.1, 0.2))
    assert set(get_pixel_digests(reading)) == {"L CC", "L MLO", "R MLO"}
    assert reading.study_instance_uid != read_study({"L CC": PIXELS + 1}, spacing=0.1).study_instance_uid


@pytest.mark.parametrize(
    ("label", "reason"), [("L CC spot", "spot"), ("LMCC", "magnifi"), ("R CC cleavage", "cleavage")]
)
def test_a_view_modifier_in_a_label_or_file_name_counts_as_in_dicom(tmp_path, label, reason):
    Image.fromarray(PIXELS).save(tmp_path / f"{label}.png")
    for source in ({label: PIXELS}, tmp_path):
        [image] = read_study(source, spacing=SPACING).images
        assert image.status == "skipped"
        assert reason in image.reason


def test_non_dicom_images_in_a_directory_are_one_study(tmp_path):
    for name in ("LCC.png", "LMLO.png"):
        Image.fromarray(PIXELS).save(tmp_path / name)
    assert set(get_pixel_digests(read_study(tmp_path, spacing=SPACING))) == {"L CC", "L MLO"}
    assert len(read_study(np.array([str(file) for file in tmp_path.iterdir()]), spacing=SPACING).images) == 2
    with pytest.raises(CadnodeError, match="give their spacing"):
        read_study(tmp_path)


@pytest.mark.parametrize(
    ("images", "spacing", "message"),
    [
        (PIXELS, None, "Image 1: It states no pixel size"),
        (PIXELS, 0, "above 0"),
        (PIXELS, (1, 2, 3), "spacing: give"),
        ([PIXELS, np.stack([PIXELS] * 4)], 0.1, r"Image 2: .* shape \(4, 128, 128\)"),
        (np.where(PIXELS > 2000, np.nan, PIXELS), 0.1, "NaN"),
        ({"first": PIXELS}, 0.1, "names no view"),
        ({"L CC": make_small_mammogram()}, None, "states its own side"),
        ([make_small_mammogram(), PIXELS], 0.1, "both were given"),
        ([make_small_mammogram(), make_small_mammogram(study="1.9")], None, "2 studies"),
        ([], None, "0 studies"),
        (pydicom.Dataset(), None, "Study Instance UID is missing"),
        (None, None, "type NoneType"),
        ("missing.dcm", None, "missing.dcm: It cannot be opened"),
        ({"L CC": "missing.png"}, 0.1, "missing.png: It cannot be opened"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(images, spacing, message):
    with pytest.raises(CadnodeError, match=message):
        read_study(images, spacing=spacing)
