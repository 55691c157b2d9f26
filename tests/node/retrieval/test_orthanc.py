"""A running node retrieves from a real Orthanc that forbids C-GET."""

import pytest
from sqlalchemy import select

from cadnode.store.tables.studies import Instance
from tests.support.corrections import make_rejection_note, make_unique_mammogram
from tests.support.images import save
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.orthanc import DICOM, DICOM_PORT, DICOMWEB, run_orthanc
from tests.support.peers import require_executable, run
from tests.support.source import make_source_settings, make_tomosynthesis_objects

pytestmark = pytest.mark.slow

NODE_PORT = 11112
DAY_BY_SOURCE = {"dimse": "2025-03-04", "web": "2025-03-05"}


def make_exam(number, day):
    """Returns all objects of an exam, and the UIDs of the two images to be read: one 2D and one synthetic."""
    keys = {"study": f"1.{number}", "StudyDate": day.replace("-", "")}
    image, rejected_image = (make_unique_mammogram("R", **keys) for _ in range(2))
    synthetic_view, volume = make_tomosynthesis_objects(**keys)
    objects = [image, rejected_image, synthetic_view, volume, make_rejection_note([rejected_image])]
    return objects, {image.SOPInstanceUID, synthetic_view.SOPInstanceUID}


def test_notes_and_synthetic_views_are_retrieved_by_c_move_and_wado_rs(tmp_path):
    exams = [make_exam(number, day) for number, day in enumerate(DAY_BY_SOURCE.values(), start=1)]
    modality = {"AET": "CADNODE", "Host": "127.0.0.1", "Port": NODE_PORT, "AllowGet": False}
    settings = make_source_settings(name="dimse", **DICOM) + make_source_settings(name="web", url=DICOMWEB)
    options = {"top": f"{settings}[reader]\nsynthetic_2d = true", "quiet_seconds": 600, "command": FIXED_DELAY}
    with run_orthanc(tmp_path, DicomModalities={"cad": modality}) as (inside, _):
        files = save(tmp_path / "exams", *(dataset for objects, _ in exams for dataset in objects))
        run(*inside, require_executable("storescu"), "-R", "-aec", "PACS", "127.0.0.1", DICOM_PORT, *files, check=True)
        with RunningNode(tmp_path, {}, prefix=inside, port=NODE_PORT, **options) as node:
            for source, day in DAY_BY_SOURCE.items():
                printed = node.run_command("retrieve", "--source", source, "--since", day, "--until", day, "--wait")
                assert printed.endswith("Exams found: 1. Fetched: 1. Read: 1.\n")
    with node.open_session() as session:
        instances = session.scalars(select(Instance)).all()
    assert len(instances) == 8  # all but the volumes
    scored_uids = {instance.sop_instance_uid for instance in instances if instance.score is not None}
    assert scored_uids == {uid for _, uids in exams for uid in uids}
