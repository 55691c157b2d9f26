"""The shipped weights on files that others made."""

import pytest

from cadnode.intake.header import read_header
from cadnode.options import ResultKind
from cadnode.pipeline.study import read_files
from cadnode.results.dicom.encode import encode_result_objects
from tests.support import validators
from tests.support.peers import get_test_data_path


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ge_essential_rmlo", None),
        ("ge_ds_presentation_header", "1 x 2 pixels"),
        ("ge_ds_processing_header", "FOR PROCESSING"),
        ("hologic_flatfield_no_pixels", "Secondary Capture"),
        ("hologic_tomosynthesis", "Tomosynthesis"),
        ("spacing_test_card", "magnification"),
        ("film_as_secondary_capture", "Secondary Capture"),
    ],
)
def test_each_vendor_file_has_its_outcome_and_valid_results(reader, tmp_path, name, reason):
    revision = read_files(reader, [get_test_data_path(f"dicom/{name}.dcm")])
    [image] = revision.reading.images
    assert reason in image.reason if reason else (image.status, image.label) == ("read", "R MLO")
    results = list(encode_result_objects(revision, list(ResultKind)))
    assert len(results) >= 2
    for result in results:
        (path := tmp_path / result.file_name).write_bytes(result.content)
        assert validators.list_dicom3tools_errors(path) == []


def test_the_test_cards_spacing_is_the_calibrated_one():
    assert read_header(get_test_data_path("dicom/spacing_test_card.dcm")).spacing_mm == (0.25, 0.25)
