"""What a reader does on the study page in Chromium."""

from playwright.sync_api import expect

from tests.support.peers import wait_until


def open_study(console, study_id=1, name="rita", **options):
    page = console.log_in(name, f"/studies/{study_id}", **options)
    wait_for_images(page)
    return page


def wait_for_images(page):
    expect(page.locator(".tile").first).to_be_visible()
    expect(page.get_by_text("Loading the")).to_have_count(0)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_for_held_route(page, routes):
    """Waits for a route's handler, which runs after the request's event and only during a call to Playwright."""
    return wait_until(lambda: page.evaluate("true") and routes, timeout_seconds=30)[0]


def locate_view(page, label):
    return page.get_by_role("figure", name=label)


def get_centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
