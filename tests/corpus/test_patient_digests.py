import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from cadnode.calibration.operating_points import derive_bundle
from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patient_digests import (
    build_training_patient_predicate,
    compute_patient_digests,
    has_unlisted_patients,
)
from cadnode.reader.model.bundle_io import load_bundle
from tests.support.images import make_small_mammogram
from tests.support.peers import ROOT

HEADER = "image_id,dataset,patient_id,fold,file,acquisition,row_spacing_mm,column_spacing_mm\n"
LEGACY_DIGEST = hashlib.sha256(b"site/2").hexdigest()[:10]


def write_corpus(directory, patient_ids):
    """Writes one image for each ID. Its pixels depend on its index alone."""
    directory.mkdir()
    rows = []
    for index, patient_id in enumerate(patient_ids):
        Image.fromarray(np.random.default_rng(index).integers(256, size=(32, 32), dtype=np.uint8)).save(
            directory / f"{index}.png"
        )
        rows.append(f"{index},site,{patient_id},0,{index}.png,digital,0.1,0.1\n")
    (directory / "images.csv").write_text(HEADER + "".join(rows))
    return load_corpus(directory)


@pytest.fixture
def images(tmp_path):
    return write_corpus(tmp_path / "corpus", ["1", "1", "2", "3"])


def flag_training_patients(digests, images):
    return list(map(build_training_patient_predicate(SimpleNamespace(training_patients=digests)), images))


def test_digests_do_not_depend_on_patient_ids(images, tmp_path):
    assert compute_patient_digests(images) == compute_patient_digests(write_corpus(tmp_path / "renamed", "abcd"))


def test_patient_is_recognised_by_any_image(images):
    digests = compute_patient_digests(images[:1])
    assert flag_training_patients(digests, images) == [True, True, False, False]
    assert flag_training_patients(compute_patient_digests(images[3:], digests), images) == [True, True, False, True]


def test_dicom_image_is_recognised_after_header_changes(tmp_path):
    for name, dataset in {
        "a": make_small_mammogram(),
        "b": make_small_mammogram(PatientID="PSEUDONYM"),
        "c": make_small_mammogram("R"),
    }.items():
        dataset.save_as(tmp_path / name, enforce_file_format=True)
    (tmp_path / "images.csv").write_text(HEADER + "".join(f"{name},site,{name},0,{name},,,\n" for name in "abc"))
    images = load_corpus(tmp_path)
    assert flag_training_patients(compute_patient_digests(images[:1]), images) == [True, True, False]


def test_converted_copy_is_recognised_by_content_digest(images, tmp_path):
    Image.open(images[2].file).save(tmp_path / "copy.jpg")
    digest = hashlib.sha256(images[2].file.read_bytes()).hexdigest()[:16]
    (tmp_path / "images.csv").write_text(f"content_digest,{HEADER}{digest},copy,site,9,0,copy.jpg,digital,0.1,0.1\n")
    assert flag_training_patients(compute_patient_digests(load_corpus(tmp_path)), images) == [False, False, True, False]


def test_legacy_digests_are_recognised_but_not_inherited(images):
    assert flag_training_patients(LEGACY_DIGEST, images) == [False, False, True, False]
    tuned = compute_patient_digests(images[3:], LEGACY_DIGEST)
    assert LEGACY_DIGEST not in tuned
    # The digests of the patient's images replace the legacy one.
    assert compute_patient_digests(images, LEGACY_DIGEST) == compute_patient_digests(images)
    assert has_unlisted_patients(SimpleNamespace(training_patients=compute_patient_digests(images, tuned)))
    assert not has_unlisted_patients(SimpleNamespace(training_patients=compute_patient_digests(images)))


def test_calibrated_bundle_inherits_no_legacy_digest():
    bundle = load_bundle(ROOT / "tests/stored/bundle-2")
    calibrated = derive_bundle(bundle).description
    assert bundle.description.training_patients not in calibrated.model_dump_json()
    assert has_unlisted_patients(calibrated)
