import json
import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from pydicom.fileset import FileSet

from cadnode.cli.common import load_reader
from cadnode.results.analyze_output import write_study_directory
from dicom_sr_templates import codes, read_report
from tests.support.images import SPACING, STUDY, make_mammogram, save
from tests.support.peers import run
from tests.support.revisions import read_table

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _shared_reader(lenient_reader, monkeypatch):
    monkeypatch.setattr("cadnode.cli.analyze.load_reader", lambda *choices: lenient_reader)


def read_findings(directory):
    return json.loads((directory / "findings.json").read_text())


def test_analyze_writes_a_directory_for_each_study_and_replaces_it_on_a_second_run(command, tmp_path):
    save(tmp_path / "in" / "deep", make_mammogram(mass=True), make_mammogram("R", study="1.7"))
    (tmp_path / "in" / "notes.txt").write_text("not an image")
    assert command("analyze", "in", "--out", "out")[0] == 0
    directory = tmp_path / "out" / STUDY
    names = {path.name for path in directory.glob("*.dcm")}
    assert names == {"cad_sr.dcm", "measurement_report.dcm", "segmentation_1.dcm"}
    [entry] = read_findings(directory)["images"]
    assert (entry["status"], entry["reason"], entry["findings"][0]["shown"]) == ("read", None, True)
    assert (255, 190, 40) in {colour for _, colour in Image.open(directory / "overlay_1_L_CC.png").getcolors(2**24)}
    assert (tmp_path / "out" / "1.7" / "cad_sr.dcm").exists()
    exams = read_table(tmp_path / "out", "exams.csv")
    assert [(row["study_instance_uid"], row["status"]) for row in exams] == [(STUDY, "complete"), ("1.7", "complete")]
    assert float(exams[0]["score"]) == read_findings(directory)["score"]
    lesion = read_table(tmp_path / "out", "lesions.csv")[0]
    features = entry["findings"][0]["features"]
    assert features and {name: float(lesion[f"feature_{name}"]) for name in features} == features

    command("analyze", *save(tmp_path / "other", make_mammogram("R")), "--out", "out", "--no-tables")
    assert not (directory / "segmentation_1.dcm").exists()
    assert read_table(tmp_path / "out", "exams.csv") == exams


@pytest.mark.parametrize(("options", "expected"), [((), ["R CC", "L CC"]), (("--expected-view", "mlo"), [])])
def test_expected_view_replaces_the_standard_views(command, tmp_path, monkeypatch, options, expected):
    monkeypatch.setattr("cadnode.cli.analyze.load_reader", load_reader)
    save(tmp_path / "in", make_mammogram("R", "MLO"), make_mammogram("L", "MLO"))
    assert command("analyze", "in", "--out", "out", "--no-overlays", *options)[0] == 0
    content = read_findings(tmp_path / "out" / STUDY)
    assert (content["missing_views"], content["complete"]) == (expected, not expected)


def test_a_segmentation_is_deflated_on_request(command, tmp_path):
    command("analyze", *save(tmp_path, make_mammogram(mass=True)), "--out", "out", "--no-overlays", "--deflate")
    segmentation = dcmread(tmp_path / "out" / STUDY / "segmentation_1.dcm")
    assert segmentation.file_meta.TransferSyntaxUID.is_deflated
    assert segmentation.pixel_array.any()


def test_analyze_names_each_bad_file_once_and_reads_the_rest(command, tmp_path):
    _, truncated_file = save(tmp_path / "in", make_mammogram("R"), make_mammogram())
    truncated_file.write_bytes(truncated_file.read_bytes()[:50_000])
    (tmp_path / "in" / "junk.dcm").write_bytes(b"junk" * 100)
    code, output, errors = command("analyze", "in", "missing.dcm", "--out", "out")
    assert code == 1
    assert [errors.count(name) for name in (truncated_file.name, "junk.dcm", "missing.dcm")] == [1, 1, 1]
    assert "INCOMPLETE: 1 of 2" in output


@pytest.mark.parametrize(("name", "content"), [("IM0002", b""), ("second.dcm", bytes(128) + b"DICM" + b"junk" * 9)])
def test_unusable_file_makes_the_study_in_its_directory_incomplete(command, tmp_path, name, content):
    save(tmp_path / "in" / "first", make_mammogram("R"))
    save(tmp_path / "in" / "second", make_mammogram("R", study="1.7"))
    (tmp_path / "in" / "first" / name).write_bytes(content)
    assert command("analyze", "in", "--out", "out", "--no-overlays")[0] == 1
    directory = tmp_path / "out" / STUDY
    assert not read_findings(directory)["complete"]
    assert read_report(dcmread(directory / "cad_sr.dcm")).summary == codes.NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS
    assert [row["status"] for row in read_table(tmp_path / "out", "exams.csv")] == ["incomplete", "complete"]


def test_a_study_whose_results_cannot_be_written_does_not_end_the_run(command, tmp_path, monkeypatch):
    def fail_on_the_first(revision, *arguments):
        if revision.reading.study_instance_uid == STUDY:
            raise ValueError("DOE^JANE")
        return write_study_directory(revision, *arguments)

    monkeypatch.setattr("cadnode.results.analyze_output.write_study_directory", fail_on_the_first)
    [first] = save(tmp_path / "in" / "a", make_mammogram("R"))
    save(tmp_path / "in" / "b", make_mammogram("R", study="1.7"))
    code, _, errors = command("analyze", "in", "--out", "out", "--no-overlays")
    assert code == 1
    assert f"{first.name}: The results of its study could not be written" in errors
    assert "DOE" not in errors
    assert read_findings(tmp_path / "out" / "1.7")["complete"]


def test_reading_on_a_cpu_loads_no_library_that_only_training_the_node_or_charts_need(tmp_path):
    files = save(tmp_path, make_mammogram(mass=True))
    arguments = "analyze", *files, "--out", tmp_path / "out", "--device", "cpu"
    result = run(sys.executable, "-X", "importtime", "-m", "cadnode", *arguments, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "timm", "onnx", "sklearn", "matplotlib", "pandas", "sqlalchemy", "pynetdicom"}


def test_two_patients_under_one_study_uid_never_share_a_report(command, tmp_path):
    save(
        tmp_path / "in",
        make_mammogram("R"),
        make_mammogram("R", "MLO"),
        make_mammogram(mass=True, PatientID="STRANGER"),
    )
    code, output, _ = command("analyze", "in", "--out", "out", "--no-overlays")
    assert code == 1
    assert "another patient" in output
    report = dcmread(tmp_path / "out" / STUDY / "cad_sr.dcm")
    assert (report.PatientID, len(read_report(report).images), read_report(report).marks) == ("PHANTOM", 2, ())
    exams = [(row["patient_id"], row["status"]) for row in read_table(tmp_path / "out", "exams.csv")]
    assert exams == [("PHANTOM", "incomplete"), ("STRANGER", "not_reported")]


def test_analyze_reads_the_images_of_a_dicomdir(command, tmp_path):
    disc = FileSet()
    disc.add(dcmread(*save(tmp_path / "in", make_mammogram("R", StudyID="1", SeriesNumber=1, InstanceNumber=1))))
    disc.write(tmp_path / "disc")
    assert command("analyze", "disc/DICOMDIR", "--out", "out", "--no-overlays")[0] == 0
    assert read_findings(tmp_path / "out" / STUDY)["complete"]


@pytest.mark.filterwarnings("ignore")
def test_study_uid_cannot_escape_the_output_directory(command, tmp_path):
    command("analyze", *save(tmp_path / "in", make_mammogram("R", study="../escape")), "--out", "out")
    assert [path.parts[-3] for path in tmp_path.rglob("cad_sr.dcm")] == ["out"]


def save_non_dicom_image(file, dataset):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = dataset.pixel_array
    Image.fromarray(pixels if file.suffix == ".png" else (pixels // 16).astype(np.uint8)).save(file, quality=98)


def test_non_dicom_images_get_the_same_marks_as_dicom_and_no_dicom_objects(command, tmp_path):
    source = make_mammogram(mass=True)
    save(tmp_path / "in", source)
    save_non_dicom_image(tmp_path / "in" / "case_L_CC.png", source)
    save_non_dicom_image(tmp_path / "in" / "other.JPG", source)
    code, output, _ = command("analyze", "in", "--out", "in/out", "--spacing", SPACING)
    assert code == 0
    assert "(in/case_L_CC.png): 1 of 1 image read, with 1 finding." in output
    results = tmp_path / "in" / "out"
    marks = {row["source_file"]: row for row in read_table(results, "lesions.csv") if row["shown"] == "true"}
    png = marks.pop("in/case_L_CC.png")
    jpeg = marks.pop("in/other.JPG")
    [dicom] = marks.values()
    assert [(row["side"], row["view"]) for row in (png, jpeg)] == [("L", "CC"), ("", "")]
    for row in (png, jpeg):
        assert float(row["box_left"]) == pytest.approx(float(dicom["box_left"]), abs=5)
        assert float(row["long_axis_mm"]) == pytest.approx(float(dicom["long_axis_mm"]), abs=1.5)
    assert [file.name for file in (results / png["study_instance_uid"]).glob("*.png")] == ["overlay_1_L_CC.png"]
    assert {file.parent.name for file in results.glob("*/*.dcm")} == {STUDY}


def test_non_dicom_films_in_a_directory_can_form_one_study(command, tmp_path):
    save_non_dicom_image(tmp_path / "in" / "a" / "RCC.png", make_mammogram("R"))
    (tmp_path / "in" / "a" / "RMLO.png").write_bytes(b"")
    options = "--spacing", SPACING, "--film", "--study-per-folder", "--no-overlays"
    code, _, errors = command("analyze", "in", "--out", "out", *options)
    assert code == 1
    assert "RMLO.png: It is corrupt" in errors
    [exam] = read_table(tmp_path / "out", "exams.csv")
    assert (exam["status"], exam["acquisition"], exam["images_read"]) == ("incomplete", "film", "1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in"], "give its --spacing"),
        (["in/a.png"], "give its spacing"),
        (["in", "--film"], "need --spacing"),
        (["in", "--spacing", "fine"], "not a size in millimetres"),
        (["in", "--spacing", "0.1x-1"], "above 0"),
    ],
)
def test_non_dicom_image_without_valid_spacing_is_rejected(command, tmp_path, arguments, message):
    save_non_dicom_image(tmp_path / "in" / "a.png", make_mammogram())
    code, _, errors = command("analyze", *arguments, "--out", "out")
    assert code == 1
    assert message in errors
    assert not (tmp_path / "out").exists()
