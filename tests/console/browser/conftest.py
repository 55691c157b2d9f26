import pytest
from playwright.sync_api import sync_playwright

from cadnode.settings import Settings
from tests.feedback.archive import Archive
from tests.support.browser import Site
from tests.support.console import add_user, serve_console
from tests.support.peers import require_executable


@pytest.fixture(scope="module")
def chromium():
    """For one module, since Playwright holds the thread's event loop for as long as it runs.

    The full browser would spend a second on its own toolbar for each context.
    """
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium-headless-shell"))


@pytest.fixture
def console(store, tmp_path, chromium):
    """A console without a node."""
    with serve_console(Settings(data_dir=tmp_path, console={"port": 0})) as url:
        site = Site(tmp_path, url, chromium)
        yield site
        site.close_pages()
    assert site.errors == []


@pytest.fixture
def archive(store, tmp_path):
    """Stores studies with made-up readings for `console`, and has the viewer rita."""
    add_user(store, "rita", "viewer")
    return Archive(store, tmp_path)
