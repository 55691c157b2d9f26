import cv2
import numpy as np
import pytest
from PIL import Image

from cadnode.errors import CorruptFileError, UnsupportedImageError
from cadnode.intake.inventory import scan_input_paths
from cadnode.intake.load import load_mammogram
from cadnode.intake.non_dicom import (
    NonDicomMetadata,
    build_array_header,
    build_file_header,
    parse_spacing,
    read_non_dicom_image,
)

METADATA = NonDicomMetadata((0.1, 0.2))
INTENSITIES = np.random.default_rng(0).integers(0, 256, (300, 200), np.uint8)


def save_image(file, pixels=INTENSITIES, **options):
    file.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(file, **options)
    return file


def test_png_keeps_bit_depth_and_gets_provided_metadata(tmp_path):
    pixels_16_bit = INTENSITIES * np.uint16(257)
    file = save_image(tmp_path / "P_00017_RIGHT_MLO.png", pixels_16_bit)
    mammogram = load_mammogram(build_file_header(file, NonDicomMetadata((0.1, 0.2), is_film=True), "1.2"))
    assert np.array_equal(mammogram.pixels, pixels_16_bit)
    assert (mammogram.row_spacing_mm, mammogram.column_spacing_mm) == (0.1, 0.2)
    assert (mammogram.laterality, mammogram.view, mammogram.acquisition) == ("R", "MLO", "film")


@pytest.mark.parametrize(("bit_depth", "pixels"), [(8, INTENSITIES), (12, INTENSITIES * np.uint16(16))])
def test_avif_file_is_found_and_keeps_its_bit_depth(tmp_path, bit_depth, pixels):
    file = tmp_path / "L_CC.avif"
    cv2.imwrite(str(file), pixels, [cv2.IMWRITE_AVIF_DEPTH, bit_depth, cv2.IMWRITE_AVIF_QUALITY, 100])
    assert np.array_equal(read_non_dicom_image(file), pixels)
    mammogram = load_mammogram(scan_input_paths([tmp_path], METADATA).non_dicom_headers[file])
    assert (mammogram.pixels.shape, mammogram.laterality, mammogram.view) == (pixels.shape, "L", "CC")


def test_avif_file_without_primary_item_is_reported_as_corrupt(tmp_path):
    file = save_image(tmp_path / "a.avif")
    file.write_bytes(file.read_bytes().replace(b"pitm", b"free", 1))
    assert "corrupt" in scan_input_paths([file], METADATA).unusable[file]


def test_avif_file_without_spacing_is_reported_with_a_hint(tmp_path):
    file = save_image(tmp_path / "a.avif")
    assert "AVIF file, give its spacing" in scan_input_paths([file]).unusable[file]


@pytest.mark.parametrize("suffix", ["jpg", "avif"])
def test_read_non_dicom_image_ignores_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    assert read_non_dicom_image(save_image(tmp_path / f"a.{suffix}", exif=exif)).shape == INTENSITIES.shape


@pytest.mark.parametrize("suffix", ["png", "jpg", "avif"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.97])
def test_truncated_image_file_is_corrupt(tmp_path, suffix, fraction):
    file = save_image(tmp_path / f"a.{suffix}")
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(CorruptFileError, match="cut short"):
        load_mammogram(build_file_header(file, METADATA, "1.2"))


def test_implausible_spacing_is_rejected(tmp_path):
    with pytest.raises(UnsupportedImageError, match="not that of a mammogram"):
        load_mammogram(build_file_header(save_image(tmp_path / "a.png"), NonDicomMetadata((70, 70)), "1.2"))


@pytest.mark.parametrize(("text", "spacing"), [("0.1", (0.1, 0.1)), ("0,07", (0.07, 0.07)), ("0.1X0.2", (0.1, 0.2))])
def test_parse_spacing_accepts_each_format(text, spacing):
    assert parse_spacing(text) == spacing


@pytest.mark.parametrize(
    "array",
    [
        INTENSITIES / 255,
        (INTENSITIES * 200.0 - 25_000).astype(np.int16),
        np.dstack([INTENSITIES] * 3),
        np.asfortranarray(INTENSITIES),
    ],
)
def test_grayscale_arrays_of_any_type_give_same_pixels(array):
    mammogram = load_mammogram(build_array_header(array, "Image 1", METADATA, "1.2", None))
    assert np.array_equal(mammogram.pixels, INTENSITIES * np.uint16(257))


def test_images_are_grouped_by_file_or_directory_with_stable_uids(tmp_path):
    files = [save_image(tmp_path / name) for name in ("a/1.png", "a/2.jpeg", "b/1.png")]
    save_image(tmp_path / "b" / "overlay_1_L_CC.png")
    studies_by_file = scan_input_paths([tmp_path], METADATA).studies
    assert list(studies_by_file.values()) == [[file] for file in files]
    assert scan_input_paths(files, METADATA).studies == studies_by_file
    studies_by_directory = scan_input_paths([tmp_path], NonDicomMetadata((0.1, 0.1), study_per_directory=True)).studies
    assert list(studies_by_directory.values()) == [files[:2], files[2:]]


def test_corrupt_image_does_not_affect_other_studies_in_its_directory(tmp_path):
    save_image(tmp_path / "1.png")
    (tmp_path / "2.png").write_text("no picture")
    inventory = scan_input_paths([tmp_path], METADATA)
    [uid] = inventory.studies
    assert list(inventory.unusable) == [tmp_path / "2.png"]
    assert inventory.get_unusable_reasons(uid) == ()
