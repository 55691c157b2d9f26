"""The auditor's questions, on both databases."""

import csv
import json

import pytest

from cadnode.admin.audit import query, records
from cadnode.admin.audit.descriptions import describe_event
from cadnode.admin.audit.period import parse_time_span, parse_time_zone
from cadnode.store.audit import Event, Outcome
from tests.support.console import add_study, correct_patient, make_client, record, record_viewing_session


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(query, "BATCH_SIZE", 3)
    monkeypatch.setattr(records, "BATCH_SIZE", 3)


def list_events(browser, **filters):
    """Returns the events oldest first, having checked that the page and the export agree on them."""
    newest_first = browser.get("/api/audit", params=filters).json()
    lines = browser.get("/api/audit/export", params=filters | {"format": "jsonl"}).text.splitlines()
    exported = [json.loads(line) for line in lines]
    assert exported == newest_first[::-1]
    return exported


def list_ids(browser, **filters):
    return [event["id"] for event in list_events(browser, **filters)]


def test_filters_ignore_letter_case_and_can_be_combined(database, tmp_path):
    study = add_study(database, "Ng^Li", "Ab-1", "Acc-1")
    record(database, "received", study=study.uid, ae_title="Room1")
    record(database, "received", ae_title="ROOM1")
    record(database, "received", ae_title="ROOM2")
    record(database, "read", "failure", study=study.uid)
    record(database, "requested", user="shell:Root", action="retry")
    record(database, "login", user="åsa")
    browser = make_client(database, tmp_path, "auditor")
    assert list_ids(browser, ae_title="room1") == [1, 2]
    assert list_ids(browser, ae_title="room") == []
    assert list_ids(browser, user="SHELL:root") == [5]
    assert list_ids(browser, user="ÅSA") == [6]
    assert list_ids(browser, patient="AB-1") == [1, 4]
    assert list_ids(browser, accession="ACC-1", event="read") == [4]
    assert list_ids(browser, study=study.uid, outcome="failure") == [4]
    assert [event["id"] for event in browser.get("/api/audit?event=received&before=3&limit=1").json()] == [2]


def test_period_uses_requested_time_zone_and_includes_its_last_minute_or_day(database, tmp_path):
    for time in ("04T22:59:59.999", "04T23:00", "05T16:47:59.999", "05T16:48", "05T22:59:59.999", "05T23:00"):
        record(database, "login", at=f"2026-01-{time}Z")
    browser = make_client(database, tmp_path, "auditor")
    assert list_ids(browser, since="2026-01-05", until="2026-01-05", zone="Europe/Oslo") == [2, 3, 4, 5]
    assert list_ids(browser, since="2026-01-05", until="2026-01-05") == [3, 4, 5, 6]
    assert list_ids(browser, until="2026-01-05T17:47", zone="Europe/Oslo") == [1, 2, 3]
    assert list_ids(browser, until="2026-01-05T17:47+01:00", zone="Asia/Tokyo") == [1, 2, 3]
    assert list_events(browser, event="login", zone="Europe/Oslo")[1]["local_time"] == "2026-01-05 00:00:00+01:00"


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2026-03-29", "2026-03-28T23:00:00.000", "2026-03-29T21:59:59.999"),
        ("2026-10-25T02:30", "2026-10-25T00:30:00.000", "2026-10-25T01:30:59.999"),
        ("2026-01-05 17:47:03", "2026-01-05T16:47:03.000", "2026-01-05T16:47:03.999"),
        ("2026-01-05T17:47:03.250Z", "2026-01-05T17:47:03.250", "2026-01-05T17:47:03.250"),
    ],
)
def test_periods_are_correct_across_daylight_saving_changes(text, first, last):
    assert parse_time_span(text, parse_time_zone("Europe/Oslo")) == (f"{first}+00:00", f"{last}+00:00")


def test_patient_is_selected_among_names_with_the_same_prefix(database, tmp_path):
    for name, patient_id in (("Berg^Anna", "B1"), ("Bergman^Anna", "B2"), ("Berg^Anna", "B1"), ("Berg^X", "")):
        record(database, "received", study=add_study(database, name, patient_id).uid)
    browser = make_client(database, tmp_path, "auditor")
    offered = browser.get("/api/audit/patients?patient=berg").json()
    assert {(item["patient_id"], *item["names"], item["exams"]) for item in offered} == {
        ("B1", "Berg, Anna", 2),
        ("B2", "Bergman, Anna", 1),
        ("", "Berg, X", 1),
    }
    assert list_ids(browser, patient_id="B1") == [1, 3]
    assert "Which patient?" in browser.get("/audit?patient=berg&export=csv").text
    assert "knows no such patient" in browser.get("/audit?patient=borg&export=csv").text
    backwards = "/audit?patient=bergman&since=2026-01-06&until=2026-01-05&export=csv"
    assert "The period ends before it begins." in browser.get(backwards).text
    assert "nobody looked at her" in browser.get("/audit?patient=bergman").text


@pytest.mark.parametrize("path", ["/api/audit", "/api/audit/export"])
def test_the_api_refuses_a_period_that_ends_before_it_begins(database, tmp_path, path):
    browser = make_client(database, tmp_path, "auditor")
    refused = browser.get(f"{path}?since=2026-01-06&until=2026-01-05")
    assert refused.status_code == 422
    assert refused.json()["detail"] == "The period ends before it begins."
    assert browser.get(f"{path}?since=2026-01-05&until=2026-01-05").status_code == 200


def test_patient_events_include_study_assigned_to_her_before_a_correction(database, tmp_path):
    study = add_study(database, "WRONG^WILMA", "W1", "A1")
    record_viewing_session(database, study, "rita")
    correct_patient(database, study, "RIGHT^RUTH", "R1")
    browser = make_client(database, tmp_path, "auditor")
    for filters in ({"patient": "wilma"}, {"patient_id": "W1"}, {"patient": "r1"}):
        [visit] = list_events(browser, visits=True, **filters)
        assert (visit["user_name"], visit["patient_id"], visit["other_patient_ids"]) == ("rita", "R1", "W1")
    assert "Which patient?" not in browser.get("/audit?accession=a1").text


@pytest.mark.parametrize("max_prefiltered_count", [0, 30])
def test_the_searches_that_listed_a_patient_are_among_her_events(
    database, tmp_path, monkeypatch, max_prefiltered_count
):
    monkeypatch.setattr(query, "_MAX_PREFILTERED_STUDIES", max_prefiltered_count)
    add_study(database, "Berg^Anna", "B1")
    add_study(database, "Dahl^Eva", "D1")
    for listed in ([1], [2], [11, 21], [2, 1], [], [1, 2], [3, 1, 2]):
        record(database, "searched", user="rita", address="10.1.1.1", what="worklist", listed=listed)
    browser = make_client(database, tmp_path, "auditor")
    found = list_events(browser, patient="berg")
    assert [event["id"] for event in found] == [1, 4, 6, 7]
    assert {event["patient_name"] for event in found} == {"Berg, Anna"}
    assert list_ids(browser, patient="berg", user="ravi") == []


def test_patient_events_span_a_name_change(database, tmp_path):
    for name, patient_id in (("Maiden^Mia", "M1"), ("Married^Mia", "M1"), ("Other^Ola", "m-1"), ("Nobody", "")):
        record(database, "received", study=add_study(database, name, patient_id).uid)
    browser = make_client(database, tmp_path, "auditor")
    assert list_ids(browser, patient="maiden") == [1, 2]
    assert list_ids(browser, patient="maiden", patient_id="M1") == [1, 2]
    assert list_ids(browser, patient="nobody") == [4]


def test_patient_events_include_exports_that_contained_her(database, tmp_path):
    record(database, "exported", user="too early", what="results")
    record(database, "received", study=add_study(database, "Berg^Anna", study_date="2026-01-05").uid)
    record(database, "exported", user="all", what="results")
    record(database, "exported", user="her day", what="results", since="2026-01-05", until="2026-01-05")
    record(database, "exported", user="later days", what="results", since="2026-01-06")
    found = list_events(make_client(database, tmp_path, "auditor"), patient="berg", event="exported")
    assert [(item["user_name"], item["patient_name"]) for item in found] == [
        ("all", "Berg, Anna"),
        ("her day", "Berg, Anna"),
    ]


def test_viewing_session_is_one_record_regardless_of_page_and_period(database, tmp_path):
    study = add_study(database)
    record_viewing_session(database, study, "rita", at="2026-01-05T10:00Z")
    record_viewing_session(database, study, "ravi", at="2026-01-05T10:01Z")
    record(database, "viewed", at="2026-01-05T10:02Z", study=study.uid, user="rita", what="image", instance="9")
    record_viewing_session(database, study, "rita", at="2026-01-05T10:03Z")
    record(database, "viewed", at="2026-01-06T10:00Z", study=study.uid, user="rita", what="image", instance="9")
    browser = make_client(database, tmp_path, "auditor")
    assert [(event["id"], event["description"]) for event in list_events(browser, event="viewed", visits=True)] == [
        (1, "Opened the study and saw 5 images."),
        (6, "Opened the study and saw 4 images."),
        (12, "Opened the study and saw 4 images."),
        (17, "Saw 1 image of the study."),
    ]
    assert list_ids(browser, event="viewed", visits=True, since="2026-01-05T10:02") == [11, 12, 17]
    assert [event["id"] for event in browser.get("/api/audit?visits=1&before=12").json()] == [6, 1]
    assert len(list_ids(browser, event="viewed")) == 17


def test_an_export_names_patients_as_text_and_is_audited_without_them(database, tmp_path):
    study = add_study(database, "-Müller()^Åsa", "+47", "@A", study_date="2026-01-05")
    record(database, "received", study=study.uid, ae_title="=UNIT()")
    browser = make_client(database, tmp_path, "auditor")
    content = browser.get("/audit", params={"patient": "åsa", "export": "csv"}).content
    [row] = csv.DictReader(content.decode("utf-8-sig").splitlines())
    cells = [row[name] for name in ("id", "ae_title", "patient_name", "patient_id", "accession_number", "study_date")]
    assert cells == ["1", "'=UNIT()", "'-Müller(), Åsa", "'+47", "'@A", "2026-01-05"]
    [export] = browser.get("/api/audit?event=exported").json()
    assert export["detail"]["query"] == {"patient": "(given)", "patient_id": "(given)"}


@pytest.mark.parametrize("event", Event)
def test_every_event_has_description_even_without_detail(event):
    for outcome in Outcome:
        sentence = describe_event({"event": event, "outcome": outcome, "detail": {"reason": "A {reason}."}})
        assert sentence.endswith(" A {reason}.")
        assert "_" not in sentence


def test_description_names_completion_rule():
    sentence = describe_event({"event": "study_complete", "outcome": "success", "detail": {"reason": "quiet period"}})
    assert sentence == "The study was taken as complete, since no further image came."
