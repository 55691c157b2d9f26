"""Reading on the study page in Chromium, on studies with made-up readings."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from cadnode.findings.lesions import LesionKind
from cadnode.store.tables.accounts import Credential
from tests.console.browser.study_page import (
    get_centre,
    locate_view,
    open_study,
    press_keys,
    wait_for_held_route,
    wait_for_images,
)
from tests.feedback.archive import ArchivedImage, make_mark, make_screening_views
from tests.support.browser import PHONE, fill_in_login, has_horizontal_overflow
from tests.support.images import make_mammogram

AFTER_LAYOUT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
MARKUP = "<script>alert(1)</script>^@SUM(1)\"'"
BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"
LINE_CROSSES_A_MARK = """view => [...view.querySelectorAll(".mark line")].some(line => {
    const points = Array.from({ length: line.getTotalLength() }, (_, along) => line.getPointAtLength(along));
    const others = [...view.querySelectorAll(".mark polygon")].filter(one => one.parentNode !== line.parentNode);
    return others.some(other => points.some(point => other.isPointInFill(point)));
})"""


def add_view(views, side, name, **fields):
    study = views["L CC"].dataset.StudyInstanceUID
    views[f"further {len(views)}"] = ArchivedImage(make_mammogram(side, name, study=study), **fields)


def test_additional_images_are_visible_and_selected_finding_stays_zoomed_after_resize(console, archive):
    views = make_screening_views(mass=False)
    add_view(views, "L", "CC", findings=[make_mark((30, 170), 4)])
    add_view(views, "R", "MLO", reason="It is a spot compression view.")
    archive.report(views)
    page = open_study(console)
    for tile in page.locator(".tile").all():
        expect(tile).to_be_in_viewport(ratio=0.99)
    expect(locate_view(page, "R MLO (2)")).to_contain_text("NOT READ")
    console.save_screenshot(page, "six-images")

    press_keys(page, "m")
    outline = page.locator(".mark polygon")
    width = outline.bounding_box()["width"]
    press_keys(page, "1", "f", "n")
    zoomed = outline.bounding_box()["width"]
    assert zoomed > 5 * width
    assert get_centre(outline) == pytest.approx(get_centre(page.locator(".maximized svg")), abs=2)

    press_keys(page, "+")
    page.set_viewport_size({"width": 1100, "height": 700})
    page.evaluate(AFTER_LAYOUT)
    assert outline.bounding_box()["width"] == pytest.approx(1.25 * zoomed, abs=4)
    assert get_centre(outline) == pytest.approx(get_centre(page.locator(".maximized svg")), abs=2)


def test_labels_and_leader_lines_overlap_no_mark_at_any_zoom(console, archive):
    views = make_screening_views()
    views["L CC"].findings += [make_mark((58, 76), 5, LesionKind.CALCIFICATION_CLUSTER), make_mark((10, 32), 7)]
    archive.report(views)
    page = open_study(console)
    press_keys(page, "m")
    for keys in ("0", "n", "4++", "0f"):
        press_keys(page, *keys)
        labels = locate_view(page, "L CC").locator(".mark text").evaluate_all(BOXES)
        marks = locate_view(page, "L CC").locator(".mark polygon").evaluate_all(BOXES)
        assert labels
        for label in labels:
            obstacles = [box for box in marks + labels if box is not label]
            assert not any(has_overlap(label, box) for box in obstacles)
        assert not locate_view(page, "L CC").evaluate(LINE_CROSSES_A_MARK)
        if keys == "n":
            console.save_screenshot(page, "labels")


def has_overlap(first, second):
    return all(
        first[start] < second[start] + second[size] and second[start] < first[start] + first[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_open_page_updates_to_new_revision_and_keeps_zoom(console, archive):
    views = make_screening_views(mass=False)
    archive.report(views)
    page = open_study(console)
    press_keys(page, "m", "1", "+")
    expect(page.locator("#report")).to_contain_text("without findings")
    zoom = locate_view(page, "R MLO").locator(".pixels").get_attribute("transform")

    views["L CC"].findings = [make_mark()]
    for tile in views.values():
        tile.dataset.PatientName = "Corrected^Name"
    archive.report(views)
    expect(page.locator("#notification")).to_contain_text("revision 2")
    expect(page.locator("#report")).not_to_contain_text("without findings")
    expect(page.get_by_role("heading", level=1)).to_have_text("Corrected, Name")
    expect(page.locator(".mark")).to_have_count(1)
    console.save_screenshot(page, "revised")
    page.get_by_role("button", name="OK").click()
    expect(locate_view(page, "R MLO").locator(".pixels")).to_have_attribute("transform", zoom)


def test_a_study_without_a_report_is_not_read_until_the_report_appears(console, archive, store):
    views = make_screening_views()
    with store.write() as session:
        for tile in views.values():
            archive.receive(session, tile.dataset)
    page = open_study(console)
    press_keys(page, "m")
    expect(page.locator("#warnings p")).to_contain_text(["NOT READ: 4 of 4 images", "A report is being made."])
    console.save_screenshot(page, "waiting")

    archive.report(views)
    expect(page.locator(".mark")).to_have_count(2)
    expect(page.locator("#warnings")).to_be_hidden()


def test_stalled_node_shows_warning_and_feedback_is_saved_once_it_responds(console, archive):
    archive.report(make_screening_views())
    page = open_study(console)
    page.clock.install()
    held = []
    page.route("**/feedback", lambda route: held.append(route))
    page.reload()  # so that no request or timer of the page began before those two
    wait_for_images(page)
    press_keys(page, "m", "n", "a")
    stalled = wait_for_held_route(page, held)
    page.clock.fast_forward("00:11")
    expect(page.locator("#offline")).to_be_visible()

    stalled.fallback()
    expect(page.locator(".mark.label")).to_have_count(2)
    expect(page.locator("#offline")).to_be_hidden()


def test_long_finding_list_leaves_kind_selector_and_confirmations_visible(console, archive):
    views = make_screening_views()
    views["L CC"].findings += [make_mark((20, down), 4) for down in range(50, 200, 20)]
    archive.report(views)
    page = open_study(console)
    press_keys(page, "m", "p")
    expect(page.get_by_role("heading", name="In this list: 9")).to_be_visible()
    for selector in (".finding.selected", "#kinds", "#export"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.95)
    press_keys(page, "a")
    expect(page.locator(".mark.label")).to_have_count(1)
    expect(page.locator(".finding.selected .verdicts")).to_be_in_viewport(ratio=0.95)
    console.save_screenshot(page, "long-list")


def test_failed_image_load_shows_error_blocks_feedback_and_can_be_retried(console, archive):
    archive.report(make_screening_views())
    page = open_study(console)
    page.route("**/api/images/2", lambda route: route.abort())
    page.route("**/api/images/*?full=true", lambda route: route.fulfill(status=500))
    page.reload()
    expect(locate_view(page, "L CC")).to_contain_text("The image did not load.")
    wait_for_images(page)
    press_keys(page, "m", "n", "a")
    expect(page.locator("#toast")).to_contain_text("the image L CC is not displayed")
    expect(locate_view(page, "L MLO")).to_contain_text("REDUCED RESOLUTION")
    console.save_screenshot(page, "failing")

    page.unroute_all()
    for label in ("L CC", "L MLO"):
        locate_view(page, label).get_by_role("button", name="Try again").click()
    expect(page.locator(".note:not(:empty)")).to_have_count(0)
    expect(locate_view(page, "L CC").locator("image")).to_have_count(2)


def test_unsearched_tissue_warning_precedes_marks_and_names_are_escaped(console, archive):
    views = make_screening_views(mass=False, PatientName=MARKUP)
    views["L MLO"].reason = "Its pixel data is <b>cut short</b>."
    views["R CC"].hidden_tissue = "An implant hides part of the breast."
    add_view(views, "R", "MLO", reason="It is the raw twin of an image that was read.", is_companion=True)
    views["further 4"].dataset.PatientName = MARKUP
    archive.report(views)
    page = open_study(console)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP.replace("^", ", "))
    expect(page.locator("#warnings p")).to_contain_text(["NOT READ: 1 of 4 images (L MLO)", "R CC. An implant hides"])
    expect(locate_view(page, "L MLO")).to_contain_text("<b>cut short</b>")
    expect(locate_view(page, "R CC")).to_contain_text("NOT FULLY SEARCHED")
    press_keys(page, "m")
    page.get_by_text("Not analysed: 1").click()
    expect(page.locator("#report")).to_contain_text("INCOMPLETE")
    console.save_screenshot(page, "unread")

    shutil.rmtree(archive.data_directory.root / "results")
    page.reload()
    press_keys(page, "m", "n", "d", "c", "f", "+")
    expect(page.locator(".tile .alert")).to_have_count(5)
    console.save_screenshot(page, "nothing-read")


def test_next_and_previous_follow_worklist_order_and_position_is_restored(console, archive):
    for mass in (False, True, False):
        archive.report({"L CC": make_screening_views(mass)["L CC"]})
    page = console.log_in("rita", "/studies/2?order=score&limit=2")
    for key, position, study_id in (("j", 2, 3), ("j", 3, 1), ("k", 2, 3), ("j", 3, 1)):
        expect(page.locator(".tile").first).to_be_visible()
        with page.expect_navigation(url=re.compile(f"/studies/{study_id}")):
            press_keys(page, key)
        expect(page.get_by_text(f"{position} of 3")).to_be_visible()
    press_keys(page, "j")
    expect(page.locator("#toast")).to_have_text("The worklist has no next study.")
    press_keys(page, "w")
    expect(page).to_have_url(re.compile("order=score.*offset=2#study-1"))


def test_expired_session_redirects_to_login_and_restores_view_state(console, archive, store):
    archive.report(make_screening_views())
    page = open_study(console, "1?order=score")
    page.route("**/stamps", lambda route: route.abort())
    press_keys(page, "m", "n")
    wait_for_images(page)
    width = locate_view(page, "L CC").locator(".mark polygon").bounding_box()["width"]
    with store.write() as session:
        session.execute(delete(Credential))
    press_keys(page, "a")
    fill_in_login(page, "rita")
    expect(page).to_have_url(re.compile(r"/studies/1\?order=score"))
    expect(page.locator("#notification")).to_contain_text("not saved")
    assert locate_view(page, "L CC").locator(".mark.selected polygon").bounding_box()["width"] == pytest.approx(
        width, abs=1
    )


def test_phone_layout_has_no_horizontal_overflow_and_scrolls_to_finding(console, archive):
    views = make_screening_views(PatientName="Wolfeschlegelsteinhausenbergerdorff" + 25 * "f")
    views["R CC"].reason = "It is a spot compression view."
    archive.report(views)
    page = open_study(console, viewport=PHONE)
    page.get_by_role("button", name="Show CAD marks").click()
    page.get_by_text("Mouse and keys").click()
    page.get_by_role("button", name="Mass 1").click()
    assert not has_horizontal_overflow(page)
    for outline in page.locator(".mark polygon").all():
        expect(outline).to_be_in_viewport(ratio=0.99)
    console.save_screenshot(page, "phone")
