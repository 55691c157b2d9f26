"""Bundles that `calibrate` of release 0.3.0 wrote."""

import hashlib
import json
import shutil

import pytest

from cadnode.findings.triage import Triage, compute_triage
from cadnode.pipeline.study import read_files
from cadnode.reader.model import format_3
from cadnode.reader.model.bundle_io import load_bundle, save_bundle
from cadnode.reader.model.format_3_calibration import _SHIPPED_MODEL
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from tests.support.images import save
from tests.support.lesions import FINE_SPACING
from tests.test_stored_formats import READING_3, STORED, load_phantom


def build_manifest(**thresholds):
    """Returns the stored bundle's manifest, with the points of some acquisitions moved as release 0.3.0 did."""
    manifest = json.loads((STORED / "bundle-3" / "manifest.json").read_text())
    model = manifest["model"]
    model["origins"] = [{"checksum": "0" * 64, "recipe": model["recipe"]}]
    for table in [*model["operating_points"].values(), *model["distortion_points"].values()]:
        for acquisition, values in thresholds.items():
            for point, value in zip(table[acquisition], values, strict=True):
                point.update(threshold=value, false_marks_per_image=None, sensitivity=None)
    return manifest


def get_thresholds(upgraded):
    return [point["threshold"] for point in upgraded["operating_points"]["mass"]["digital"]]


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_raised_thresholds_and_an_offset_set_the_band_and_hide_no_mark(tmp_path, is_saved_again):
    manifest = build_manifest(digital=(0.999, 0.99, 0.98))
    manifest["model"]["scorers"]["make_offsets"] = {READING_3.assessment.make: -5}
    directory = shutil.copytree(STORED / "bundle-3", tmp_path / "bundle")
    content = json.dumps(manifest).encode()
    (directory / "manifest.json").write_bytes(content)
    (directory / "manifest.sha256").write_text(hashlib.sha256(content).hexdigest())
    if is_saved_again:
        save_bundle(load_bundle(directory), directory)
    reader = Reader.load(ReaderSettings(bundle=directory, device="cpu"))
    [image] = read_files(reader, save(tmp_path, load_phantom("every-kind", FINE_SPACING))).reading.images
    assert image.assessment.malignancy < READING_3.assessment.malignancy / 10
    assert [finding.kind for finding in image.shown] == [finding.kind for finding in READING_3.shown]
    assert image.assessment.birads == READING_3.assessment.birads == 4
    assert compute_triage([image.assessment], reader.identity) == Triage("intermediate", None)


@pytest.mark.parametrize(
    ("moved", "expected"),
    [((0.99, 0.95, 0.7), [0.762395, 0.276826, 0.053546]), ((0.5, 0.1, 0.01), [0.5, 0.1, 0.01])],
    ids=["raised", "lowered"],
)
def test_the_shipped_model_gets_its_thresholds_and_scorers_back(moved, expected):
    shipped = json.loads(_SHIPPED_MODEL.read_text())
    manifest = build_manifest(digital=moved)
    manifest["sha256"]["detector.safetensors"] = shipped["detector_sha256"]
    upgraded = format_3.upgrade(manifest, {})
    assert get_thresholds(upgraded) == expected
    assert upgraded["scorers"]["trained_suspicion"] == shipped["suspicion"]
    assert {"acquisition": "digital", "low_below": moved[1], "high_from": moved[1]} in upgraded["triage_references"]


def test_a_bundle_with_both_acquisitions_raised_marks_from_one_half():
    manifest = build_manifest(digital=(0.99, 0.95, 0.7), film=(0.99, 0.95, 0.7))
    assert get_thresholds(format_3.upgrade(manifest, {})) == [0.99, 0.5, 0.5]


def test_a_tuned_bundle_keeps_its_thresholds():
    manifest = build_manifest(digital=(0.9, 0.8, 0.7))
    manifest["model"]["origins"][0]["recipe"] = {}
    assert get_thresholds(format_3.upgrade(manifest, {})) == [0.9, 0.8, 0.7]
