"""A site's first month: exams in a real Orthanc are retrieved, exported, validated and calibrated on."""

import csv
import json

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing
from sklearn.metrics import roc_auc_score

from tests.support.images import make_mammogram, save
from tests.support.node import CADNODE, RunningNode
from tests.support.orthanc import DICOM, DICOMWEB, run_orthanc
from tests.support.peers import require_executable, run, wait_until
from tests.support.source import make_source_settings

NODE_PORT = 11112
HAS_CANCER = {"0001": True, "0002": False, "0003": False, "0004": True, "0005": False, "0006": False}


def make_exam(number):
    """Two views of the left breast. All are of one day, which is more than Orthanc lists at once."""
    keys = {
        "study": f"1.{int(number)}",
        "AccessionNumber": number,
        "PatientID": f"P{number}",
        "StudyDate": "20250304",
        "StudyTime": f"{8 + int(number):02}0000",
    }
    views = [make_mammogram("L", view, HAS_CANCER[number], **keys) for view in ("CC", "MLO")]
    return [*views, make_mammogram(SOPClassUID=DigitalMammographyXRayImageStorageForProcessing, **keys)]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    directory = tmp_path_factory.mktemp("orthanc")
    settings = {
        "DicomModalities": {"cad": ["CADNODE", "127.0.0.1", NODE_PORT]},
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"cad": "pass word"},
        "LimitFindResults": 4,
    }
    with run_orthanc(directory, **settings) as (inside, storage):
        files = save(directory / "exams", *(dataset for number in HAS_CANCER for dataset in make_exam(number)))
        run(*inside, require_executable("storescu"), "-aec", "PACS", "127.0.0.1", DICOM["port"], *files, check=True)
        yield inside, storage


def run_cadnode(*arguments):
    result = run(*CADNODE, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("protocol", ["dimse", "dicomweb"])
def test_retrieved_exams_are_read_validated_and_calibrated_on_without_sending_to_pacs(tmp_path, orthanc, protocol):
    inside, storage = orthanc
    held_before = sorted(storage.rglob("*"))
    (tmp_path / "password").write_text("pass word\n")
    outcomes = tmp_path / "outcomes.csv"
    rows = [f"{int(number)};{'Yes' if cancer else 'No'}" for number, cancer in HAS_CANCER.items()]
    outcomes.write_text("\r\n".join(["Cancer register", "Accession Number;Cancer", *rows]))
    if protocol == "dimse":
        before_kill = DICOM | {"method": "get"}
        after_kill = DICOM | {"method": "move"}
        expected = ("--since", "2025-03-03", "--until", "2025-03-05")
    else:
        before_kill = after_kill = {"url": DICOMWEB, "user": "cad", "secret_file": "password"}
        expected = ("--accessions", outcomes)

    def make_node(source):
        top = make_source_settings(name="archive", **source)
        return RunningNode(tmp_path, {"pacs": DICOM}, prefix=inside, port=NODE_PORT, top=top, quiet_seconds=600)

    node = make_node(before_kill | {"exams_per_hour": 1}).start()  # so slow that the kill finds it unfinished
    try:
        node.run_command("retrieve", "--source", "archive", *expected)
        wait_until(lambda: node.list_events(event="received"))
    finally:
        node.kill()
    with make_node(after_kill) as node:
        assert "Exams found: 6. Fetched: 6. Read: 6." in node.run_command("retrieve", "--wait", timeout=600)
        wait_until(lambda: not list(node.data.glob("spool/*/*")))
        node.run_command("retry")
        node.run_command("export-results", "--out", tmp_path / "tables")
    assert len({event.sop_instance_uid for event in node.list_events(event="received")}) == 12

    exams = list(csv.DictReader((tmp_path / "tables" / "exams.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["accession_number"] for row in exams) == list(HAS_CANCER)
    scores = [float(row["max_image_score"]) for row in exams]
    truth = [HAS_CANCER[row["accession_number"]] for row in exams]
    report = tmp_path / "report.html"
    metrics = json.loads(
        run_cadnode("validate", tmp_path / "tables", "--outcomes", outcomes, "--out", report, "--json")
    )
    assert metrics["exam_auc"]["value"] == pytest.approx(roc_auc_score(truth, scores), abs=1e-3)
    assert metrics["exam_auc"]["value"] > 0.5
    assert metrics["never_ruled_out"] == 6  # each exam lacks the right breast
    assert "<html" in report.read_text()
    goal = ("--outcomes", outcomes, "--sensitivity", 0.9, "--fewest-exams", 4)
    run_cadnode("calibrate", tmp_path / "tables", "--out", tmp_path / "bundle", *goal)
    assert (tmp_path / "bundle" / "manifest.json").exists()

    assert not node.list_events(event="delivered")
    assert sorted(storage.rglob("*")) == held_before
    assert "intact" in node.run_command("audit", "verify")
