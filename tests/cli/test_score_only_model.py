"""A model type from another package, which gives scores without findings, through every output."""

import json
from dataclasses import replace

import pydicom
import pytest

from cadnode import read_study
from cadnode.errors import CadnodeError
from cadnode.findings.lesions import LesionKind
from cadnode.node.sender.hl7_message import build_result_message
from cadnode.options import ResultKind
from cadnode.reader.inference.backend import GpuError
from cadnode.reader.model.interface import ImageDetections
from cadnode.reader.reader import Reader
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.settings import Destination, ReaderSettings
from cadnode.store.database import Database
from dicom_sr_templates import codes, read_report
from tests.support import validators
from tests.support.console import make_client
from tests.support.corpus import write_corpus
from tests.support.hl7 import parse_observations
from tests.support.images import (
    STUDY,
    make_four_views,
    make_mammogram,
    make_small_mammogram,
    save,
    set_pixels,
    truncate_pixel_data,
)
from tests.support.in_process_node import InProcessNode
from tests.support.revisions import encode_and_parse_objects, read_table, write_result_objects
from tests.support.score_model import MODEL_NAME, ContrastModel, write_bundle

NOTE = "The model does not localize findings."
POSITIVE = f"4 of 4 images read, with a POSITIVE score (L CC, L MLO). {NOTE}"
NEGATIVE = f"4 of 4 images read, with no score at or above the threshold. {NOTE}"


@pytest.fixture
def reader(score_bundle):
    return Reader.load(ReaderSettings(bundle=score_bundle, device="cpu"))


def test_analyze_reports_a_positive_score_in_every_file(command, score_bundle, tmp_path):
    save(tmp_path / "in", *make_four_views())
    assert command("analyze", "in", "--out", "out", "--bundle", score_bundle, "--also", "summary_image")[0] == 0
    directory = tmp_path / "out" / STUDY
    content = json.loads((directory / "findings.json").read_text())
    assert (content["summary"], content["model_name"], content["localizes"]) == (POSITIVE, MODEL_NAME, False)
    assert (content["complete"], content["birads"], content["density"]) == (True, {"R": 1, "L": 4}, None)
    assert content["scores"]["R"] < 0.5 < content["scores"]["L"] == content["score"]
    for entry in content["images"]:
        assert entry["has_unlocalized_finding"] == (entry["malignancy"] > 0.5) == (entry["laterality"] == "L")
        assert entry["findings"] == []

    report = read_report(pydicom.dcmread(directory / "cad_sr.dcm"))
    assert (report.summary, report.detections, report.marks) == (codes.ALL_SUCCEEDED_WITH_FINDINGS, (), ())
    assert report.impression.calculated_values[0].value == pytest.approx(content["score"])
    assert "Image score threshold for digital images: default 0.500" in report.impression.algorithm.parameters
    measurement_report = str(pydicom.dcmread(directory / "measurement_report.dcm").to_json_dict())
    for text in (report.impression.description, measurement_report):
        assert POSITIVE in text and "without findings" not in text and "nothing marked" not in text

    rows = read_table(tmp_path / "out", "exams.csv") + read_table(tmp_path / "out", "breasts.csv")
    assert [(row["birads"], row["marks"], row["localizes"].lower()) for row in rows] == [
        (category, "", "false") for category in "414"
    ]


def test_read_study_gives_the_score_and_the_model_name(score_bundle):
    write_bundle(score_bundle, highly_suggestive_from=0.5)
    reading = read_study(make_four_views(), bundle=score_bundle)
    assert (reading.summary, reading.model_name, reading.localizes) == (POSITIVE, MODEL_NAME, False)
    assert reading.birads == {"R": 1, "L": 5}
    assert f"POSITIVE. {NOTE}" in repr(reading.images[1])
    assert len(reading.images[1].assessment.embedding) == 3


@pytest.mark.parametrize(
    ("has_mass", "summary", "code", "category"),
    [
        (True, POSITIVE, codes.ALL_SUCCEEDED_WITH_FINDINGS, 4),
        (False, NEGATIVE, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS, 1),
    ],
    ids=["positive", "negative"],
)
def test_hl7_and_cad_sr_state_the_result(read, has_mass, summary, code, category):
    revision = read(*make_four_views(mass=has_mass))
    destination = Destination(name="ris", protocol="hl7", host="ris", port=2575)
    values = parse_observations(build_result_message(revision, destination))
    assert (values["SUMMARY"], values["LESIONS"], values["BIRADS_L"]) == (summary, "not localized", category)
    assert read_report(encode_and_parse_objects(revision)[0]).summary == code


def make_cut_off_image(mass):
    """Returns an image whose lower part lies under a bright band."""
    dataset = make_mammogram(mass=mass)
    pixels = dataset.pixel_array.copy()
    pixels[-400:] = 4095
    return set_pixels(dataset, pixels)


def test_hidden_tissue_leaves_a_study_incomplete_and_a_positive_score_visible(read):
    negative = read(make_cut_off_image(mass=False)).reading
    assert (negative.is_complete, negative.get_birads("L")) == (False, None)
    positive = read(make_cut_off_image(mass=True))
    assert (positive.reading.is_complete, positive.reading.get_birads("L")) == (False, 4)
    assert read_report(encode_and_parse_objects(positive)[0]).summary == codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS


@pytest.mark.slow
def test_result_objects_pass_the_validators(read, tmp_path):
    revisions = [
        read(make_mammogram(mass=True)),
        read(make_cut_off_image(mass=True), truncate_pixel_data(make_mammogram("R"))),
    ]
    kinds = [ResultKind.CAD_SR, ResultKind.MEASUREMENT_REPORT]
    paths = write_result_objects(
        tmp_path / "out", [result for revision in revisions for result in encode_result_objects(revision, kinds)]
    )
    assert [
        error
        for path in paths
        for error in validators.list_dcmtk_errors(path) + validators.list_dicom3tools_errors(path)
    ] == []
    assert validators.list_pixelmed_errors(paths) == []


@pytest.mark.parametrize(
    "changes", [{"score": float("nan")}, {"score": None}, {"score": 2}, {"embedding": [float("inf")]}]
)
def test_invalid_detections_fail_the_image(read, monkeypatch, changes):
    detections = replace(ImageDetections(searched=tuple(LesionKind), score=0.1), **changes)
    monkeypatch.setattr(ContrastModel, "detect", lambda self, mammogram: detections)
    [reading] = read(make_mammogram()).reading.images
    assert (reading.status, "ModelOutputError" in reading.reason) == ("failed", True)


def test_a_kind_that_the_model_left_out_makes_the_study_incomplete(read, monkeypatch):
    detections = ImageDetections(searched=(LesionKind.MASS, LesionKind.DISTORTION), score=0.1)
    monkeypatch.setattr(ContrastModel, "detect", lambda self, mammogram: detections)
    reading = read(make_mammogram()).reading
    assert list(reading.get_failed_searches(reading.images[0])) == [LesionKind.CALCIFICATION_CLUSTER]


def test_a_device_fault_that_recurs_on_the_cpu_fails_the_image(read, monkeypatch):
    def raise_fault(self, mammogram):
        raise GpuError("out of memory")

    monkeypatch.setattr(ContrastModel, "detect", raise_fault)
    assert "GpuError" in read(make_mammogram()).reading.images[0].reason


def test_console_lists_a_positive_study_among_the_marked(reader, tmp_path, monkeypatch):
    database = Database(tmp_path)
    database.migrate()
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.in_process_node.FixedDelayReader.from_settings", lambda *_: reader)
        node = InProcessNode(database, tmp_path)
    node.send(*make_four_views(), is_silent=True)
    node.send(make_mammogram("R", study="1.7"))
    browser = make_client(database, tmp_path, "viewer")
    assert [entry["study_instance_uid"] for entry in browser.get("/api/studies?show=marked").json()] == [STUDY]
    assert browser.get("/studies").text.count("Positive, not localized") == 1
    page = browser.get("/studies/1").text
    assert POSITIVE in page and MODEL_NAME in page and "the absence of marks says nothing" in page

    node.expire()
    node.restart()  # with another model, which cannot read the deleted pixels
    node.send(make_small_mammogram("R", "CC"))
    view = browser.get("/api/studies/1").json()
    assert sum(entry["earlier_model"] is not None for entry in view["images"]) == 4
    assert view["summary"] == POSITIVE.replace("4 of 4", "5 of 5")


def test_evaluate_measures_by_breast_only(command, score_bundle, tmp_path):
    code, output, _ = command("evaluate", write_corpus(tmp_path / "corpus"), "--bundle", score_bundle, "--json")
    sections = json.loads(output)["drawn"]
    assert (code, sections["Breasts and exams"]["Breast AUC"]["value"], "Mass" in sections) == (0, 1, False)


def test_operations_of_the_two_stage_type_are_refused(command, score_bundle, tmp_path):
    with pytest.raises(CadnodeError, match=r"reader\.distortion"):
        Reader.load(ReaderSettings(bundle=score_bundle, distortion="cascade"))
    save(tmp_path / "in", make_mammogram())
    assert "localizes findings" in command("calibrate", "in", "--bundle", score_bundle, "--out", "new")[2]
