import io
import sys

import pytest

from tests.support.console import PASSWORD, make_client, submit


@pytest.fixture
def browser(node_database, tmp_path):
    return make_client(node_database, tmp_path)


def get_status_code(browser, token, path="/api/studies"):
    return browser.get(path, headers={"Authorization": f"Bearer {token.strip()}"}).status_code


def test_a_user_is_added_and_reset(command, browser, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(PASSWORD + "\r\n"))
    assert command("user", "add", "Ada", "--password-stdin")[0] == 0
    assert "already" in command("user", "add", "ada")[2]
    assert "user name" in command("user", "add", "=a")[2]
    assert submit(browser, "/login", name="ada", password=PASSWORD).status_code == 303
    token = command("user", "token", "ada")[1]

    link = command("user", "reset", "ada")[1].split()[-1]
    assert browser.get("/api/studies").status_code == 401
    assert get_status_code(browser, token) == 401
    assert "Choose a password" in browser.get(link).text


def test_token_has_its_users_current_role_until_revoked_or_removed(command, browser):
    command("user", "add", "ada")
    token = command("user", "token", "ada")[1]
    assert (get_status_code(browser, token), get_status_code(browser, token, "/api/audit")) == (200, 403)
    command("user", "role", "ada", "auditor")
    assert (get_status_code(browser, token), get_status_code(browser, token, "/api/audit")) == (403, 200)
    assert command("user", "list")[1].split()[:2] == ["ada", "auditor"]
    command("user", "revoke", "ada")
    assert get_status_code(browser, token) == 401

    token = command("user", "token", "ada")[1]
    command("user", "remove", "ada")
    command("user", "add", "ada")
    assert get_status_code(browser, token) == 401


def test_last_administrator_cannot_be_removed_or_demoted(command, node_database):
    command("user", "add", "ada", "--role", "admin")
    assert "last administrator" in command("user", "remove", "ada")[2]
    assert "last administrator" in command("user", "role", "ada", "viewer")[2]
    assert command("user", "list")[1].split()[:2] == ["ada", "admin"]
