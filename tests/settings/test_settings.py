from datetime import time

import pytest

from cadnode.errors import CadnodeError
from cadnode.settings import load_settings
from tests.support.peers import ROOT

PACS = '[[destinations]]\nname = "pacs"\nae_title = "PACS"\nhost = "pacs"\nport = 104\n'
WEB = '[[destinations]]\nname = "web"\nurl = "http://archive/dicom-web"\n'
HL7 = '[[destinations]]\nname = "ris"\nprotocol = "hl7"\nhost = "ris"\nport = 2575\n'
SOURCE = PACS.replace("destinations", "sources")
CALLER = "[[receiver.callers]]\nae_title = 'ROOM1'\naddress = '192.0.2.1'\n"


@pytest.fixture
def settings_loader(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_text(text, encoding)
        return load_settings(tmp_path / "node.toml")

    return load


def test_default_settings_use_loopback_and_have_no_destinations():
    settings = load_settings(None)
    assert (settings.receiver.host, settings.receiver.port, settings.destinations) == ("127.0.0.1", 11112, ())


def test_load_settings_accepts_bom_and_crlf(settings_loader, tmp_path):
    settings = settings_loader(f'data_dir = "data"\n{PACS}[console]\nport = 8080\n'.replace("\n", "\r\n"), "utf-8-sig")
    assert settings.data_dir == tmp_path / "data"
    assert settings.destinations[0].objects == {"cad_sr", "measurement_report", "segmentation"}


def test_the_environment_overrides_one_key_of_the_file(settings_loader, monkeypatch):
    monkeypatch.setenv("CADNODE_RECEIVER__PORT", "104")
    receiver = settings_loader('[receiver]\nport = 1\nae_title = "CAD"').receiver
    assert (receiver.port, receiver.ae_title) == (104, "CAD")


def test_a_destination_has_the_protocol_that_its_address_implies(settings_loader):
    destinations = settings_loader(PACS + WEB + HL7).destinations
    assert [destination.protocol for destination in destinations] == ["dicom", "dicomweb", "hl7"]
    assert [len(destination.objects) for destination in destinations] == [3, 3, 0]


def test_is_silent_is_true_only_for_silent_callers(settings_loader):
    receiver = settings_loader(CALLER + "silent = true\n" + CALLER.replace("ROOM1", "ROOM2")).receiver
    assert [receiver.is_silent(title) for title in ("ROOM1", "ROOM2", "OTHER")] == [True, False, False]


@pytest.mark.parametrize(
    ("hours", "expected_hours"),
    [
        ("19:00-06:00", [0, 5, 19, 23]),
        (" 6:00 \N{EN DASH} 19:00", [6, 18]),
        ("19:00-24:00", [19, 23]),
        ("00:00-24:00", [0, 5, 6, 18, 19, 23]),
    ],
)
def test_the_hours_of_a_source_may_span_midnight(settings_loader, hours, expected_hours):
    source = settings_loader(f"{SOURCE}hours = '{hours}'").get_source("pacs")
    assert [hour for hour in (0, 5, 6, 18, 19, 23) if time(hour) in source.hours] == expected_hours


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[receiver]\nprot = 1", "receiver.prot: no such setting"),
        ("_env_file = 'x'", "_env_file: no such setting"),
        ("[receiver]\nport = 70000", "receiver.port"),
        ("[receiver]\nport = true", "receiver.port"),
        ("[receiver]\nquiet_seconds = -1", "receiver.quiet_seconds"),
        ("[receiver]\nquiet_seconds = nan", "receiver.quiet_seconds"),
        ("[receiver]\nhost = ''", "receiver.host"),
        ("[receiver]\nae_title = 'SEVENTEEN_LETTERS'", "receiver.ae_title: an AE title"),
        (PACS + "objects = ['pdf']", "destinations.1.objects"),
        (PACS.replace("port = 104", ""), "destinations.1: port: required"),
        (PACS + "calling_ae_titles = []", "calling_ae_titles"),
        (PACS + "user = 'cad'", "user: only with a url"),
        (WEB + "storage_commitment = true", "storage_commitment: not with a url"),
        (WEB + "secret_file = 'token'", "https only"),
        (WEB.replace("//", "//cad:secret@"), "credentials in user and secret_file"),
        ("[receiver]\nmax_study_age_days = 0", "receiver.max_study_age_days"),
        ("[receiver]\nhost = '0.0.0.0'", "receiver: callers: a non-loopback host"),
        ("[[receiver.callers]]\nae_title = 'A'\naddress = 'room2'", "receiver.callers.1.address"),
        ("[[receiver.callers]]\nae_title = 'A'\naddress = 1", "receiver.callers.1.address"),
        ("[console]\nhost = '0.0.0.0'", "console: host: a non-loopback address"),
        (PACS + "ca_file = 'ca.pem'", "only with tls = true"),
        ("[database]\nurl = 'postgresql://cad:secret@db/cad'", "password_file"),
        ("retention_days = 0", "retention_days"),
        (PACS + PACS, "'pacs' is not unique"),
        ("[receiver\n", "line 1"),
        (PACS + "objects = []", "objects: name at least one"),
        (PACS + "receiving_application = 'RIS'", "receiving_application: only with protocol"),
        (PACS + "protocol = 'dicomweb'", "url: required"),
        (HL7 + "objects = ['cad_sr']", "objects: not with protocol"),
        (HL7.replace("port = 2575", ""), "port: required"),
        (SOURCE + SOURCE, "sources: the name 'pacs' is not unique"),
        (SOURCE + "hours = '7pm-6am'", "sources.1.hours: give a start and an end"),
        (SOURCE + "exams_per_hour = 0", "sources.1.exams_per_hour"),
        (WEB.replace("destinations", "sources") + "method = 'get'", "method: not with a url"),
        (CALLER + "silent = true\n" + CALLER, "ROOM1 is silent at one address only"),
    ],
)
def test_error_names_the_invalid_setting(settings_loader, text, expected_message):
    with pytest.raises(CadnodeError, match=r"node\.toml") as error:
        settings_loader(text)
    assert expected_message in str(error.value) and ":secret" not in str(error.value)


@pytest.mark.parametrize("directory", [".", "compose", "kubernetes"])
def test_example_settings_are_valid_and_limit_study_age(directory):
    assert load_settings(ROOT / "deploy" / directory / "cadnode.toml").receiver.max_study_age_days
