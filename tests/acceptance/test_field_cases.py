"""One view with a clear cancer, stored with each quirk that units and archives are reported to have."""

import json
import sys

import numpy as np
import pydicom
import pytest
from pydicom.uid import MammographyCADSRStorage

from tests.support.node import CADNODE, Pacs, RunningNode
from tests.support.peers import get_test_data_path, require_executable, run, wait_until
from tests.support.validators import list_dicom3tools_errors

SAME = (
    "short_voi_lut",
    "modality_lut",
    "computed_radiography",
    "decimal_commas",
    "no_preamble",
    "padded_jpeg",
    "view_in_processing_description",
    "undeclared_character_set",
    "white_frame",
    "shuttered_band",
    "pacemaker",
)
FOUND = ("plain", "anonymiser_text", "tile_of_a_large_breast")
REFUSED = {
    "pixels_past_bits_stored": "Bits Stored",
    "cleavage": "cleavage",
    "undeclared_implant": "implant",
    "synthetic_by_name": "synthetic",
    "tomosynthesis_slice": "tomosynthesis",
}
INCOMPLETE = {"pacemaker", *REFUSED}  # the pacemaker hides tissue
TILE_TOP_ROW = 330


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each case's file, by name."""
    directory = tmp_path_factory.mktemp("cases")
    run(
        sys.executable,
        "-B",
        get_test_data_path("tools/field_cases.py"),
        get_test_data_path("data"),
        directory,
        check=True,
    )
    files = {file.stem: file for file in directory.iterdir()}
    assert set(files) == {*SAME, *FOUND, *REFUSED}
    return files


def run_analyze(files, directory):
    result = run(*CADNODE, "analyze", *files, "--out", directory, "--no-overlays")
    assert result.returncode == 1, result.stderr  # one image has failed


def run_through_node(files, directory):
    pacs = Pacs().start()
    try:
        with RunningNode(directory, {"pacs": pacs.port}) as node:
            run(
                require_executable("storescu"),
                "-xs",
                "-R",
                "-aec",
                "CADNODE",
                "127.0.0.1",
                node.port,
                *files,
                check=True,
            )
            wait_until(
                lambda: sum(dataset.SOPClassUID == MammographyCADSRStorage for dataset in pacs.stored) == len(files),
                400,
            )
    finally:
        pacs.stop()


@pytest.fixture(scope="module", params=[run_analyze, run_through_node])
def results(request, cases, tmp_path_factory):
    """Each case's directory of results, by name."""
    directory = tmp_path_factory.mktemp("results")
    request.param(list(cases.values()), directory)
    by_study = {
        load_findings(file.parent)["study_instance_uid"]: file.parent for file in directory.rglob("findings.json")
    }
    return {name: by_study[read_case_header(file).StudyInstanceUID] for name, file in cases.items()}


def read_case_header(file):
    return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def load_findings(directory):
    return json.loads((directory / "findings.json").read_text())


def list_marks(directory):
    [image] = load_findings(directory)["images"]
    assert image["status"] == "read", image["reason"]
    return [finding for finding in image["findings"] if finding["shown"]]


def get_centre(mark):
    return np.reshape(mark["box"], (2, 2)).mean(axis=0)


def test_plain_view_has_its_mass_at_the_labelled_location(results):
    [mass] = list_marks(results["plain"])
    assert (mass["kind"], mass["region"]) == ("mass", "outer")
    assert mass["nipple_distance_mm"] == pytest.approx(82, abs=4)


@pytest.mark.parametrize("name", SAME)
def test_variant_has_same_mark_as_plain_view(results, name):
    [expected] = list_marks(results["plain"])
    [mark] = list_marks(results[name])
    assert (mark["kind"], mark["region"]) == (expected["kind"], expected["region"])
    assert get_centre(mark) == pytest.approx(get_centre(expected), abs=15)
    assert mark["nipple_distance_mm"] == pytest.approx(expected["nipple_distance_mm"], abs=2)


@pytest.mark.parametrize("name", REFUSED)
def test_unsupported_case_is_refused_with_reason(results, name):
    [image] = load_findings(results[name])["images"]
    assert image["status"] != "read"
    assert REFUSED[name] in image["reason"]


def test_only_fully_searched_views_have_no_gap_beside_missing_views(results):
    gaps = {name: load_findings(directory)["gaps"] for name, directory in results.items()}
    assert {name for name in gaps if not all(gap["is_missing_view"] for gap in gaps[name])} == INCOMPLETE


def test_a_tile_has_its_mass_but_no_distance_from_the_nipple(results):
    [expected] = list_marks(results["plain"])
    location = get_centre(expected) - (0, TILE_TOP_ROW)
    [mark] = [
        mark
        for mark in list_marks(results["tile_of_a_large_breast"])
        if np.linalg.norm(get_centre(mark) - location) < 30
    ]
    assert (mark["nipple_distance_mm"], mark["region"]) == (None, None)


def test_results_keep_the_bytes_of_a_patient_id_without_character_set(results, cases):
    name = "undeclared_character_set"
    patient_ids = {read_case_header(file).get_item("PatientID").value for file in results[name].glob("*.dcm")}
    assert patient_ids == {read_case_header(cases[name]).get_item("PatientID").value}


@pytest.mark.parametrize("name", ["anonymiser_text", "computed_radiography", "decimal_commas"])
def test_every_result_is_valid(results, name, tmp_path):
    assert list_marks(results[name])
    files = list(results[name].glob("*.dcm"))
    assert len(files) >= 3
    for file in files:  # the node stores Segmentations deflated, which dciodvfy cannot read
        assert run(require_executable("dcmconv"), "+te", file, tmp_path / file.name).returncode == 0
        assert list_dicom3tools_errors(tmp_path / file.name) == []
