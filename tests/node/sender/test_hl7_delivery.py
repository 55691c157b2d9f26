"""An HL7 destination of a running node."""

import json

import pytest

from tests.support.hl7 import Listener, make_acknowledgement, parse_observations, read_message
from tests.support.images import STUDY, make_small_mammogram, make_small_views, truncate_pixel_data
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.peers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    with Listener() as listener, RunningNode(directory, {"ris": listener.address}, command=FIXED_DELAY) as node:
        yield node, listener


def get_messages(listener, study):
    return [content for content in listener.received if f"||{study}|".encode() in content]


def list_delivered(node, study):
    return node.list_events(study, event="delivered", outcome="success")


def test_message_is_retried_audited_and_resent(site):
    node, listener = site
    listener.respond = lambda message: make_acknowledgement(message, "AE")
    node.send(*make_small_views())
    [failure] = wait_until(lambda: node.get_health().failures)
    assert "AE" in failure.reason
    listener.respond = make_acknowledgement
    [event] = wait_until(lambda: list_delivered(node, STUDY))
    node.run_command("resend", "--study", STUDY)
    wait_until(lambda: len(list_delivered(node, STUDY)) == 2)

    [message] = set(get_messages(listener, STUDY))
    assert parse_observations(message)["EXAM_SCORE"] == 0.1
    assert json.loads(event.detail)["status"] == "AA"
    assert node.get_health().failures == []


def test_unread_exam_message_is_corrected_by_later_reading(site):
    node, listener = site
    damaged = truncate_pixel_data(make_small_mammogram(study="1.5"))
    node.send(damaged)
    wait_until(lambda: list_delivered(node, "1.5"))
    node.send(make_small_mammogram(study="1.5", SOPInstanceUID=damaged.SOPInstanceUID))
    wait_until(lambda: len(list_delivered(node, "1.5")) == 2)
    first, second = get_messages(listener, "1.5")
    assert [parse_observations(received_message)["EXAM_SCORE"] for received_message in (first, second)] == [
        "not read",
        0.1,
    ]
    assert read_message(second)["OBR.F25"] == "C"


def test_superseded_message_is_not_sent(site):
    node, listener = site
    listener.respond = lambda message: make_acknowledgement(message, "AE" if message["OBR.F25"] == "P" else "AA")
    node.send(make_small_mammogram(study="1.6"))
    wait_until(lambda: get_messages(listener, "1.6"))
    node.send(truncate_pixel_data(make_small_mammogram("R", study="1.6")))
    wait_until(lambda: list_delivered(node, "1.6"))
    listener.respond = make_acknowledgement
    node.run_command("retry")
    wait_until(lambda: not any(node.get_health().queue.values()))
    assert parse_observations(get_messages(listener, "1.6")[-1])["STATUS"] == "incomplete"
    assert len(list_delivered(node, "1.6")) == 1
