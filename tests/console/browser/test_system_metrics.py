"""What the system page says of work that was done step by step, without a running node."""

import hashlib
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from cadnode.node.receiver.ingest import ReceivedObject, ingest_object
from tests.support.console import add_user
from tests.support.corrections import add_mass, copy_with_attributes
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import make_small_mammogram, make_small_views, save
from tests.support.in_process_node import InProcessNode

STUDY_UID_TAG = b"\x20\x00\x0d\x00"


class RescoringReader(FixedDelayReader):
    """Marks a breast's other view too, as pairing the views may."""

    def combine(self, images):
        marked = {image.laterality: image.assessment for image in images if image.shown}
        return [
            replace(image, assessment=marked.get(image.laterality, image.assessment)) if image.assessment else image
            for image in images
        ]


@pytest.fixture
def local_node(store, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.in_process_node.FixedDelayReader", RescoringReader)
    add_user(store, "ada", "admin")
    return InProcessNode(store, tmp_path)


def test_the_drift_chart_and_the_timeline_count_what_the_latest_report_has(console, local_node):
    first, *remaining = make_small_views(AccessionNumber="ACC-1")
    local_node.send(add_mass(first), *remaining)
    local_node.send(*copy_with_attributes(remaining, InstitutionName="Stamped"))
    local_node.send(make_small_mammogram(AccessionNumber="ACC-1", PresentationIntentType="FOR PROCESSING"))

    page = console.log_in("ada", "/system")
    chart = page.locator("#drift .card")
    expect(chart).to_contain_text("In the last 7 days, over 4 images")
    expect(chart).to_contain_text("Marks per image 0.50")
    expect(chart).to_contain_text("Mean score 0.50")
    page.goto("/audit/studies/1")
    expect(page.get_by_label("Reported").locator(".timeline-entry").last).to_contain_text("with 2 marks")


def test_corrupt_file_failure_names_patient_and_modality_until_valid_copy_arrives(console, local_node):
    image = make_small_mammogram(PatientName="Lost^Lea", PatientID="L1")
    [path] = save(local_node.data_directory.root / "incoming", image)
    content = path.read_bytes()
    end_of_patient = content.index(STUDY_UID_TAG)
    path.write_bytes(content[:end_of_patient] + 300 * b"\xfe")
    arrival = ReceivedObject(path, hashlib.sha256(path.read_bytes()).hexdigest(), image.SOPInstanceUID, "ROOM3", "1")
    ingest_object(local_node.database, local_node.data_directory, arrival, local_node.settings.receiver)

    page = console.log_in("ada", "/system")
    group = page.get_by_label("Files that cannot be placed")
    expect(group).to_contain_text("What to do: Send the image again.")
    expect(group.locator("tbody tr")).to_contain_text(re.compile(r"Lost, Lea.*L1.*ROOM3.*corrupt", re.DOTALL))
    console.save_screenshot(page, "receipt")

    local_node.receive(image)
    expect(group).to_have_count(0)
    expect(page.locator("#metrics")).to_contain_text(re.compile(r"A study has waited .* for its report"))
    local_node.run_pending_jobs()
    expect(page.locator("#metrics")).not_to_contain_text("has waited")
