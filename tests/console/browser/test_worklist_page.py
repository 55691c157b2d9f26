"""A radiologist works through a list."""

import pytest
from playwright.sync_api import expect

from cadnode.settings import DatabaseSettings, Settings
from cadnode.store import accounts
from cadnode.store.database import Database
from cadnode.store.tables.retrieval import Retrieval, RetrievalExam, RetrievalSearch
from cadnode.store.tables.studies import Report
from tests.support.browser import Site, fill_in_login
from tests.support.console import add_study, add_user, record_viewing_session, serve_console

MARKUP = "<script>alert(1)</script>^@SUM(1)\"'"


def test_worklist_refreshes_and_distinguishes_analysis_state_from_opened_state(console, store):
    add_user(store, "rita", "viewer")
    page = console.log_in("rita")
    expect(page.get_by_text("No study has arrived yet.")).to_be_visible()
    console.save_screenshot(page, "empty")

    seen = add_study(store, "Müller^Åsa", "P1", "ACC-1001", study_date="2026-01-05", score=0.82, marks=2)
    revised = add_study(store, "GARCÍA-LÓPEZ^ANA", "P2", "ACC-1002", study_date="2026-01-05")
    add_study(store, "YILMAZ^IPEK", "P3", "ACC-1003", unread=1)
    add_study(store, MARKUP, "=2+2", "<b>" + 60 * "x", state="failed", score=None)
    record_viewing_session(store, seen, "rita")
    record_viewing_session(store, seen, "ravi")
    record_viewing_session(store, revised, "rita", revision=1)
    with store.write() as session:
        session.add(Report(study_id=revised.id, revision=2, fingerprint="", created_at=0))
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["No report", "1 image not read", "New report since", "Opened by you"])
    expect(rows.first).to_contain_text(MARKUP.replace("^", ", "))
    expect(rows.nth(1)).to_contain_text("Not yet")
    expect(rows.last).to_contain_text("ravi")
    console.save_screenshot(page, "full")
    console.check_on_phone(page, "full")


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_a_typed_search_ignores_case_accents_and_hyphens(engine, request, tmp_path, chromium):
    server = request.getfixturevalue("postgres").create_database() if engine == "postgresql" else DatabaseSettings()
    database = Database(tmp_path, server)
    database.migrate()
    add_user(database, "rita", "viewer")
    add_study(database, "Müller^Åsa", "P1")
    add_study(database, "GARCÍA-LÓPEZ^ANA", "P2")
    add_study(database, "YILMAZ^IPEK", "P3", "ACC-1003")
    database.engine.dispose()
    searches = {
        "muller": "Müller, Åsa",
        "lópez": "GARCÍA-LÓPEZ, ANA",
        "y\N{LATIN SMALL LETTER DOTLESS I}lmaz": "YILMAZ, IPEK",
    }

    with serve_console(Settings(data_dir=tmp_path, database=server, console={"port": 0})) as url:
        site = Site(tmp_path, url, chromium)
        page = site.log_in("rita")
        for typed, name in searches.items():
            page.keyboard.press("/")
            with page.expect_navigation():
                page.keyboard.type(f"{typed}\n")
            expect(page.locator("tbody a")).to_have_text([name])
        page.get_by_label("Patient name or ID").clear()
        page.get_by_label("Accession number").fill("acc-1003")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("tbody a")).to_have_text(["YILMAZ, IPEK"])
        site.close_pages()


def test_back_navigation_keeps_order_and_position(console, store):
    add_user(store, "rita", "viewer")
    for number in range(60):
        add_study(store, f"Patient{number}", score=1 - number / 100)
    page = console.log_in("rita")
    page.get_by_role("link", name="Highest score first").click()
    page.get_by_role("link", name="Patient48", exact=True).click()
    page.wait_for_url("**/studies/49?order=score")
    page.go_back()
    row = page.get_by_role("link", name="Patient48", exact=True)
    expect(row).to_be_focused()
    expect(row).to_be_in_viewport()
    expect(page.get_by_role("row", name="Patient48")).to_contain_text("Opened by you")

    page.keyboard.press("j")
    page.keyboard.press("j")
    expect(page.get_by_text("51 to 60 of 60 studies")).to_be_visible()


def test_expired_session_redirects_to_login_and_unresponsive_node_shows_warning(console, store):
    add_user(store, "rita", "viewer")
    add_study(store, "Müller^Åsa")
    position = "/studies?patient=m%C3%BCller&order=score#study-1"
    page = console.log_in("rita", position)
    expect(page).to_have_url(position)

    page.route("**/studies?*", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("The node does not answer. This page shows how things stood at")
    console.save_screenshot(page, "stale")
    page.unroute_all()
    with store.write() as session:
        accounts.revoke_credentials(session, "rita", accounts.CredentialKind.SESSION)
    expect(page.get_by_text("Log in to continue where you were.")).to_be_visible()
    console.save_screenshot(page, "login")
    fill_in_login(page, "rita")
    expect(page).to_have_url(position)
    expect(page.get_by_role("link", name="Müller, Åsa")).to_be_focused()


def test_silent_studies_are_labelled_and_retrieved_exams_sort_after_live_ones(console, store):
    add_user(store, "ada", "admin")
    add_study(store, "Today^Tove")
    add_study(store, "Quiet^Quinn", is_silent=True)
    archived = add_study(store, "Archive^Anne", is_silent=True, is_retrieved=True, score=0.9)
    with store.write() as session:
        session.add(Retrieval(source="archive", since="2026-01-01", until="2026-01-01", user_name="a", requested_at=0))
        session.flush()
        session.add(RetrievalSearch(retrieval_id=1, term="2026-01-01", is_done=True))
        for uid, state in ((archived.uid, "fetched"), ("7.1", "waiting"), ("7.2", "failed")):
            session.add(RetrievalExam(retrieval_id=1, study_uid=uid, accession_number="", study_date="", state=state))
    page = console.log_in("ada")
    expect(page.locator("tbody tr")).to_contain_text(["Silent", "Today, Tove", "Retrieved, silent"])
    page.get_by_role("link", name="Silent", exact=True).click()
    expect(page.locator("tbody a")).to_have_text(["Quiet, Quinn", "Archive, Anne"])
    console.save_screenshot(page, "silent")

    page.get_by_role("link", name="System").click()
    row = page.locator("#retrievals tbody tr")
    for words in ("Fetching", "1 of 3 exams read", "1 not fetched"):
        expect(row).to_contain_text(words)
    with store.write() as session:
        session.get_one(Retrieval, 1).error_message = "The source does not answer."
    expect(row).to_contain_text("The source does not answer.")
    expect(page.get_by_role("heading", level=1)).to_contain_text("1 stalled retrieval")
    console.save_screenshot(page, "retrieval")
    console.check_on_phone(page, "retrieval")
    assert "cadnode_retrieval_problems 1.0" in page.request.get("/metrics").text()
