"""Images that need no reading change nothing at the PACS or the RIS, whenever they arrive."""

import pytest

from dicom_sr_templates import read_report
from tests.support.corrections import get_latest_cad_sr, is_complete
from tests.support.database import create_sqlite_database
from tests.support.hl7 import parse_observations
from tests.support.images import (
    STUDY,
    make_secondary_capture,
    make_small_mammogram,
    make_small_views,
    make_wrapped_tomosynthesis,
)
from tests.support.in_process_node import InProcessNode


@pytest.fixture
def node(tmp_path, pacs, ris):
    database = create_sqlite_database(tmp_path)
    destinations = [pacs.start().address | {"name": "pacs", "objects": ["cad_sr"]}, ris.address | {"name": "ris"}]
    yield InProcessNode(database, tmp_path, destinations=destinations, reader={"expected_views": ["CC", "MLO"]})
    database.engine.dispose()


def make_related_images():
    return [
        make_wrapped_tomosynthesis("R", "MLO"),
        make_small_mammogram(ImageType=["DERIVED", "PRIMARY", "POST_CONTRAST", "SUBTRACTION"]),
        make_small_mammogram(ImageType=["ORIGINAL", "PRIMARY", "POST_CONTRAST", "", "HIGH_ENERGY"]),
        make_secondary_capture(None, is_colour=True, AccessionNumber=""),
        make_secondary_capture(SeriesDescription="Screen Save", IssuerOfPatientID=None),
    ]


def assert_is_complete(node, pacs, ris):
    observations = parse_observations(ris.received[-1])
    assert (observations["STATUS"], observations["EXAM_SCORE"], observations["BIRADS_L"]) == ("complete", 0.1, 1)
    assert is_complete(get_latest_cad_sr(pacs, STUDY))
    assert node.list_failure_stages() == []


@pytest.mark.parametrize("is_expired", [False, True])
def test_late_related_images_send_nothing(node, pacs, ris, is_expired):
    node.send(*make_small_views())
    if is_expired:
        node.expire()
        node.restart(model="1", destinations=node.settings.destinations, reader=node.settings.reader)
    for image in make_related_images():
        node.send(image, caller="WORKSTATION")
    assert (len(ris.received), len(pacs.stored)) == (1, 1)
    assert_is_complete(node, pacs, ris)


def test_late_capture_to_which_a_pacs_added_an_issuer_sends_nothing(node, pacs, ris):
    node.send(*make_small_views(IssuerOfPatientID=None))
    node.send(make_secondary_capture(None, is_colour=True, IssuerOfPatientID="PACS"))
    assert len(ris.received) == 1
    assert_is_complete(node, pacs, ris)


@pytest.mark.parametrize("is_reported_first", [False, True])
def test_early_related_images_are_named_in_the_complete_report(node, pacs, ris, is_reported_first):
    node.receive(*make_related_images()[:-1])
    if is_reported_first:
        node.run_pending_jobs()
        assert parse_observations(ris.received[-1])["STATUS"] == "not read"
    node.send(*make_small_views(), make_related_images()[-1])
    assert_is_complete(node, pacs, ris)
    assert read_report(get_latest_cad_sr(pacs, STUDY)).impression.description.count("Not analysed.") == 5


def test_related_images_replace_no_missing_view(node, ris):
    views = [view for view in make_small_views() if view.ImageLaterality == "R"]
    node.send(*views, make_small_mammogram("L", "MLO"), make_secondary_capture(SeriesDescription="Screen Save"))
    assert parse_observations(ris.received[-1])["MISSING_VIEWS"] == "L CC"
    node.send(*make_related_images())
    observations = parse_observations(ris.received[-1])
    assert (observations["STATUS"], observations["BIRADS_L"]) == ("incomplete", "not read")


@pytest.mark.parametrize(
    "attributes", [{"SeriesDescription": "L CC Stereo Scout"}, {"SeriesDescription": "Screen Save", "PatientID": "2"}]
)
def test_late_biopsy_image_or_capture_of_another_patient_revises_the_study(node, ris, attributes):
    node.send(*make_small_views())
    node.send(make_small_mammogram(**attributes))
    assert [parse_observations(message)["STATUS"] for message in ris.received] == ["complete", "incomplete"]
