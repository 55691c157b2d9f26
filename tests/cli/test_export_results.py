import stat

from tests.support.images import make_small_views
from tests.support.in_process_node import InProcessNode
from tests.support.revisions import read_table


def test_export_results_writes_private_tables_and_is_audited(command, node_database, tmp_path):
    InProcessNode(node_database, tmp_path / "var").send(*make_small_views(AccessionNumber="007"))
    code, output, _ = command("export-results", "--out", "tables")
    assert (code, output) == (0, "The tables are in tables. Exams: 1.\n  complete: 1\n")
    assert [row["side"] for row in read_table(tmp_path / "tables", "breasts.csv")] == ["R", "L"]
    assert read_table(tmp_path / "tables", "exams.csv")[0]["accession_number"] == "007"
    assert stat.S_IMODE((tmp_path / "tables" / "exams.csv").stat().st_mode) == 0o600
    assert '"what": "results"' in command("audit", "--format", "jsonl")[1]


def test_export_results_rejects_reversed_dates_and_a_missing_database(command, tmp_path):
    assert "later than" in command("export-results", "--out", "x", "--since", "2026-02-01", "--until", "2026-01-01")[2]
    assert "Give the node's --config" in command("export-results", "--out", "x")[2]
    assert not (tmp_path / "x").exists()
