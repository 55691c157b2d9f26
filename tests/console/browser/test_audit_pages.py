"""An auditor in Oslo asks who looked at a patient last week."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.console import add_study, add_user, correct_patient, record, record_viewing_session


@pytest.fixture
def page(console, store):
    anna = add_study(store, "Berg^Anna", "B1", "ACC-1", study_date="2026-01-05")
    eva = add_study(store, "Bergman^<i>Eva", "B2", "ACC-2", study_date="2026-01-05")
    misfiled = add_study(store, "Berg^Anna", "B1", "ACC-3", study_date="2026-01-06")
    correct_patient(store, misfiled, "Dahl^Åse", "D1")

    early = {"at": "2026-01-05T08:00Z", "study": anna.uid}
    for number, view in enumerate(("L CC", "L MLO")):
        record(store, "received", instance=f"9.{number}", ae_title="ROOM1", **early)
        record(store, "read", instance=f"9.{number}", view=view, marks=number, model=64 * "a", **early)
    record(store, "reported", revision=1, marks=2, summary="All were read.", **early)
    sent = {"study": anna.uid, "ae_title": "PACS", "destination": "pacs", "kind": "cad_sr", "revision": 1}
    record(store, "delivered", "failure", at="2026-01-05T08:01Z", reason="It does not answer.", **sent)
    record(store, "delivered", at="2026-01-05T08:02Z", instance="8", **sent)
    record(store, "delivered", at="2026-01-05T09:00Z", instance="8", **sent)
    record(store, "searched", at="2026-01-05T10:00Z", user="lena", what="worklist", listed=[eva.id, anna.id])
    record_viewing_session(store, eva, "erik", at="2026-01-05T11:00Z")
    record_viewing_session(store, misfiled, "ravi", at="2026-01-06T12:00Z")
    record_viewing_session(store, anna, "rita", at="2026-01-06T16:47:30Z")
    record_viewing_session(store, anna, "rita", at="2026-01-20T09:00Z")
    add_user(store, "otto", "auditor")
    return console.log_in("otto", timezone_id="Europe/Oslo")


def click_button(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def download_rows(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_audit_page_selects_patient_and_shows_her_week_in_local_time(console, page):
    console.save_screenshot(page, "all")
    page.get_by_label("Patient name or ID").fill("borg")
    click_button(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("The node knows no such patient.")
    console.save_screenshot(page, "unknown")

    page.get_by_label("Patient name or ID").fill("berg")
    page.get_by_label("From", exact=True).fill("2026-01-05")
    page.get_by_label("To", exact=True).fill("2026-01-06")
    page.get_by_label("To: time").fill("17:47")
    click_button(page, "Export CSV")
    expect(page.locator("tbody a")).to_have_text(["Berg, Anna", "Bergman, <i>Eva"])
    console.save_screenshot(page, "choice")
    console.check_on_phone(page, "choice")
    page.get_by_role("link", name="Berg, Anna").click()
    expect(page.locator("#access-summary td:first-child")).to_have_text(["rita", "ravi", "lena"])
    visit = page.locator(".events").get_by_role("row", name="rita")
    expect(visit).to_contain_text("2026-01-06 17:47:30")
    expect(visit).to_contain_text("Opened the study and saw 4 images.")
    expect(visit).to_contain_text("Berg, Anna")
    expect(page.locator(".events").get_by_role("row", name="ravi")).to_contain_text("also been filed under B1")
    visit.locator("summary").click()
    console.save_screenshot(page, "answer")
    console.check_on_phone(page, "answer")

    page.get_by_label("User").fill("RITA")  # typed, and not searched
    [row] = download_rows(page)
    assert (row["user_name"], row["patient_name"], row["accession_number"]) == ("rita", "Berg, Anna", "ACC-1")
    assert (row["local_time"], row["description"]) == (
        "2026-01-06 17:47:30+01:00",
        "Opened the study and saw 4 images.",
    )

    page.get_by_label("Patient name or ID").fill("bergman")
    click_button(page, "Today")
    expect(page.get_by_text("no user named RITA looked at her")).to_be_visible()


def test_timeline_shows_every_delivery_and_access_and_the_report_marks(console, page):
    page.get_by_role("link", name="ACC-1").first.click()
    expect(page.get_by_label("Arrived from")).to_contain_text("2026-01-05 09:00:00, 2 objects")
    expect(page.get_by_label("Reported")).to_contain_text("Revision 1 of the report was made, with 2 marks.")
    expect(page.get_by_label("Sent").locator("time")).to_have_text(["2026-01-05 09:02:00", "2026-01-05 10:00:00"])
    looks = page.get_by_label("Looked at by").locator(".timeline-entry", has_text="rita")
    expect(looks.locator("time")).to_have_text(["2026-01-06 17:47:30", "2026-01-20 10:00:00"])
    expect(page.get_by_label("Listed to")).to_contain_text("lena")
    expect(page.locator("tr", has_text="read L CC")).not_to_contain_text("marks")
    console.save_screenshot(page, "timeline")
    assert {row["patient_id"] for row in download_rows(page)} == {"B1"}
    console.check_on_phone(page, "timeline")
