"""The rate limits on audit events for failed connections."""

import json
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from cadnode.admin.audit.descriptions import describe_event
from cadnode.node.receiver import association_log
from cadnode.node.receiver.association_log import AssociationLog
from cadnode.store.tables.audit import AuditEvent

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(association_log, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def list_details(database):
    with database.read() as session:
        return [json.loads(detail) for detail in session.scalars(select(AuditEvent.detail).order_by(AuditEvent.id))]


def test_repeated_failure_is_summarized_hourly_until_it_stops(database, clock, caplog):
    log = AssociationLog(database)
    for clock.seconds in range(0, 3 * 3600 + 1, 10):
        log.record_failure("192.0.2.1", "Not listed.")
        log.record_summaries()
    details = list_details(database)
    assert [detail.get("count") for detail in details] == [None] * 10 + [351, 360, 360]
    assert len(caplog.records) == 10
    description = describe_event({"event": "association", "outcome": "failure", "detail": details[-1]})
    assert description == "360 more connections from 192.0.2.1 failed. Not listed."

    clock.seconds += 3600
    log.record_summaries()
    log.record_failure("192.0.2.1", "Not listed.")
    assert list_details(database)[13:] == [{"address": "192.0.2.1", "reason": "Not listed."}]


def test_flood_from_one_address_does_not_suppress_another_failure(database, clock):
    log = AssociationLog(database)
    for _ in range(1000):
        log.record_failure("192.0.2.1", "Not listed.")
    log.record_failure("192.0.2.21", "Rejected.", "MAMMO1")
    log.record_summaries(is_final=True)
    assert [(detail["address"], detail.get("count")) for detail in list_details(database)[10:]] == [
        ("192.0.2.21", None),
        ("192.0.2.1", 990),
    ]


def test_distinct_failures_are_limited_per_minute(database, clock):
    log = AssociationLog(database)
    for index in range(200):
        log.record_failure("192.0.2.1", "Rejected.", f"TITLE{index}")
    clock.seconds = 60
    log.record_summaries()
    assert [detail.get("count") for detail in list_details(database)] == [None] * 60 + [140]
