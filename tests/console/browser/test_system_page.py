"""An administrator's day, against a running node. The page is never reloaded."""

import csv
import io
import re
import zipfile

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import Site
from tests.support.console import PASSWORD
from tests.support.images import make_small_mammogram, make_small_views, truncate_pixel_data
from tests.support.node import FIXED_DELAY, Pacs, RunningNode
from tests.support.peers import wait_until

CANNOT_UNDERSTAND = 0xC000
FOR_PROCESSING = "1.2.840.10008.5.1.4.1.1.1.2.1"


@pytest.fixture(scope="module")
def archive():
    pacs = Pacs().start()
    yield pacs
    pacs.stop()


@pytest.fixture(scope="module")
def node(tmp_path_factory, archive):
    directory = tmp_path_factory.mktemp("node")
    with RunningNode(directory, {"pacs": archive.port}, extra="max_study_age_days = 30", command=FIXED_DELAY) as node:
        yield node


@pytest.fixture(scope="module")
def site(node, chromium):
    site = Site(node.data.parent, node.console, chromium)
    yield site
    site.close_pages()
    assert site.errors == []


@pytest.fixture(scope="module")
def first_page(node, site):
    """That of the first administrator."""
    page = site.open_page(re.search(r"link: (\S+)", node.log.read_text())[1])
    page.get_by_label("Name").fill("adam")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("The same again").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="System").click()
    expect(page.get_by_text("No image, report or delivery has an open failure.")).to_be_visible()
    site.save_screenshot(page, "empty")
    return page


@pytest.fixture
def page(first_page):
    first_page.goto("/system")
    return first_page


def get_metrics(node):
    return httpx.get(f"{node.console}/metrics", trust_env=False).text


def test_failing_destination_is_never_shown_as_ready_and_its_row_is_removed_on_recovery(node, archive, site, page):
    heading = page.get_by_role("heading", level=1)
    destination = page.locator("#destinations tbody tr")
    row = page.get_by_label("Results that were not delivered").locator("tbody tr")
    archive.respond = lambda event: CANNOT_UNDERSTAND
    node.send(
        *make_small_views("1.1", PatientName="Müller^Åsa", PatientID="P1", StationName="<i>x</i>"), calling="ROOM1"
    )
    expect(row).to_contain_text(re.compile(r"Müller, Åsa.*P1.*ROOM1 <i>x</i>.*understand", re.DOTALL))
    expect(heading).to_contain_text("Not ready")
    assert httpx.get(f"{node.console}/readyz", trust_env=False).status_code == 503

    archive.stop()
    page.get_by_role("button", name="Retry all").click()
    expect(page.locator("#toast")).to_contain_text("Trying again.")
    expect(row).to_contain_text("Trying again")
    expect(row).not_to_contain_text("understand")  # the outcome of the new try is that the PACS is down
    expect(row).to_contain_text("To pacs:")
    expect(destination).to_contain_text("Failing")
    expect(heading).to_contain_text("Not ready")
    site.save_screenshot(page, "failing")

    archive.respond = lambda event: 0
    archive.start()
    page.get_by_role("button", name="Retry all").click()
    expect(destination).to_contain_text("Up to date")
    expect(row).to_have_count(0)
    expect(heading).to_have_text(re.compile(r"System\s+Ready"))
    expect(page.locator("#drift .card", has_text="ROOM1")).to_contain_text("In the last 7 days, over 4 images")


def test_corrupt_image_failure_names_patient_and_view_and_can_be_dismissed_restored_and_resolved(node, page):
    views = make_small_views("1.2", PatientName="<script>alert(1)</script>", PatientID="=2+2")
    valid_pixels = views[3].PixelData
    node.send(*views[:3], truncate_pixel_data(views[3]), calling="ROOM2")
    row = page.locator("#failures tbody tr", has_text="=2+2")
    expect(row).to_contain_text(re.compile(r"<script>alert.*ROOM2.*L MLO.*cut short", re.DOTALL))
    expect(page.get_by_label("Images that were not read")).to_contain_text("What to do: Send the image again")

    row.get_by_role("button", name="Dismiss").click()
    expect(row).to_have_count(0)
    page.locator("#dismissed summary").click()
    page.get_by_role("button", name="Undo dismissal").click()
    expect(row).to_have_count(1)

    views[3].PixelData = valid_pixels
    node.send(views[3], calling="ROOM2")
    expect(row).to_have_count(0)


def test_every_unread_image_cause_appears_in_page_worklist_and_metrics(node, site, page):
    corrected = make_small_views("1.3", PatientName="Wrong^Wilma", PatientID="W1")
    node.send(*corrected)
    wait_until(lambda: node.list_events("1.3", event="delivered"))
    for view in corrected:
        view.PatientName = "Right^Ruth"
        view.PatientID = "R1"
    node.send(*corrected)
    *hers, stray = make_small_views("1.4", PatientName="Dahl^Eva", PatientID="D1")
    stray.PatientName = "Stray^Sara"
    stray.PatientID = "S1"
    node.send(*hers, stray)
    raw = {"SOPClassUID": FOR_PROCESSING, "PresentationIntentType": "FOR PROCESSING"}
    node.send(*make_small_views("1.5", PatientName="Raw^Rosa", PatientID="X1", **raw), calling="RAWROOM")
    node.send(make_small_mammogram(study="1.6", PatientName="Old^Olga", PatientID="O1", StudyDate="20100101"))

    expect(page.get_by_label("Results that may have to be removed")).to_contain_text("W1")
    expect(page.get_by_label("Conflicts of identity")).to_contain_text("Stray, Sara")
    expect(page.get_by_label("Studies without an image that can be read")).to_contain_text("RAWROOM")
    page.locator("#left-out summary").click()
    expect(page.get_by_label("Studies that are too old")).to_contain_text("Old, Olga")
    for stage in ("misfiled", "identity", "unread"):
        assert f'cadnode_stage_failures{{stage="{stage}"}} 1.0' in get_metrics(node)
    assert 'cadnode_left_out{stage="too_old"} 1.0' in get_metrics(node)
    site.save_screenshot(page, "failures")
    site.check_on_phone(page, "failures")

    page.goto("/studies?show=unread")
    for name, words in (("Olga", "Not read: old study"), ("Rosa", "Not read"), ("Eva", "Conflict of identity")):
        expect(page.get_by_role("row", name=name)).to_contain_text(words)
    site.save_screenshot(page, "unread")
    page.goto("/studies?patient=stray")
    expect(page.locator("tbody tr")).to_contain_text(re.compile("Dahl, Eva.*Conflict of identity", re.DOTALL))
    page.goto("/audit?patient=wilma")
    expect(page.locator(".events tbody tr").first).to_contain_text(re.compile("Right, Ruth.*under W1", re.DOTALL))
    site.save_screenshot(page, "audit")
    page.locator(".events a").first.click()
    expect(page.get_by_label("Listed to")).to_contain_text("adam")
    site.save_screenshot(page, "timeline")


def test_the_tables_of_results_are_downloaded_and_that_is_audited(node, site, page):
    node.send(*make_small_views("1.7", AccessionNumber="ACC-7"))
    wait_until(lambda: node.list_events("1.7", event="reported"))
    page.get_by_role("link", name="Results").click()
    site.save_screenshot(page, "results")
    site.check_on_phone(page, "results")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as tables:
        assert sorted(tables.namelist()) == ["breasts.csv", "exams.csv", "lesions.csv"]
        exams = csv.DictReader(io.StringIO(tables.read("exams.csv").decode("utf-8-sig")))
    assert "ACC-7" in [exam["accession_number"] for exam in exams]
    page.goto("/audit?accession=acc-7&event=exported")
    expect(page.locator(".events tbody tr")).to_contain_text(re.compile("adam.*Exported the tables", re.DOTALL))
