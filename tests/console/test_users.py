"""Managing users, and changing one's own password."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import select

from cadnode.store import accounts
from cadnode.store.accounts import locks
from cadnode.store.tables.audit import AuditEvent
from tests.support.console import PASSWORD, add_user, make_client, submit

NEW_PASSWORD = "another long password"


@pytest.fixture
def logged_in(database, tmp_path):
    def log_in(name, password=PASSWORD):
        browser = make_client(database, tmp_path)
        assert submit(browser, "/login", name=name, password=password).status_code == 303
        return browser

    return log_in


def test_a_change_of_password_needs_the_current_one_and_ends_other_sessions(database, logged_in):
    add_user(database, "rita", "viewer")
    here = logged_in("rita")
    elsewhere = logged_in("rita")
    new = {"password": NEW_PASSWORD, "again": NEW_PASSWORD}
    assert "current password is wrong" in submit(here, "/account", current="a guess", **new).text
    assert "differ" in submit(here, "/account", current=PASSWORD, password=NEW_PASSWORD, again="other").text
    assert elsewhere.get("/api/studies").status_code == 200

    assert submit(here, "/account", current=PASSWORD, **new).status_code == 303
    assert here.get("/api/studies").status_code == 200
    assert elsewhere.get("/api/studies").status_code == 401
    assert submit(elsewhere, "/login", name="rita", password=PASSWORD).status_code == 401
    logged_in("rita", NEW_PASSWORD)


def test_a_reset_ends_the_password_the_sessions_and_the_tokens(database, tmp_path):
    admin = make_client(database, tmp_path, "admin")
    program = make_client(database, tmp_path, "viewer", "rita")
    browser = make_client(database, tmp_path)
    link = admin.post("/api/users/rita/reset").json()["link"]
    assert program.get("/api/studies").status_code == 401
    assert submit(browser, link, password=PASSWORD, again=PASSWORD).status_code == 303

    admin.post("/api/users/rita/reset")
    assert browser.get("/api/studies").status_code == 401
    assert submit(browser, "/login", name="rita", password=PASSWORD).status_code == 401
    assert "lock you out" in admin.post("/api/users/admin/reset").text


def test_the_last_administrator_stays_until_another_can_log_in(database, tmp_path):
    add_user(database, "ada", "admin")
    with database.write() as session:
        headers = {
            "Authorization": f"Bearer {accounts.issue_credential(session, accounts.CredentialKind.TOKEN, 'ada')}"
        }
    ada = make_client(database, tmp_path)
    ada.headers.update(headers)
    assert "last administrator" in ada.post("/api/users/ada/remove").text
    assert "last administrator" in ada.post("/api/users/ada/role", json={"role": "viewer"}).text

    link = ada.post("/api/users", json={"name": "Bob", "role": "admin"}).json()["link"]
    assert "last administrator" in ada.post("/api/users/ada/remove").text
    bob = make_client(database, tmp_path)
    submit(bob, link, password=PASSWORD, again=PASSWORD)
    assert ada.post("/api/users/ada/remove").status_code == 204
    assert [user["name"] for user in bob.get("/api/users").json()] == ["bob"]


def test_attempts_during_a_lock_are_audited_up_to_a_limit(database, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_MAX_AUDITED_FAILURES_PER_MINUTE", 7)
    monkeypatch.setattr(locks, "_MINUTE", timedelta(hours=1))  # however slow the machine is
    add_user(database, "rita", "viewer")
    browser = make_client(database, tmp_path)
    statuses = [submit(browser, "/login", name="rita", password="a guess").status_code for _ in range(9)]
    assert statuses == 5 * [401] + 4 * [429]
    with database.read() as session:
        failures = select(AuditEvent.detail).filter_by(event="login", outcome="failure", user_name="rita")
        details = [json.loads(detail) for detail in session.scalars(failures.order_by(AuditEvent.id))]
    assert [detail.get("locked") for detail in details] == [None, None, None, None, True, None, None]
    assert details[5]["reason"] == "It was tried during a lock."
    assert "not recorded past 7" in details[6]["reason"]
    users = make_client(database, tmp_path, "admin").get("/api/users").json()
    assert {user["name"]: user["is_locked"] for user in users} == {"admin": False, "rita": True}
