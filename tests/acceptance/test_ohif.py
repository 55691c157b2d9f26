"""OHIF, in Chromium and on a real Orthanc, draws the node's marks on the labelled mass."""

import json
import sys

import pydicom
import pytest
from pydicom.uid import ComprehensiveSRStorage

from tests.support.node import RunningNode
from tests.support.orthanc import DICOM, STUDY, export_corpus_study, run_orthanc
from tests.support.peers import ROOT, require_executable, require_path, run, wait_until


@pytest.mark.parametrize(
    ("layout", "deflate"), [((), True), (("--one-series",), False)], ids=["a series each, deflated", "one series"]
)
def test_ohif_draws_the_marks_on_the_labelled_mass(tmp_path, layout, deflate):
    dist = require_path(ROOT / "build/ohif/package/dist")
    files, boxes = export_corpus_study(tmp_path, STUDY, *layout)
    with run_orthanc(tmp_path) as (inside, _):
        with RunningNode(tmp_path, {"pacs": DICOM | {"viewer": "ohif", "deflate": deflate}}, prefix=inside) as node:
            for title, port in (("PACS", DICOM["port"]), ("CADNODE", node.port)):
                run(*inside, require_executable("storescu"), "-aec", title, "127.0.0.1", port, *files, check=True)
            wait_until(lambda: "delivered to pacs" in node.log.read_text())
        results = [pydicom.dcmread(path) for path in sorted(node.data.glob("results/*/*/meas*.dcm"))]
        report = results[0]
        assert report.SOPClassUID == ComprehensiveSRStorage
        segmentations = map(pydicom.dcmread, node.data.glob("results/*/*/*_ohif.dcm"))
        results += [
            result_object
            for result_object in segmentations
            if result_object.SourceImageSequence[0].ReferencedSOPInstanceUID in boxes
        ]
        request = {
            "study": report.StudyInstanceUID,
            "series": [result_object.SeriesDescription for result_object in results],
            "boxes": {uid: box.tolist() for uid, box in boxes.items()},
        }
        browser = run(
            *inside, sys.executable, "-m", "tests.support.ohif", dist, tmp_path, input=json.dumps(request), cwd=ROOT
        )
    assert browser.returncode == 0, browser.stderr
    assert len(results) == 3
    for result, shown in zip(results, json.loads(browser.stdout), strict=True):
        if result.Modality == "SEG":
            assert shown["image"] == result.SourceImageSequence[0].ReferencedSOPInstanceUID
        assert shown["is_marked"], browser.stdout
