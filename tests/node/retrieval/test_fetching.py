"""Selection and retrieval of an exam's images, over real associations."""

import numpy as np
import pytest
from pydicom import uid

from cadnode.node.retrieval.dimse import connect
from cadnode.node.retrieval.fetching import FetchResult, fetch
from cadnode.node.retrieval.selection import select_images
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings.sources import Source
from tests.support.corrections import make_rejection_note
from tests.support.images import STUDY, make_small_mammogram, make_small_views, set_pixels
from tests.support.source import OPTIONAL_KEYS, FaultySource, make_sink, make_tomosynthesis_objects

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    """Its exam has four views and a FOR PROCESSING image in one series, a tomosynthesis volume and an SR."""
    views = make_small_views(SeriesInstanceUID="1.1")
    raw = make_small_mammogram(SeriesInstanceUID="1.1", SOPClassUID=uid.DigitalMammographyXRayImageStorageForProcessing)
    volume = make_small_mammogram(SeriesInstanceUID="1.2", SOPClassUID=uid.BreastTomosynthesisImageStorage)
    report = make_small_mammogram(SeriesInstanceUID="1.3", SOPClassUID=uid.MammographyCADSRStorage, Modality="SR")
    source = FaultySource([report, volume, raw, *views]).start()
    source.views = {view.SOPInstanceUID for view in views}
    source.data_directory = tmp_path
    yield source
    source.stop()


def retrieve(source, stored=None, is_by_accession_number=False, synthetic_2d=False, **settings):
    stored = set() if stored is None else stored
    sink = make_sink(source.data_directory, stored, max_object_mb=1)
    with connect(Source(**source.address, **settings), sink) as archive:
        result = fetch(archive, select_images(archive, STUDY, is_by_accession_number, synthetic_2d), stored.copy)
    assert not list(source.data_directory.glob("incoming/*"))
    return result


def test_only_2d_mammograms_are_requested_once_each(source):
    assert retrieve(source) == FetchResult(4)
    assert sorted(source.sent) == sorted(source.views)


def test_stored_images_are_not_requested_again(source):
    missing, *stored = source.views
    assert retrieve(source, set(stored)) == FetchResult(4)
    assert source.sent == [missing]


@pytest.mark.filterwarnings("ignore:Invalid value for VR CS")
@pytest.mark.parametrize(
    "fault",
    [
        {"ignored_keys": OPTIONAL_KEYS},
        {"refused_keys": OPTIONAL_KEYS},
        {"refused_levels": {"IMAGE"}},
        {"refused_levels": {"SERIES", "IMAGE"}},
        {"aborting_keys": OPTIONAL_KEYS},
        {"response_overrides": {"Modality": "*"}},
        {"response_overrides": {"Modality": "OT"}},
        {"response_overrides": {"SeriesInstanceUID": ""}},
        {"response_overrides": {"SOPInstanceUID": ""}},
        {"cap": 2},
        {"cap": 3},
        {"cap": 2, "status_when_capped": 0xFE00, "ignored_keys": OPTIONAL_KEYS},
        {"choose": lambda objects, level: objects[:1], "ignored_keys": OPTIONAL_KEYS},
    ],
)
def test_all_views_are_retrieved_from_faulty_source(source, fault):
    vars(source).update(fault)
    stored = set()
    assert retrieve(source, stored).error_message is None
    assert stored >= source.views


def test_undeclared_result_limit_loses_no_view(source):
    source.objects = make_small_views()
    source.cap = 2
    source.ignored_keys = OPTIONAL_KEYS
    assert retrieve(source) == FetchResult(4)


def test_missing_image_is_reported_despite_success_status(source):
    lost = min(source.views)
    source.choose = lambda objects, level: [dataset for dataset in objects if dataset.SOPInstanceUID != lost]
    assert retrieve(source, method="get") == FetchResult(3, "The source sent 3 of its 4 images.")


def test_cr_images_are_retrieved_only_by_accession_number(source):
    source.objects = make_small_views(SOPClassUID=uid.ComputedRadiographyImageStorage, Modality="CR")
    assert retrieve(source).objects == 0
    assert retrieve(source, is_by_accession_number=True) == FetchResult(4)


def test_unknown_move_destination_raises_peer_unavailable(source):
    with pytest.raises(PeerUnavailableError, match="does not know where CADNODE is"):
        retrieve(source, method="move")


def test_image_that_aborts_the_association_does_not_block_later_images(source):
    source.objects = make_small_views()
    source.aborting_uids = {source.objects[0].SOPInstanceUID, source.objects[1].SOPInstanceUID}
    expected_message = "The source sent 2 of its 4 images. The C-GET was aborted or timed out."
    assert retrieve(source, method="get") == FetchResult(2, expected_message)


def test_object_past_max_object_mb_is_refused_with_its_cause(source):
    set_pixels(source.objects[-2], np.zeros((1024, 1024), np.uint16))
    result = retrieve(source, method="get")
    assert result.objects == 3
    assert "larger than receiver.max_object_mb, 1." in result.error_message


@pytest.mark.parametrize("ignored_keys", [set(), OPTIONAL_KEYS])
def test_rejection_note_is_requested_before_the_images(source, ignored_keys):
    note = make_rejection_note(source.objects[-1:])
    source.objects.append(note)
    source.ignored_keys = ignored_keys
    assert retrieve(source).error_message is None
    assert source.sent[0] == note.SOPInstanceUID


def test_missing_rejection_note_makes_the_exam_incomplete(source):
    source.objects.append(make_rejection_note(source.objects[-1:]))
    source.choose = lambda objects, level: [dataset for dataset in objects if dataset.Modality != "KO"]
    expected_message = "The source did not send a key object document, which may reject images."
    assert retrieve(source, method="get") == FetchResult(4, expected_message)


def test_key_object_document_without_a_mammogram_is_not_requested(source):
    source.objects = [source.objects[1], make_rejection_note(source.objects[-1:])]
    retrieve(source)
    assert source.sent == []


@pytest.mark.parametrize(
    ("synthetic_2d", "ignored_keys", "expected_indices"),
    [
        (False, set(), []),
        (True, set(), [0]),
        (True, {"ImageType"}, [0]),
        (True, {"NumberOfFrames"}, [0]),
        (True, {"NumberOfFrames", "ImageType"}, [0, 1]),
    ],
)
def test_synthetic_view_in_tomosynthesis_class_follows_the_setting(
    source, synthetic_2d, ignored_keys, expected_indices
):
    source.objects = make_tomosynthesis_objects()
    source.ignored_keys = ignored_keys
    retrieve(source, synthetic_2d=synthetic_2d)
    assert source.sent == [source.objects[index].SOPInstanceUID for index in expected_indices]
