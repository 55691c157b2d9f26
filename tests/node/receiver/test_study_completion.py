import pytest

from cadnode.node.receiver.study_completion import STANDARD_VIEWS, IncomingTransfer, Traffic, get_completion_reason
from cadnode.settings import ReceiverSettings
from cadnode.store.tables.studies import Instance, Study

FOUR = "four standard views"
QUIET = "quiet period"
VIEWS = sorted(STANDARD_VIEWS)
IDLE = Traffic([], [])
OPEN = Traffic(["1.1"], [])


def make_instance(view, **fields):
    defaults = {
        "status": "read",
        "association": "a",
        "arrival_sequence": 1,
        "patient_id": "P",
        "calling_ae_title": "UNIT",
    }
    return Instance(view=view, **defaults | fields)


def make_single_association():
    return [make_instance(view) for view in VIEWS]


def make_separate_associations():
    return [make_instance(view, association=view) for view in VIEWS]


def make_views_with_change(**fields):
    return [make_instance(VIEWS[0], **fields), *make_single_association()[1:]]


def make_incoming_traffic(study_uid, caller="UNIT"):
    return Traffic([], [IncomingTransfer(caller, began_at=0.5, study_uid=study_uid)])


@pytest.mark.parametrize(
    ("instances", "idle_seconds", "traffic", "reason"),
    [
        (make_single_association(), 0.4, IDLE, None),
        (make_single_association(), 0.5, IDLE, FOUR),
        (make_single_association(), 59, OPEN, None),
        (make_single_association(), 60, OPEN, QUIET),
        (make_separate_associations(), 9, IDLE, None),
        (make_separate_associations(), 10, IDLE, FOUR),
        (make_views_with_change(status="failed"), 59, IDLE, None),
        (make_views_with_change(status="failed"), 60, IDLE, QUIET),
        (make_views_with_change(status="skipped"), 59, IDLE, None),  # a companion substitutes for no view
        (make_views_with_change(reconciliation_status="rejected"), 59, IDLE, None),
        (make_views_with_change(patient_id="CORRECTED", arrival_sequence=2), 59, IDLE, None),
        (make_single_association(), 1, make_incoming_traffic("1.2"), FOUR),
        (make_single_association(), 1, make_incoming_traffic(None), FOUR),
        (make_single_association(), 600, make_incoming_traffic("1.1"), None),
        (make_single_association()[:2], 600, make_incoming_traffic(None), None),
        (make_single_association()[:2], 60, make_incoming_traffic(None, "ROOM2"), QUIET),
        (make_single_association()[:2], 60, make_incoming_traffic("1.2"), QUIET),
    ],
)
def test_completion_reason(instances, idle_seconds, traffic, reason):
    study = Study(uid="1.1", instances=instances)
    assert (
        get_completion_reason(study, [traffic], quiet_since=0, now=idle_seconds, settings=ReceiverSettings()) == reason
    )
