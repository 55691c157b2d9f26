"""No patient data without a login and the right role."""

import re
import time

import pytest
from sqlalchemy import select

from cadnode.console.app import ROUTERS
from cadnode.store import accounts
from cadnode.store.tables.accounts import Credential
from cadnode.store.tables.audit import AuditEvent
from tests.support.console import PASSWORD, add_user, get_csrf_token, make_client, submit

ROUTES = sorted((method, route.path) for router in ROUTERS for route in router.routes for method in route.methods)
OPEN = {"/login", "/welcome/{secret}", "/healthz", "/readyz", "/metrics"}


def get_required_role(path):
    if path in ("/", "/logout", "/account", "/api/session"):
        return None
    if re.match(r"(/api)?/audit", path):
        return "auditor"
    is_about_study = re.match(r"(/api)?/(studies|images)", path)
    is_admin_action = path.endswith(("retry", "resend", "reprocess", "dismiss"))
    return "viewer" if is_about_study and not is_admin_action else "admin"


@pytest.fixture
def browser(database, tmp_path):
    add_user(database, "ada", "admin")
    return make_client(database, tmp_path)


def list_events(database, **expected):
    with database.read() as session:
        return session.scalars(select(AuditEvent).filter_by(**expected)).all()


def test_every_route_refuses_all_but_its_role(database, tmp_path):
    callers = {role: make_client(database, tmp_path, role) for role in (None, "viewer", "auditor", "admin")}
    guarded = [(method, path) for method, path in ROUTES if path not in OPEN]
    assert len(guarded) > 15
    for method, path in guarded:
        url = re.sub(r"{\w+}", "1", path)
        responses = {role: caller.request(method, url) for role, caller in callers.items()}
        anonymous_client = responses.pop(None)
        if path.startswith("/api/"):
            assert anonymous_client.status_code == 401
        else:
            assert anonymous_client.headers["location"].startswith("/login")
        for role, response in responses.items():
            is_allowed = get_required_role(path) in (None, role) or role == "admin"
            assert (response.status_code == 403) != is_allowed, (role, path)
            assert response.status_code < 500, (role, path)
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert response.headers["cache-control"] == "no-store"
    assert list_events(database, outcome="failure", user_name="viewer")


def test_public_routes_respond_and_openapi_schema_is_served(browser):
    assert [browser.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]
    assert 'cadnode_processes{role="worker"} 0.0' in browser.get("/metrics").text
    described = browser.get("/api/openapi.json").json()["paths"]
    assert {path for _, path in ROUTES if path.startswith("/api/")} <= set(described)


def test_the_first_link_works_once_and_only_while_there_is_no_user(database, tmp_path):
    with database.write() as session:
        link, second_client = (f"/welcome/{accounts.issue_setup_link(session)}" for _ in range(2))
    browser = make_client(database, tmp_path)
    assert "12 to 256" in submit(browser, link, name="Ada", password="short", again="short").text
    assert submit(browser, link, name="Ada", password=PASSWORD, again=PASSWORD).status_code == 303
    assert browser.get("/system").status_code == 200
    assert [browser.get(path).status_code for path in (link, second_client)] == [404, 404]
    with database.write() as session:
        assert accounts.issue_setup_link(session) is None
        assert accounts.find_user(session, "ada").password_hash.startswith("$argon2id$")


def test_a_session_needs_its_csrf_token_and_ends_at_logout_or_in_time(browser, database, monkeypatch):
    assert browser.post("/login", data={"name": "ada", "password": PASSWORD}).status_code == 403
    response = submit(browser, "/login?next=//elsewhere.test", name=" ADA ", password=PASSWORD)
    assert response.headers["location"] == "/"
    assert "HttpOnly" in response.headers["set-cookie"]
    token = {"X-CSRF-Token": get_csrf_token(browser, "/studies")}
    cookies = dict(browser.cookies)
    for headers, status in (
        ({}, 403),
        ({"X-CSRF-Token": "0"}, 403),
        (token | {"Sec-Fetch-Site": "same-site"}, 403),
        (token, 200),
    ):
        assert browser.post("/api/retry", headers=headers).status_code == status
    session_as_token = {"Authorization": f"Bearer {cookies['cadnode_session']}"}
    assert browser.get("/api/studies", headers=session_as_token).status_code == 401
    with database.read() as session:
        assert not {row.sha256 for row in session.scalars(select(Credential))} & set(cookies.values())
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 13 * 3600)
        assert browser.get("/api/studies").status_code == 401
    browser.post("/logout", headers=token)
    browser.cookies.update(cookies)
    assert browser.get("/api/studies").status_code == 401


@pytest.mark.parametrize(
    ("expected", "reached"),
    [
        ("/studies/7?order=score&patient=m%C3%BCller", "/studies/7?order=score&patient=m%C3%BCller"),
        ("/audit?user=rita&export=csv", "/audit?user=rita"),
        ("/api/audit/export", "/"),
    ],
)
def test_request_without_session_redirects_to_login_and_back(browser, expected, reached):
    login = browser.get(expected, headers={"Accept": "text/html"}).headers["location"]
    assert submit(browser, login, name="ada", password=PASSWORD).headers["location"] == reached


def test_login_is_rate_limited_and_unknown_user_names_are_not_stored(browser, database, monkeypatch):
    for name in ("ada", "my password\0"):
        assert [submit(browser, "/login", name=name, password="x").status_code for _ in range(6)] == [401] * 5 + [429]
    assert submit(browser, "/login", name="ada", password=PASSWORD).status_code == 429
    assert {event.user_name for event in list_events(database, event="login")} == {"ada", None}
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 16 * 60)
    assert submit(browser, "/login", name="ada", password=PASSWORD).status_code == 303


@pytest.mark.parametrize(
    "url",
    [
        "/api/audit?since=soon",
        "/api/audit?event=x",
        "/api/studies?limit=0",
        "/api/studies/99999999999",
        "/audit?until=9999-12-31T23:00-05",
        "/audit?zone=Mars/Olympus&since_time=10:00",
    ],
)
def test_invalid_query_parameter_is_named_in_error(database, tmp_path, url):
    response = make_client(database, tmp_path, "admin").get(url)
    assert response.status_code == 422
    assert re.search("since|event|limit|study_id|until|zone", response.text)


def test_oversized_request_is_rejected_before_body_is_read(browser):
    assert browser.post("/login", content=b"x" * 20_000).status_code == 413
    assert browser.post("/login", content=iter([b"x"])).status_code == 413
