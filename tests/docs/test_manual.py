"""Checks the manual's tables against the code, and its links against their targets."""

import re
import tomllib

import pytest
from pydicom import uid
from pynetdicom import AllStoragePresentationContexts

from cadnode.node.receiver import incoming_object
from cadnode.node.receiver.scp import Receiver
from cadnode.options import REJECTION_NOTE
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE
from cadnode.results.dicom.encode import SOP_CLASSES
from cadnode.settings import Settings
from cadnode.settings.console import ConsoleSettings
from cadnode.settings.database import DatabaseSettings
from cadnode.settings.destinations import Destination
from cadnode.settings.peer import SyslogSettings
from cadnode.settings.reader import ReaderSettings
from cadnode.settings.receiver import ReceiverSettings
from cadnode.store.audit import Event
from tests.support.peers import ROOT

PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
TABLES = {
    "`[receiver]`": ReceiverSettings,
    "`[[destinations]]`": Destination,
    "`[reader]`": ReaderSettings,
    "`[database]`": DatabaseSettings,
    "`[console]`": ConsoleSettings,
    "`[syslog]`": SyslogSettings,
}


def read_table_rows(page, heading):
    section = PAGES[page].split(f"# {heading}\n")[1].split("\n## ")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:1] == "|"][2:]


def test_conformance_statement_matches_receiver_and_result_objects():
    ae = Receiver(ReceiverSettings(), None, None)._ae
    offered = {context.abstract_syntax: context.transfer_syntax for context in ae.supported_contexts}
    services = {number: name for name, number, _ in read_table_rows("conformance", "Services")}
    assert set(offered) == {*services, *(context.abstract_syntax for context in AllStoragePresentationContexts)}
    assert all(uid.UID(number).name == name for number, name in services.items())
    syntaxes = offered[uid.DigitalMammographyXRayImageStorageForPresentation]
    assert read_table_rows("conformance", "Accepted transfer syntaxes") == [[entry.name, entry] for entry in syntaxes]
    sop_classes = SOP_CLASSES | {REJECTION_NOTE: uid.KeyObjectSelectionDocumentStorage}
    assert read_table_rows("conformance", "Objects sent") == [
        [f"`{kind}`", entry.name, entry] for kind, entry in sop_classes.items()
    ]
    documented_limits = [int(value) for _, value in read_table_rows("conformance", "Associations")]
    assert documented_limits == [ae.maximum_pdu_size, ae.maximum_associations, ae.network_timeout]
    statuses = [int(status, 16) for status, _ in read_table_rows("conformance", "C-STORE statuses")]
    assert statuses == [0, incoming_object.OUT_OF_RESOURCES, incoming_object.LIMIT_EXCEEDED]


@pytest.mark.parametrize("heading", TABLES)
def test_every_setting_is_documented_with_its_numeric_default(heading):
    fields, listed = TABLES[heading].model_fields, read_table_rows("configuration", heading)
    assert {name for keys, *_ in listed for name in re.findall(r"\w+", keys)} == set(fields)
    for key, default, _ in listed:
        if (field := fields.get(key.strip("`"))) and re.fullmatch(r"`\d+`", default):
            assert field.default == int(default.strip("`"))


def test_settings_examples_are_valid():
    examples = re.findall(r"```toml\n(.*?)```", PAGES["connecting"], re.DOTALL)
    assert {Settings(**tomllib.loads(text)).destinations[0].name for text in examples} == {"pacs"}


def test_every_audit_event_is_documented():
    assert {name for names, _ in read_table_rows("audit", "Events") for name in re.findall(r"\w+", names)} == set(Event)


def test_model_card_states_the_shipped_checksum():
    assert f"Model `{(SHIPPED_BUNDLE / 'manifest.sha256').read_text()[:12]}`" in PAGES["model-card"]


def test_readme_accuracy_matches_the_model_card():
    card_rows = {row[0]: [cell.split(" (")[0] for cell in row] for row in read_table_rows("model-card", "By breast")}
    readme_rows = read_table_rows("README", "Accuracy")
    assert readme_rows
    for name, *readme_metrics in readme_rows:
        _, auc, sensitivity, _, false_positive_rate, _ = card_rows[name]
        assert readme_metrics == [auc, sensitivity, false_positive_rate], name


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_relative_links_resolve_to_files_and_headings():
    broken_links = []
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
            file_name, _, anchor = link.partition("#")
            target = page.parent / (file_name or page.name)
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert broken_links == []
