"""The rules for files on disk, as `cadnode analyze` applies them. The node's tests cover the order of arrival."""

import pytest

from cadnode.pipeline.study import read_files
from tests.support.corrections import (
    add_mass,
    copy_with_attributes,
    get_instance_uids,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import save


@pytest.fixture
def analyze(tmp_path):
    return lambda *datasets: read_files(FixedDelayReader(), save(tmp_path, *datasets))


def get_covered_uids(revision):
    return {image.sop_instance_uid for image in revision.images}


@pytest.mark.parametrize("index", range(3))
def test_two_patients_never_share_a_report(analyze, index):
    patient_images = [make_unique_mammogram("R"), make_unique_mammogram("L")]
    files = [*patient_images[:index], add_mass(make_unique_mammogram(PatientID="OTHER")), *patient_images[index:]]
    revision = analyze(*files)
    assert revision.identity.PatientID == "PHANTOM"
    assert get_covered_uids(revision) == get_instance_uids(patient_images)
    assert revision.shown == []
    assert [image.standing for image in revision.reading.images if image.status == "failed"] == ["other_patient"]


@pytest.mark.parametrize("change", [{"PatientID": "OTHER"}, {"ImageLaterality": "R"}])
def test_conflicting_files_with_same_uid_fail(analyze, change):
    image = add_mass(make_unique_mammogram())
    revision = analyze(image, *copy_with_attributes([image], **change))
    assert [reading.status for reading in revision.reading.images] == ["failed"]


def test_a_rejected_image_is_named_but_not_covered(analyze):
    rejected = add_mass(make_unique_mammogram())
    repeat = make_unique_mammogram()
    revision = analyze(make_rejection_note([rejected]), rejected, repeat)
    assert get_covered_uids(revision) == get_instance_uids([repeat])
    assert revision.reading.is_complete
    assert [image.reason for image in revision.reading.not_analysed] == ["It was rejected for quality reasons."]


def test_same_pixels_as_two_views_in_one_directory_are_both_reported(analyze):
    image = make_unique_mammogram()
    files = [image, *copy_with_attributes([image], new_uids=True, ImageLaterality="R")]
    assert get_covered_uids(analyze(*files)) == get_instance_uids(files)
