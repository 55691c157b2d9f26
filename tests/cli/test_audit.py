import csv

from cadnode.store import audit
from tests.support.console import add_study, record_viewing_session


def test_audit_output_escapes_formulas_and_control_characters(command, node_database):
    with node_database.write() as session:
        audit.record(session, audit.Event.RECEIVED, ae_title="=1+1", instance="\x1b[2J")
    [row] = csv.DictReader(command("audit", "--format", "csv")[1].splitlines())
    assert row["ae_title"] == "'=1+1"
    assert "instance=\N{REPLACEMENT CHARACTER}[2J" in command("audit")[1]


def test_patients_are_named_only_when_asked_for_and_that_is_audited(command, node_database):
    record_viewing_session(node_database, add_study(node_database, "Berg^Anna", "B1"), "rita")
    for form in ("table", "csv", "jsonl"):
        assert "Berg" not in command("audit", "--format", form)[1]
    assert "Exported" not in command("audit")[1]

    [_, visit] = command("audit", "--patient", "b1", "--visits")[1].splitlines()
    assert "Opened the study and saw 4 images.  patient=Berg, Anna  id=B1" in visit
    assert "Exported the audit log." in command("audit")[1]
    assert "Berg, Anna" in command("audit", "--names", "--format", "csv")[1]


def test_search_warns_when_it_matches_several_patients_or_none(command, node_database):
    add_study(node_database, "Berg^Anna", "B1")
    add_study(node_database, "Bergman^Eva", "B2")
    assert "B2: Bergman, Eva" in command("audit", "--patient", "berg")[2]
    assert "knows no such patient" in command("audit", "--patient", "borg")[2]
    assert command("audit", "--patient-id", "B1")[2] == ""


def test_a_period_that_ends_before_it_begins_is_refused(command, node_database):
    code, _, errors = command("audit", "--since", "2026-01-06", "--until", "2026-01-05")
    assert code == 1
    assert "The period ends before it begins." in errors


def test_audit_without_a_database_fails_and_creates_none(command, tmp_path):
    code, _, errors = command("audit")
    assert code == 1
    assert "no audit log" in errors
    assert not (tmp_path / "var").exists()


def test_verify_accepts_a_utf_16_checkpoint(command, node_database, tmp_path):
    with node_database.write() as session:
        audit.record(session, audit.Event.RECEIVED)
    printed = command("audit", "checkpoint")[1]
    for content, code in ((printed, 0), (printed.replace('"id": 1', '"id": 2'), 1), ("[]", 1)):
        (tmp_path / "checkpoint").write_text(content, "utf-16")
        assert command("audit", "verify", "--checkpoint", "checkpoint")[0] == code
