"""Drives the console in a browser. If CADNODE_TEST_SCREENSHOTS is set, it saves screenshots in the test's directory."""

import os

from playwright.sync_api import expect

from tests.support.console import PASSWORD

WIDE = {"width": 1600, "height": 900}
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=30_000)
# Pages that update themselves wait half a second in place of four.
_SHORTEN_REFRESH_SCRIPT = """
const wait = window.setTimeout;
window.setTimeout = (work, delay, ...rest) => wait(work, work.name === "refreshPeriodically" ? 500 : delay, ...rest);
"""


class Site:
    """`errors` gathers script errors, alerts, breaches of the content policy and requests to other hosts."""

    def __init__(self, directory, url, browser):
        self.directory = directory
        self.url = url
        self.errors = []
        self._browser = browser
        self._contexts = []

    def open_page(self, url, **context_options):
        """Opens a path or a whole URL, in a browser with no cookies."""
        context = self._browser.new_context(base_url=self.url, **{"viewport": WIDE} | context_options)
        self._contexts.append(context)
        context.add_init_script(_SHORTEN_REFRESH_SCRIPT)
        page = context.new_page()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._check_message)
        page.on("dialog", self._on_dialog)
        page.on("request", self._check_request)
        page.goto(url)
        return page

    def log_in(self, name, path="/", **context_options):
        page = self.open_page(path, **context_options)
        fill_in_login(page, name)
        return page

    def save_screenshot(self, page, name):
        if os.environ.get("CADNODE_TEST_SCREENSHOTS"):
            page.screenshot(path=self.directory / f"{name}.png", full_page=True)

    def check_on_phone(self, page, name):
        """Saves a screenshot of the page on a small screen, where it must not scroll sideways."""
        page.set_viewport_size(PHONE)
        self.save_screenshot(page, f"{name}-phone")
        assert not has_horizontal_overflow(page)
        page.set_viewport_size(WIDE)

    def close_pages(self):
        """An open page would keep polling."""
        while self._contexts:
            self._contexts.pop().close()

    def _check_message(self, message):
        if "Content Security" in message.text:
            self.errors.append(message.text)

    def _check_request(self, request):
        if not request.url.startswith(self.url):
            self.errors.append(request.url)

    def _on_dialog(self, dialog):
        if dialog.type != "confirm":
            self.errors.append(dialog.message)
        dialog.accept()


def fill_in_login(page, name, password=PASSWORD):
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
