"""Retries, readiness, `dismiss` and withdrawals after each class of response."""

import pytest

from cadnode.node.queue.retries import MAX_FAILURE_COUNTS
from cadnode.node.sender.delivery import deliver, record_failure
from cadnode.store import admin_actions
from cadnode.store.jobs import Job, Task
from tests.support.corrections import copy_with_attributes, list_visible_results, make_unique_mammogram
from tests.support.hl7 import make_acknowledgement, read_message
from tests.support.images import STUDY
from tests.support.in_process_node import InProcessNode

JOB = Job(Task.DELIVER, 1, "peer")
LAST_JOB = Job(Task.DELIVER, 1, "peer", tries=MAX_FAILURE_COUNTS[Task.DELIVER] - 1)
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def pacs_node(database, tmp_path, pacs):
    destination = pacs.start().address | {"name": "peer", "objects": ["cad_sr"]}
    return InProcessNode(database, tmp_path, destinations=[destination])


@pytest.fixture
def ris_node(database, tmp_path, ris):
    return InProcessNode(database, tmp_path, destinations=[ris.address | {"name": "peer"}])


def is_failing(node):
    return "Delivery to peer fails." in node.get_health().readiness_errors


def dismiss_all(node):
    for failure in node.get_health().failures:
        with node.database.write() as session:
            admin_actions.dismiss(session, "admin", failure.key)


@sqlite_only
@pytest.mark.parametrize(
    ("status", "is_refusal", "is_failing_before", "is_failing_after"),
    [
        (0xA778, True, False, False),
        (0xC000, True, True, False),
        (0xA77A, False, True, False),
        (0xA700, False, True, True),
    ],
)
def test_dismiss_abandons_only_a_refusal_and_hides_no_outage(
    pacs_node, pacs, status, is_refusal, is_failing_before, is_failing_after
):
    pacs.respond = lambda event: status
    pacs_node.send(make_unique_mammogram())
    assert deliver(pacs_node.database, pacs_node.settings, JOB).counts == is_refusal
    assert (pacs_node.list_failure_stages(), is_failing(pacs_node)) == (["delivery"], is_failing_before)

    dismiss_all(pacs_node)
    assert (deliver(pacs_node.database, pacs_node.settings, JOB) is None) == is_refusal
    assert (pacs_node.list_failure_stages(), is_failing(pacs_node)) == ([], is_failing_after)
    pacs.respond = lambda event: 0
    pacs_node.run_pending_jobs()
    assert len(pacs.stored) == (0 if is_refusal else 1)


@sqlite_only
def test_resend_lists_a_dismissed_refusal_again(pacs_node, pacs):
    pacs.respond = lambda event: 0xA900
    pacs_node.send(make_unique_mammogram())
    dismiss_all(pacs_node)
    pacs_node.run_admin_action(admin_actions.resend)
    assert (len(pacs.offered), pacs_node.list_failure_stages()) == (2, ["delivery"])


def test_message_that_is_always_deferred_stops_affecting_readiness_after_a_later_report(ris_node, ris):
    ris.respond = lambda message: make_acknowledgement(message, "AR" if message["PID.F3"] == "FILTERED" else "AA")
    ris_node.send(make_unique_mammogram(PatientID="FILTERED"))
    assert is_failing(ris_node)
    ris_node.send(make_unique_mammogram(study="1.9"))
    assert not deliver(ris_node.database, ris_node.settings, JOB).counts
    assert (ris_node.list_failure_stages(), is_failing(ris_node)) == (["delivery"], False)


@sqlite_only
def test_abandoned_correction_with_conflicting_patient_attributes_leaves_node_ready(pacs_node, pacs):
    images = [make_unique_mammogram()]
    pacs_node.send(*images)
    pacs.respond = lambda event: 0xA779
    pacs_node.send(*copy_with_attributes(images, PatientName="Wed^Nora"))
    with pacs_node.database.write() as session:
        record_failure(session, JOB, None, is_abandoned=True)
    assert [failure.state for failure in pacs_node.get_health().failures] == ["waiting"] * 2  # the result and its note
    assert not is_failing(pacs_node)


@sqlite_only
@pytest.mark.parametrize(("status", "expected_stages"), [(0xA770, []), (0xA774, ["misfiled"]), (0xA778, ["misfiled"])])
def test_note_that_dcm4chee_refuses_is_sent_once(pacs_node, pacs, status, expected_stages):
    pacs.respond = lambda event: status if event.dataset.Modality == "KO" else 0
    images = [make_unique_mammogram(AccessionNumber="A1")]
    pacs_node.send(*images)
    pacs_node.send(*copy_with_attributes(images, AccessionNumber="A2"))
    assert deliver(pacs_node.database, pacs_node.settings, JOB) is None
    assert (len(pacs.offered), pacs_node.list_failure_stages(), is_failing(pacs_node)) == (3, expected_stages, False)


@sqlite_only
def test_already_rejected_result_does_not_prevent_withdrawal_of_later_revisions(pacs_node, pacs):
    images = [make_unique_mammogram()]
    pacs_node.send(*images)
    rejected_uid = pacs.stored.pop().SOPInstanceUID.encode()
    pacs.respond = lambda event: 0xA774 * (event.dataset.Modality == "KO" and rejected_uid in event.encoded_dataset())
    for name in ("Second^Name", "Third^Name"):
        pacs_node.send(*copy_with_attributes(images, PatientName=name))
    assert [result.PatientName for result in list_visible_results(pacs, STUDY)] == ["Third^Name"]
    assert pacs_node.list_failure_stages() == []


@sqlite_only
@pytest.mark.parametrize("is_outage", [False, True])
def test_deferred_withdrawal_delays_the_new_score_and_never_follows_it(ris_node, ris, is_outage):
    images = [make_unique_mammogram(AccessionNumber="A1")]
    ris_node.send(*images)
    ris.respond = lambda message: make_acknowledgement(
        message, "AR" if is_outage or message["OBX.F11"] == "W" else "AA"
    )
    ris_node.send(*copy_with_attributes(images, AccessionNumber="A2"))
    assert len(ris.received) == 2
    retry = deliver(ris_node.database, ris_node.settings, LAST_JOB)
    assert not retry.counts if is_outage else retry is None

    ris.respond = make_acknowledgement
    ris_node.run_pending_jobs()
    assert "".join(read_message(content)["OBX.F11"] for content in ris.received) == ("PWWCWC" if is_outage else "PWWC")
    assert (ris_node.list_failure_stages(), is_failing(ris_node)) == ([] if is_outage else ["misfiled"], False)


@sqlite_only
def test_withdrawal_that_is_deferred_once_after_a_long_outage_is_not_abandoned(ris_node, ris):
    images = [make_unique_mammogram(AccessionNumber="A1")]
    ris_node.send(*images)
    ris.respond = lambda message: "HTTP/1.1 503 Service Unavailable"
    ris_node.send(*copy_with_attributes(images, AccessionNumber="A2"))
    ris.respond = lambda message: make_acknowledgement(message, "AR" if len(ris.received) == 3 else "AA")
    assert not deliver(ris_node.database, ris_node.settings, LAST_JOB).counts
    ris_node.run_pending_jobs()
    assert "".join(read_message(content)["OBX.F11"] for content in ris.received) == "PWWWC"
    assert ris_node.list_failure_stages() == []


@pytest.mark.parametrize(("first_response", "expected_note_count"), [("abort", 1), (0, 1), (0xA700, 0)])
def test_misfiled_result_is_withdrawn_if_any_attempt_may_have_stored_it(
    pacs_node, pacs, first_response, expected_note_count
):
    images = [make_unique_mammogram(AccessionNumber="A1")]
    pacs.respond = lambda event: event.assoc.abort() or 0 if first_response == "abort" else first_response
    pacs_node.send(*images)
    pacs.respond = lambda event: 0xA700
    pacs_node.run_admin_action(admin_actions.resend)
    pacs_node.send(*copy_with_attributes(images, AccessionNumber="A2"))
    pacs.respond = lambda event: 0
    pacs_node.run_pending_jobs()
    notes = [dataset for dataset in pacs.stored if dataset.Modality == "KO"]
    assert [note.AccessionNumber for note in notes] == ["A1"] * expected_note_count
