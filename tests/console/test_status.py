"""The node's status, on both databases."""

import time

import pytest

from cadnode.admin import failures
from cadnode.store.tables.studies import Report
from tests.support.console import add_study, make_client


def test_many_failures_of_one_stage_do_not_hide_other_stages(database, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "_MAX_LISTED_COUNT", 2)
    add_study(database, patient_id="unrouted", stage="routing", error_message="No destination.")
    for number in range(3):
        add_study(database, patient_id=f"raw{number}", stage="unread", error_message="Raw.")
    admin = make_client(database, tmp_path, "admin")
    status = admin.get("/api/status").json()
    assert [failure["patient_id"] for failure in status["failures"]] == ["raw2", "raw1", "unrouted"]
    assert status["failure_count"] == 4
    assert "3, of which these are the latest 2" in admin.get("/system").text


def test_the_status_and_the_metrics_keep_what_release_0_2_0_gave(database, tmp_path):
    add_study(database, stage="report", error_message="It broke.")
    admin = make_client(database, tmp_path, "admin")
    status = admin.get("/api/status").json()
    counts = "processes queue oldest_unreported_seconds reports_in_a_day turnaround_seconds free_gb is_disk_low"
    assert status.keys() >= {*counts.split(), "destinations", "failure_count"}
    [failure] = status["failures"]
    fields = "stage reason time study_id study_instance_uid instance_id destination is_retrying"
    assert failure.keys() >= set(fields.split())

    metrics = admin.get("/metrics").text
    node = "ready failures oldest_unreported_seconds reports_last_day disk_free_bytes processes queue_jobs"
    for name in (*node.split(), "turnaround_seconds", "owed_objects", "given_up_objects", "oldest_owed_seconds"):
        assert f"# TYPE cadnode_{name} gauge" in metrics
    assert "cadnode_failures 1.0" in metrics
    assert admin.post("/api/failures/image-7/dismiss").status_code == 404


def test_turnaround_excludes_retrieved_exams(database, tmp_path):
    now = time.time()
    for seconds, is_retrieved in ((5, False), (900, True), (900, True)):
        study = add_study(database, last_received_at=now - seconds, is_retrieved=is_retrieved)
        with database.write() as session:
            session.add(Report(study_id=study.id, revision=1, fingerprint="", created_at=now))
    status = make_client(database, tmp_path, "admin").get("/api/status").json()
    assert status["turnaround_seconds"] == pytest.approx({"median": 5, "p95": 5})
    assert status["reports_in_a_day"] == 3
