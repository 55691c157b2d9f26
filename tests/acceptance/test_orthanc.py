"""DCMTK sends a real, full-size study to the node, and a real Orthanc gets its marks and commits to them."""

from collections import Counter

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid

from cadnode.reader.preprocessing.geometry import compute_bounds, compute_box_iou
from dicom_sr_templates import read_report
from tests.support import validators
from tests.support.node import CADNODE, RunningNode
from tests.support.orthanc import DICOM, DICOMWEB, STUDY, export_corpus_study, run_orthanc
from tests.support.peers import require_executable, run, wait_until

NODE_PORT = 11112


@pytest.fixture
def orthanc(tmp_path):
    login = {"AuthenticationEnabled": True, "RegisteredUsers": {"cad": "pass word"}}
    with run_orthanc(tmp_path, DicomModalities={"cad": ["CADNODE", "127.0.0.1", NODE_PORT]}, **login) as running:
        yield running


def test_the_marks_in_orthanc_lie_on_the_labelled_mass(tmp_path, orthanc):
    inside, storage = orthanc
    files, boxes = export_corpus_study(tmp_path, STUDY, "--spacing", 0.07)
    (tmp_path / "password").write_text("pass word\n")
    web = {
        "url": DICOMWEB,
        "user": "cad",
        "secret_file": "password",
        "objects": ["presentation_state", "summary_image"],
    }
    destinations = {"orthanc": DICOM | {"storage_commitment": True}, "web": web}
    with RunningNode(tmp_path, destinations, prefix=inside, port=NODE_PORT) as node:
        checked = run(*inside, *CADNODE, "check", "--config", node.config)
        assert checked.returncode == 0, checked.stdout
        run(*inside, require_executable("storescu"), "-aec", "CADNODE", "127.0.0.1", node.port, *files, check=True)
        wait_until(lambda: "delivered to web" in node.log.read_text() and node.list_events(event="committed"))
    stored = {path: pydicom.dcmread(path) for path in storage.rglob("*") if path.is_file()}
    committed = {event.sop_instance_uid for event in node.list_events(event="committed", outcome="success")}
    assert committed == {
        result_object.SOPInstanceUID for result_object in stored.values() if result_object.Modality in ("SR", "SEG")
    }
    uncommitted = Counter(
        result_object.Modality for result_object in stored.values() if result_object.SOPInstanceUID not in committed
    )
    assert uncommitted == {"OT": 1, "PR": len(files)}

    def filter_by_class(sop_class):
        return [dataset for dataset in stored.values() if dataset.SOPClassUID == sop_class]

    [cad] = filter_by_class(uid.MammographyCADSRStorage)
    [measurements] = filter_by_class(uid.ComprehensiveSRStorage)
    groups = highdicom.sr.ComprehensiveSR.from_dataset(measurements).content.get_planar_roi_measurement_groups()
    shapes = {
        "cad_sr": [(f.image_uid, np.array(f.outline)) for f in read_report(cad).findings],
        "measurement_report": [(g.roi.ContentSequence[0].referenced_sop_instance_uid, g.roi.value) for g in groups],
        "segmentation": [
            (seg.SourceImageSequence[0].ReferencedSOPInstanceUID, np.argwhere(frame)[:, ::-1])
            for seg in filter_by_class(uid.SegmentationStorage)
            for frame in seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
        ],
    }
    assert len(boxes) == 2
    for kind, found in shapes.items():
        for image_uid, box in boxes.items():
            overlaps = [compute_box_iou(box, compute_bounds(points)) for on, points in found if on == image_uid]
            assert max(overlaps, default=0) > 0.5, kind

    reports = [path for path, dataset in stored.items() if dataset.Modality == "SR"]
    assert [error for path in stored for error in validators.list_dicom3tools_errors(path)] == []
    assert [error for path in reports for error in validators.list_dcmtk_errors(path)] == []
    assert validators.list_pixelmed_errors(reports) == []
