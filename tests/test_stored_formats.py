"""What earlier releases stored: a tiny bundle that each trained on phantoms, and its reading of a phantom."""

import json
from io import BytesIO
from pathlib import Path

import cv2
import pydicom
import pytest
from pydantic import TypeAdapter

from cadnode.demo.phantom import build_phantom_image
from cadnode.errors import CadnodeError
from cadnode.findings.readings import ImageReading
from cadnode.intake.header import read_header
from cadnode.options import DistortionMethod
from cadnode.pipeline.study import assemble_study, read_files
from cadnode.reader.model.bundle_io import load_bundle, save_bundle
from cadnode.reader.reader import Reader
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.settings import ReaderSettings
from dicom_sr_templates import codes, read_report
from tests.support.images import STUDY, make_mammogram, save, set_pixels
from tests.support.lesions import FINE_SPACING

STORED = Path(__file__).parent / "stored"
SETTINGS = ReaderSettings(bundle=STORED / "bundle-1", device="cpu")
BUNDLE_2 = ReaderSettings(bundle=STORED / "bundle-2", device="cpu")
BUNDLE_3 = ReaderSettings(bundle=STORED / "bundle-3", device="cpu")
READING = TypeAdapter(ImageReading).validate_json((STORED / "reading-0.1.0.json").read_text())
READING_2 = TypeAdapter(ImageReading).validate_json((STORED / "reading-0.2.0.json").read_text())
READING_3 = TypeAdapter(ImageReading).validate_json((STORED / "reading-0.3.0.json").read_text())


def load_phantom(name, spacing_mm):
    """The pixels that the stored readings were made of, whatever the demo draws today."""
    pixels = cv2.imread(str(STORED / f"phantom-{name}.png"), cv2.IMREAD_UNCHANGED)
    return set_pixels(build_phantom_image("L", "CC", STUDY, with_mass=False, spacing_mm=spacing_mm), pixels)


def test_format_1_bundle_gives_unchanged_reading(tmp_path):
    phantom = load_phantom("mass", spacing_mm=0.25)
    [image] = read_files(Reader.load(SETTINGS), save(tmp_path, phantom)).reading.images
    assert [f.score for f in image.findings[:2]] == pytest.approx([f.score for f in READING.findings], abs=5e-3)
    assert image.shown[0].box == pytest.approx(READING.shown[0].box, abs=2)
    assert (image.assessment.birads, image.assessment.searched) == (READING.assessment.birads, ("mass",))


def test_a_stored_reading_makes_a_report_that_claims_masses_alone(tmp_path):
    header = read_header(*save(tmp_path, make_mammogram(mass=True, SOPInstanceUID=READING.sop_instance_uid)))
    revision = assemble_study([(header, READING)], Reader.load(SETTINGS))
    report = read_report(pydicom.dcmread(BytesIO(next(encode_result_objects(revision)).content)))
    assert revision.reading.images == (READING,)
    assert [detection.type for detection in report.detections] == [codes.DENSITY]
    assert "NOT SEARCHED for distortions or calcification clusters" in report.impression.description


@pytest.mark.parametrize("choice", [{"operating_point": "specific"}, {"distortion": "cascade"}])
def test_setting_that_bundle_does_not_support_is_rejected(choice):
    with pytest.raises(CadnodeError, match=f"reader.{next(iter(choice))}"):
        Reader.load(SETTINGS.model_copy(update=choice))


def test_format_2_bundle_gives_unchanged_marks(tmp_path):
    [image] = read_files(Reader.load(BUNDLE_2), save(tmp_path, load_phantom("every-kind", FINE_SPACING))).reading.images
    assert image.assessment.searched == READING_2.assessment.searched
    assert image.assessment.density == READING_2.assessment.density
    for finding, stored in zip(image.shown[:2], READING_2.shown[:2], strict=True):
        assert (finding.kind, finding.score) == (stored.kind, pytest.approx(stored.score, abs=0.01))
        assert finding.box == pytest.approx(stored.box, abs=2)


def test_a_bundle_of_format_2_keeps_every_network_and_threshold_when_it_is_saved_again(tmp_path):
    save_bundle(load_bundle(BUNDLE_2.bundle), tmp_path)
    stored = json.loads((BUNDLE_2.bundle / "manifest.json").read_text())
    saved = json.loads((tmp_path / "manifest.json").read_text())
    del stored["sha256"]["grader.safetensors"]
    assert sorted(saved["sha256"].values()) == sorted(stored["sha256"].values())
    assert saved["operating_points"] == stored["model"]["operating_points"]
    assert set(saved["distortion_points"]) == set(DistortionMethod)


def test_a_reading_of_0_2_0_keeps_its_marks_and_category_under_the_current_model(reader):
    assert len(READING_2.shown) == 3
    assert reader.combine([READING_2]) == [READING_2]


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_format_3_bundle_gives_unchanged_reading(tmp_path, is_saved_again):
    settings = BUNDLE_3
    if is_saved_again:
        save_bundle(load_bundle(BUNDLE_3.bundle), tmp_path / "bundle")
        settings = BUNDLE_3.model_copy(update={"bundle": tmp_path / "bundle"})
    [image] = read_files(Reader.load(settings), save(tmp_path, load_phantom("every-kind", FINE_SPACING))).reading.images
    for name in ("birads", "density", "searched", "hidden_tissue", "axes"):
        assert getattr(image.assessment, name) == getattr(READING_3.assessment, name)
    assert len(image.shown) == 2
    for finding, expected in zip(image.shown, READING_3.shown, strict=True):
        assert (finding.kind, finding.suspicion) == (expected.kind, pytest.approx(expected.suspicion, abs=1e-3))
        assert finding.box == pytest.approx(expected.box, abs=2)


def test_a_reading_of_0_3_0_is_scored_again_with_the_same_result():
    reader = Reader.load(BUNDLE_3)
    assert READING_3.assessment.model == reader.identity.fingerprint
    assert reader.combine([READING_3]) == [READING_3]


@pytest.mark.parametrize(
    ("bundle", "operating_point", "distortion", "expected"),
    [
        ("bundle-1", "sensitive", "learned", "f62a06cb6a7b30d5"),
        ("bundle-2", "default", "learned", "7f3896de9876af41"),
        ("bundle-3", "default", "learned", "a9218a0bb85be865"),
        ("bundle-3", "sensitive", "learned", "4e264b12093ab705"),
        ("bundle-3", "sensitive", "cascade_whole_breast", "a36f0b02ac11105d"),
    ],
)
def test_model_fingerprint_equals_that_of_release_0_3_0(bundle, operating_point, distortion, expected):
    settings = ReaderSettings(
        bundle=STORED / bundle, device="cpu", operating_point=operating_point, distortion=distortion
    )
    assert Reader.load(settings).identity.fingerprint.startswith(expected)
