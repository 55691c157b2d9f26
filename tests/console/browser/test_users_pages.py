"""An administrator manages users, and a user changes her password."""

from playwright.sync_api import expect

from cadnode.store import accounts
from cadnode.store.accounts.locks import MAX_ATTEMPTS_PER_NAME
from tests.support.browser import fill_in_login
from tests.support.console import PASSWORD, add_user, make_client

NEW_PASSWORD = "another long password"


def test_a_user_is_invited_changes_her_password_and_is_reset_and_removed(console, store):
    add_user(store, "ada", "admin")
    admin = console.log_in("ada", "/users")
    admin.get_by_role("button", name="Remove").click()
    expect(admin.locator("#toast")).to_contain_text("ada is the last administrator.")
    admin.get_by_label("Name of a new user").fill("Åse")
    admin.get_by_role("button", name="Add user").click()
    row = admin.get_by_role("row", name="åse")
    expect(row).to_contain_text("Invited")
    console.save_screenshot(admin, "invited")

    user = console.open_page(admin.get_by_label("One-time link").input_value())
    user.get_by_label("Password").fill(PASSWORD)
    user.get_by_label("The same again").fill(PASSWORD)
    console.save_screenshot(user, "welcome")
    user.keyboard.press("Enter")
    user.get_by_role("link", name="åse").click()
    user.get_by_label("Current password").fill(PASSWORD)
    user.get_by_label("New password").fill(NEW_PASSWORD)
    user.get_by_label("The same again").fill(NEW_PASSWORD)
    user.keyboard.press("Enter")
    expect(user.get_by_text("Your password is changed")).to_be_visible()
    console.save_screenshot(user, "account")
    console.check_on_phone(user, "account")
    user.get_by_role("button", name="Log out").click()
    fill_in_login(user, "åse", NEW_PASSWORD)
    user.goto("/audit")
    expect(user.get_by_text("This is not open to the role viewer.")).to_be_visible()
    console.save_screenshot(user, "refused")

    expect(row).to_contain_text("Active")
    admin.get_by_label("Role of åse").select_option("auditor")
    expect(admin.locator("#toast")).to_have_text("The role is changed.")
    user.reload()
    expect(user.get_by_role("heading", level=1)).to_have_text("Audit log")
    row.get_by_role("button", name="Reset").click()
    expect(row).to_contain_text("Invited")
    user.get_by_role("button", name="Export CSV").click()
    expect(user.get_by_role("heading", level=1)).to_have_text("Log in")

    console.check_on_phone(user, "login")
    console.check_on_phone(admin, "users")
    with store.write() as session:
        accounts.revoke_credentials(session, "ada", accounts.CredentialKind.SESSION)
    fill_in_login(admin, "ada")
    row.get_by_role("button", name="Remove").click()
    expect(row).to_have_count(0)


def test_account_lock_is_audited_and_reset_clears_it_and_revokes_tokens(console, store, tmp_path):
    add_user(store, "ada", "admin")
    program = make_client(store, tmp_path, "viewer", "rita")
    guesser = console.open_page("/login")
    guesser.get_by_label("Name").fill("rita")
    for _ in range(MAX_ATTEMPTS_PER_NAME + 1):
        guesser.get_by_label("Password").fill("a guess")
        with guesser.expect_navigation():
            guesser.keyboard.press("Enter")
    expect(guesser.get_by_role("alert")).to_contain_text("Too many attempts.")
    console.save_screenshot(guesser, "locked")

    admin = console.log_in("ada", "/audit?user=rita")
    expect(admin.locator(".events summary").first).to_contain_text("Failed to log in. It was tried during a lock.")
    admin.get_by_role("link", name="Users").click()
    row = admin.get_by_role("row", name="rita")
    expect(row).to_contain_text("Locked")
    assert program.get("/api/studies").status_code == 200
    row.get_by_role("button", name="Reset").click()
    expect(row).to_contain_text("Invited")
    assert program.get("/api/studies").status_code == 401
