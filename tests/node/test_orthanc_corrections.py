"""A real Orthanc corrects a study with its own /modify, and sends it again."""

import json
import sys

import pydicom
import pytest
from pydicom.uid import MammographyCADSRStorage

from tests.support.corrections import add_mass, get_covered_uids, get_marked_uids
from tests.support.images import make_small_views, save
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.orthanc import DICOM, DICOM_PORT, HTTP_PORT, run_orthanc
from tests.support.peers import require_executable, run

pytestmark = pytest.mark.slow
NODE_PORT = 11112
POST = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())"


def test_the_report_follows_a_patient_whom_orthanc_has_corrected(tmp_path):
    *normal, last = make_small_views()
    files = save(tmp_path / "images", *normal, add_mass(last))
    with (
        run_orthanc(tmp_path, DicomModalities={"cad": ["CADNODE", "127.0.0.1", NODE_PORT]}) as (inside, storage),
        RunningNode(tmp_path, {"orthanc": DICOM}, prefix=inside, port=NODE_PORT, command=FIXED_DELAY) as node,
    ):

        def post(path, body):
            url = f"http://127.0.0.1:{HTTP_PORT}{path}"
            return json.loads(run(*inside, sys.executable, "-c", POST, url, json.dumps(body), check=True).stdout)

        run(*inside, require_executable("storescu"), "-aec", "PACS", "127.0.0.1", DICOM_PORT, *files, check=True)
        [patient] = post("/tools/find", {"Level": "Patient", "Query": {}})
        post("/modalities/cad/store", [patient])
        node.wait_until_idle()
        change = {"Replace": {"PatientID": "RIGHT", "PatientName": "Right^Rita"}, "Keep": ["StudyInstanceUID"]}
        modified = post(f"/patients/{patient}/modify", change | {"Force": True})
        post("/modalities/cad/store", [modified["ID"]])
        node.wait_until_idle()
        assert [failure.stage for failure in node.get_health().failures] == ["misfiled"]

    stored = [pydicom.dcmread(path) for path in storage.rglob("*") if path.is_file()]
    revised = [
        dataset
        for dataset in stored
        if "revision 2" in dataset.get("SeriesDescription", "") and dataset.Modality != "KO"
    ]
    assert [dataset.PatientID for dataset in stored if dataset.Modality == "KO"] == ["PHANTOM"]
    assert {(dataset.PatientID, str(dataset.PatientName)) for dataset in revised} == {("RIGHT", "Right^Rita")}
    images = [dataset for dataset in stored if dataset.Modality == "MG" and dataset.PatientID == "RIGHT"]
    [report] = [dataset for dataset in revised if dataset.SOPClassUID == MammographyCADSRStorage]
    assert get_covered_uids(report) == {dataset.SOPInstanceUID for dataset in images}
    assert get_marked_uids(report) == {
        dataset.SOPInstanceUID for dataset in images if dataset.PixelData == last.PixelData
    }
