import stat

from tests.feedback.archive import Archive, make_screening_views
from tests.feedback.feedback_client import FeedbackClient


def test_export_feedback_writes_a_private_corpus_and_names_what_it_leaves_out(command, node_database, tmp_path):
    archive = Archive(node_database, tmp_path / "var")
    views = make_screening_views()
    views["R CC"].dataset.BurnedInAnnotation = "YES"
    archive.report(views)
    rita = FeedbackClient(archive, "rita")
    rita.post_verdict("accepted")
    rita.post_feedback("complete", label="R CC")

    code, output, errors = command("export-feedback", "--out", "corpus")
    assert (code, output) == (0, "The corpus is in corpus. Images: 1. Lesions: 1.\n")
    assert views["R CC"].dataset.SOPInstanceUID in errors
    [image_file] = (tmp_path / "corpus" / "images").iterdir()
    assert stat.S_IMODE(image_file.stat().st_mode) == 0o600
    assert '"what": "feedback"' in command("audit", "--format", "jsonl")[1]
    assert "is not empty" in command("export-feedback", "--out", "corpus")[2]
