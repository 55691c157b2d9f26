"""Failures that show and can be retried; resend, reprocess, retention and backup."""

import json

from cadnode.options import ResultKind
from cadnode.store.database import Database
from dicom_sr_templates import codes
from tests.support.console import make_client
from tests.support.corrections import make_unique_mammogram
from tests.support.images import STUDY, make_small_mammogram, make_small_views, truncate_pixel_data
from tests.support.node import CADNODE, FIXED_DELAY, RunningNode
from tests.support.peers import find_free_port, run, wait_until


def test_a_refused_delivery_is_abandoned_visibly_and_retry_and_resend_use_the_same_bytes(tmp_path, pacs):
    pacs.start().respond = lambda event: 0xA900
    with RunningNode(tmp_path, {"pacs": pacs.port}, command=FIXED_DELAY) as node:
        node.send(*make_small_views())
        [failure] = wait_until(lambda: node.get_health().failures)
        assert failure.is_retrying
        assert "A900" in failure.reason
        wait_until(lambda: node.clear_retry_delays() or not any(node.get_health().queue.values()))
        status = node.run_command("status")
        assert "Delivery to pacs fails." in status
        assert "2 objects pending, 2 of them abandoned" in status and f"{STUDY} (delivery to pacs)" in status
        assert (len(pacs.offered), len(node.list_events(event="delivered"))) == (20, 4)

        pacs.respond = lambda event: 0
        assert "again: 1" in node.run_command("retry")
        node.wait_for_events(2, event="delivered", outcome="success")
        assert json.loads(node.run_command("status", "--json"))["failures"] == []
        assert node.run_command("status", "--probe") == "Ready.\n"
        node.run_command("resend", "--study", STUDY)
        node.wait_for_events(4, event="delivered", outcome="success")
        assert len(set(pacs.offered)) == 2
        assert [json.loads(event.detail)["action"] for event in node.list_events(event="requested")] == [
            "retry",
            "resend",
        ]
        wrong = run(*CADNODE, "resend", "--study", STUDY, "--destination", "other", "--config", node.config)
        assert wrong.returncode == 1
        assert wrong.stderr == "cadnode: There is no destination other. The settings have: pacs.\n"
    assert run(*CADNODE, "status", "--probe", "--config", node.config).returncode == 1


def test_a_study_whose_file_is_lost_fails_visibly_and_is_reported_once_it_is_back(tmp_path, pacs):
    with RunningNode(tmp_path, {}, roles=["receiver"]) as node:
        node.send(*make_small_views())
    lost = next(node.data.glob("spool/*/*"))
    lost.rename(tmp_path / "elsewhere")
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, command=FIXED_DELAY) as node:
        wait_until(
            lambda: (
                node.clear_retry_delays()
                or [failure.state for failure in node.get_health().failures] == ["waiting", "waiting"]
            )
        )
        assert {failure.stage for failure in node.get_health().failures} == {"reading", "report"} and not pacs.stored
        shown = make_client(Database(node.data), node.data, "viewer").get("/api/studies/1").json()["images"]
        assert ["could not be made" in failure["reason"] for failure in shown] == [True] * 4
        (tmp_path / "elsewhere").rename(lost)
        node.run_command("retry", "--study", STUDY)
        [report] = wait_until(lambda: pacs.list_reports(STUDY))
        assert report.summary == codes.ALL_SUCCEEDED_WITHOUT_FINDINGS and node.get_health().failures == []


def test_a_study_without_a_route_fails_visibly_and_later_destinations_get_its_one_revision(tmp_path, pacs):
    first = pacs.start().address
    with RunningNode(tmp_path, {"pacs": first | {"calling_ae_titles": ["ROOM2"]}}, command=FIXED_DELAY) as node:
        node.send(*make_small_views())
        [failure] = wait_until(lambda: node.get_health().failures)
        assert failure.stage == "routing" and "results for UNIT" in node.run_command("status")
        node.run_command("retry")
        node.wait_for_events(2, event="delivered", outcome="failure")
        assert len(node.get_health().failures) == 1 and not pacs.offered
    stored = {path: path.read_bytes() for path in node.data.glob("results/*/*/*")}

    with RunningNode(tmp_path, {"pacs": first}, command=FIXED_DELAY) as node:
        node.run_command("retry")
        node.wait_for_events(2, event="delivered", outcome="success")
        assert node.get_health().failures == []
    later = first | {"objects": ["cad_sr", "summary_image"]}
    with RunningNode(tmp_path, {"pacs": first, "later": later}, command=FIXED_DELAY) as node:
        node.run_command("reprocess", "--study", STUDY)
        node.wait_for_events(4, event="delivered", outcome="success")
    assert [failure.Modality for failure in pacs.stored] == ["SR", "SR", "SR", "OT"] and pacs.offered[
        2
    ] == pacs.offered[0]
    assert len(node.list_events(event="reported", outcome="success")) == 1
    assert len(stored) == 3 and all(path.read_bytes() == content for path, content in stored.items())


def test_retention_deletes_only_what_was_delivered_and_a_late_image_still_revises_the_report(tmp_path, pacs):
    destinations = {
        "pacs": pacs.start().address | {"objects": list(ResultKind)},
        "down": pacs.address | {"port": find_free_port(), "calling_ae_titles": ["ROOM2"]},
    }
    with RunningNode(tmp_path, destinations, top="retention_days = 0.00001", command=FIXED_DELAY) as node:
        node.send(*make_small_views("1.9"), calling="ROOM2")
        views = make_small_views()
        failed = truncate_pixel_data(make_unique_mammogram())
        node.send(*views, failed)
        node.wait_for_events(4, event="deleted")
        assert {event.sop_instance_uid for event in node.list_events(event="deleted")} == {
            v.SOPInstanceUID for v in views
        }
        assert len(list(node.data.glob("spool/*/*"))) == 5 and len(list(node.data.glob("previews/*/*"))) == 4
        assert max(path.stat().st_size for path in node.data.glob("headers/*/*")) < 2000
        refused = run(*CADNODE, "reprocess", "--study", STUDY, "--config", node.config)
        assert refused.returncode == 1 and "Retention has deleted" in refused.stderr

        node.send(make_unique_mammogram(SOPInstanceUID=failed.SOPInstanceUID))
        [report] = wait_until(lambda: pacs.list_reports(STUDY)[1:])
        assert (len(report.images), report.summary) == (5, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)


def test_a_backup_of_a_running_node_resumes_its_work(tmp_path, pacs):
    with RunningNode(tmp_path, {"pacs": pacs.port}, command=FIXED_DELAY, quiet_seconds=600) as node:
        node.send(*make_small_views())
        node.send(make_small_mammogram(study="1.9"))
        wait_until(lambda: node.list_events(event="delivered"))
        node.run_command("backup", "--out", tmp_path / "elsewhere" / "var")
    with RunningNode(tmp_path / "elsewhere", {"pacs": pacs.start().port}, command=FIXED_DELAY) as node:
        wait_until(lambda: pacs.list_reports(STUDY) and pacs.list_reports("1.9"))
        assert "intact" in node.run_command("audit", "verify")
