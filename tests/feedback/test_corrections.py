"""The study page and its feedback, while a node processes corrections, rejections and late images."""

import pytest
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing, generate_uid

from tests.support.console import make_client
from tests.support.corrections import add_mass, copy_with_attributes, make_rejection_note, make_unique_mammogram
from tests.support.database import create_sqlite_database
from tests.support.in_process_node import InProcessNode


class FeedbackNode:
    def __init__(self, node):
        self.node = node
        self.api = make_client(node.database, node.data_directory.root, "viewer")

    def send(self, *datasets):
        """Returns the study as its page then shows it."""
        self.node.send(*datasets)
        [listed] = self.api.get("/api/studies", params={"study": datasets[0].StudyInstanceUID}).json()
        self.url = f"/api/studies/{listed['id']}"
        return self.get_study()

    def get_study(self):
        assert self.api.get(self.url.removeprefix("/api")).status_code == 200
        return self.api.get(self.url).json()

    def accept_and_confirm(self, image):
        for request in ({"verdict": "accepted", "mark": image["marks"][0]["tracking_uid"]}, {"verdict": "complete"}):
            self.api.post(f"{self.url}/images/{image['id']}/feedback", json=request).raise_for_status()


@pytest.fixture
def feedback_node(tmp_path, pacs):
    database = create_sqlite_database(tmp_path)
    yield FeedbackNode(InProcessNode(database, tmp_path, destinations=[pacs.start().address | {"name": "pacs"}]))
    database.engine.dispose()


@pytest.mark.parametrize("new_uids", [False, True])
def test_feedback_transfers_to_corrected_image_which_retention_keeps(feedback_node, new_uids):
    study = generate_uid()
    views = [add_mass(make_unique_mammogram("L", study=study)), make_unique_mammogram("R", "MLO", study=study)]
    [marked] = [image for image in feedback_node.send(*views)["images"] if image["marks"]]
    feedback_node.accept_and_confirm(marked)

    feedback_node.send(*copy_with_attributes(views, new_uids, PatientID="RIGHT", ImageLaterality="R"))
    feedback_node.node.expire()
    images = {image["label"]: image for image in feedback_node.get_study()["images"]}
    assert {label: image["picture"]["is_kept"] for label, image in images.items()} == {"R CC": True, "R MLO": False}
    review = images["R CC"]["review"]
    assert [lesion["consensus"] for lesion in review["lesions"]] == ["label"]
    assert review["confirmed_by"] == ["viewer"]


def test_study_view_shows_only_current_images_of_its_patient(feedback_node):
    study = generate_uid()
    first = add_mass(make_unique_mammogram(study=study))
    repeat = make_unique_mammogram(study=study)
    feedback_node.accept_and_confirm(feedback_node.send(first)["images"][0])
    feedback_node.send(make_rejection_note([first]), repeat)
    raw = {"SOPClassUID": DigitalMammographyXRayImageStorageForProcessing, "PresentationIntentType": "FOR PROCESSING"}
    study_view = feedback_node.send(make_unique_mammogram(study=study, **raw))
    assert [(image["sop_instance_uid"], image["feedback"]) for image in study_view["images"]] == [
        (repeat.SOPInstanceUID, [])
    ]
    assert len(study_view["not_analysed"]) == 2

    feedback_node.send(make_unique_mammogram("R", study=study))
    study_view = feedback_node.send(make_unique_mammogram("R", "MLO", study=study, PatientID="OTHER"))
    assert len(study_view["images"]) == 2
    assert study_view["of_other_patients"] == 1


def test_a_withdrawn_study_shows_no_marks(feedback_node):
    view = add_mass(make_unique_mammogram(study=generate_uid()))
    feedback_node.send(view)
    study_view = feedback_node.send(make_rejection_note([view]))
    assert study_view["images"] == []
    assert "rejected" in study_view["not_analysed"][0]["reason"]
