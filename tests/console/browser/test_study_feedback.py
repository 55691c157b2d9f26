"""Feedback on the study page in Chromium, and the corpus that comes of it."""

import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Route, expect

from cadnode.findings.lesions import LesionKind
from tests.console.browser.study_page import get_centre, locate_view, open_study, press_keys, wait_for_held_route
from tests.feedback.archive import make_mark, make_screening_views
from tests.feedback.feedback_client import BOX_OUTSIDE_MASS, FeedbackClient
from tests.support.console import add_user

STORED_BOX = """polygon => {
    const fromScreen = polygon.closest("svg").querySelector("image").getScreenCTM().inverse();
    const points = [...polygon.points].map(point => point.matrixTransform(fromScreen.multiply(polygon.getScreenCTM())));
    const [xs, ys] = [points.map(point => point.x), points.map(point => point.y)];
    return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}"""


def drag(page, start, offset_x, offset_y):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(start[0] + offset_x, start[1] + offset_y)
    page.mouse.up()


def export_by_label(archive):
    return {f"{item.laterality} {item.view}": item for item in archive.export()}


def test_a_study_is_read_judged_confirmed_and_exported_as_shown(console, archive):
    views = make_screening_views()
    views["R CC"].findings = [make_mark((120, 140), 4, LesionKind.CALCIFICATION_CLUSTER, is_weak=True)]
    archive.report(views)
    page = open_study(console)
    expect(page.locator(".tile figcaption")).to_have_text(["R MLO", "L MLO", "R CC", "L CC"])
    expect(page.locator(".mark")).to_have_count(0)
    intensity = np.asarray(Image.open(BytesIO(page.screenshot())).convert("L"))[400:600].mean(axis=0)
    assert min(intensity[[295, 335, 925, 965]]) > 40 > max(intensity[[4, 622, 636, 1254]])  # back to back
    console.save_screenshot(page, "unmarked")

    press_keys(page, "m", "]")
    expect(page.locator(".mark")).to_have_count(3)
    console.save_screenshot(page, "marked")
    press_keys(page, "p", "a", "n", "a", "4", "c")
    expect(page.get_by_role("checkbox", name="L CC")).to_be_checked()
    press_keys(page, "a")
    page.get_by_label("Reject in L MLO").click()
    expect(page.locator(".mark.rejected")).to_have_count(1)
    console.save_screenshot(page, "judged")

    page.reload()
    press_keys(page, "m")
    expect(page.locator(".mark.label")).to_have_count(2)  # with the weaker one
    expect(page.locator(".export-status")).to_have_text(
        ["Not exported.", "No lesions, not confirmed.", "1 lesion, not confirmed.", "1 lesion, confirmed by you."]
    )
    corpus = export_by_label(archive)
    assert {label: item.findings_complete for label, item in corpus.items()} == {"L MLO": 0, "R CC": 0, "L CC": 1}
    for label in ("R CC", "L CC"):
        shown = locate_view(page, label).locator(".mark polygon").evaluate(STORED_BOX)
        assert [item.box.tolist() for item in corpus[label].labels] == [pytest.approx(shown, abs=0.5)]


def test_a_drawing_is_saved_only_where_and_as_the_reader_saw_it(console, archive):
    archive.report(make_screening_views(mass=False))
    page = open_study(console)
    spot = get_centre(locate_view(page, "L CC"))
    press_keys(page, "m", "d", "m")
    drag(page, spot, 40, 40)
    press_keys(page, "0", "m", "d")
    drag(page, spot, 1, 1)
    page.mouse.down()
    page.mouse.move(spot[0] + 40, spot[1] + 40)
    press_keys(page, "Escape")
    page.mouse.up()

    locate_view(page, "R MLO").click()
    page.get_by_role("button", name="Calcification cluster").click()
    page.mouse.move(*spot)
    page.mouse.wheel(0, -120)
    expect(locate_view(page, "L CC")).to_have_class(re.compile("active"))
    press_keys(page, "d")
    promised = locate_view(page, "L CC").locator(".selection-box").evaluate(STORED_BOX)
    console.save_screenshot(page, "drawing")
    press_keys(page, "Enter")
    expect(page.locator(".finding")).to_have_count(1)
    [(label, item)] = export_by_label(archive).items()
    assert label == "L CC"
    assert [(lesion.kind, lesion.box.tolist()) for lesion in item.labels] == [
        ("calcification_cluster", pytest.approx(promised, abs=0.5))
    ]


def test_a_double_click_removes_one_drawing_and_undo_brings_it_back(console, archive):
    archive.report(make_screening_views(mass=False))
    page = open_study(console)
    x, y = get_centre(locate_view(page, "R CC"))
    press_keys(page, "m")
    for count, start in enumerate([(x, y - 80), (x, y + 40)], 1):
        press_keys(page, "d")
        drag(page, start, 40, 30)
        expect(page.locator(".finding")).to_have_count(count)
    assert get_centre(page.locator(".mark polygon").first) == pytest.approx((x + 20, y - 65), abs=1)

    page.mouse.move(*get_centre(page.get_by_label("Remove in R CC").first))
    for clicks in (1, 2):  # the list has moved up before the second click
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        expect(page.locator(".finding")).to_have_count(1)
    press_keys(page, "Control+z")
    expect(page.locator("#toast")).to_have_text("Undone: removing Drawn mass.")
    expect(page.locator(".finding")).to_have_count(2)


def test_a_second_reader_adds_a_verdict_and_a_stale_page_confirms_nothing(console, archive, store):
    archive.report(make_screening_views())
    add_user(store, "ravi", "viewer")
    rita = open_study(console)
    press_keys(rita, "m", "n", "a")
    expect(rita.locator(".mark.label")).to_have_count(2)
    rita.route("**/stamps", lambda route: route.abort())
    expect(rita.get_by_text("The node does not answer")).to_be_visible()

    ravi = open_study(console, name="ravi")
    press_keys(ravi, "m")
    ravi.get_by_label("Accept in L CC").click()
    expect(ravi.locator(".outcome").last).to_have_text("Accepted by rita. Accepted by you. Exported as a lesion.")
    press_keys(ravi, "d")
    drag(ravi, get_centre(locate_view(ravi, "L CC")), 30, 30)
    expect(ravi.locator(".finding")).to_have_count(2)

    rita.get_by_role("checkbox", name="L CC").click()
    expect(rita.locator("#toast")).to_contain_text("have changed")
    expect(rita.locator(".finding").last).to_contain_text("Drawn by ravi.")
    assert not export_by_label(archive)["L CC"].findings_complete


def test_confirmation_during_pending_save_is_valid_only_without_concurrent_changes(console, archive):
    archive.report(make_screening_views())
    ravi = FeedbackClient(archive, "ravi")
    page = open_study(console)
    page.route("**/stamps", lambda route: route.abort())
    confirmed = page.get_by_role("checkbox", name="L CC")

    def confirm_while_saving(keys, response):
        held = []
        page.route("**/feedback", lambda route: held.append(route), times=1)
        press_keys(page, *keys)
        saving = wait_for_held_route(page, held)
        press_keys(page, "c")
        with page.expect_response(lambda response: "complete" in (response.request.post_data or "")) as confirmation:
            response(saving)
        return confirmation.value.status

    press_keys(page, "m", "n", "4")
    ravi.post_feedback("added", kind="mass", box=BOX_OUTSIDE_MASS)
    assert confirm_while_saving(["r"], Route.fallback) == 409
    expect(page.locator(".finding").last).to_contain_text("Drawn by ravi.")
    assert confirm_while_saving(["a"], Route.abort) == 409
    expect(confirmed).not_to_be_checked()
    assert confirm_while_saving(["a"], Route.fallback) == 200
    expect(confirmed).to_be_checked()


def test_the_page_shows_what_is_exported_after_a_resend_a_new_model_and_a_new_mark(console, archive):
    views = make_screening_views()
    views["L MLO"].dataset.BurnedInAnnotation = "YES"
    archive.report(views)
    page = open_study(console)
    press_keys(page, "m", "[", "4", "c")
    expect(page.locator("#toast")).to_contain_text("Accept or reject each mark of L CC first.")
    press_keys(page, "n", "a", "4", "c")  # the refusal has brought back the mark, which the specific point hides
    held = page.locator(".export-status")
    expect(held.nth(3)).to_have_text("1 lesion, confirmed by you.")
    expect(held.nth(1)).to_have_text(re.compile("Not exported.*burned in"))

    views["L CC"].dataset.WindowCenter = 2000
    archive.report(views)
    expect(page.locator("#notification")).to_contain_text("revision 2")
    expect(held.nth(3)).to_have_text("1 lesion, confirmed by you.")

    views["L CC"].findings = [make_mark(radius_mm=20)]
    archive.report(views, model="1" * 64)
    expect(held.nth(3)).to_have_text("1 lesion, not confirmed. Changed since you confirmed it.")
    page.get_by_label("Accept in L CC").first.click()
    expect(page.locator(".outcome.duplicate")).to_contain_text("Another label here is exported in its place.")
    console.save_screenshot(page, "new-model")
    [(label, item)] = export_by_label(archive).items()
    shown = locate_view(page, "L CC").locator(".mark.label polygon").evaluate(STORED_BOX)
    assert (label, item.findings_complete) == ("L CC", False)
    assert [lesion.box.tolist() for lesion in item.labels] == [pytest.approx(shown, abs=0.5)]
