"""Opens result series in OHIF. It runs within Orthanc's network: python -m tests.support.ohif DIST OUT < request.json

For each series it prints the displayed image, and whether the screenshot has a mark on that image's labelled box.
"""

import json
import sys
import time
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.support.orthanc import DICOMWEB
from tests.support.peers import require_executable

ORIGIN = DICOMWEB.rsplit("/", 1)[0]
_TIMEOUT_SECONDS = 60
# Loaded lazily, a Segmentation can arrive before its images, and OHIF then ties it to the first of their series.
_SOURCE = {"name": "orthanc", "qidoRoot": DICOMWEB, "wadoRoot": DICOMWEB, "enableStudyLazyLoad": False}
_SOURCE |= {"imageRendering": "wadors", "thumbnailRendering": "wadors", "omitQuotationForMultipartRequest": True}
_CONFIG = {
    "extensions": [],
    "modes": [],
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {"namespace": "@ohif/extension-default.dataSourcesModule.dicomweb", "sourceName": "orthanc"}
        | {"configuration": _SOURCE}
    ],
}
_HAS_IMAGE = "window.cornerstone?.getEnabledElements()[0]?.viewport.getImageData()"
_DISPLAYED_SERIES = "[...services.viewportGridService.getState().viewports.values()][0].displaySetInstanceUIDs[0]"
_GET_DISPLAYED_IMAGE = """boxes => {
    const {viewport} = cornerstone.getEnabledElements()[0], imageId = viewport.getCurrentImageId();
    const image = imageId.match(/instances\\/([\\d.]+)/)[1], box = boxes[image];
    viewport.render();  // OHIF does not redraw if it learns which marks to show after it has drawn the image
    const bounds = viewport.element.getBoundingClientRect();
    const corners = box && [box.slice(0, 2), box.slice(2)].map(
        point => viewport.worldToCanvas(cornerstone.utilities.imageToWorldCoords(imageId, point)));
    return {image, box: corners && corners.flatMap(([x, y]) => [x + bounds.x, y + bounds.y])};
}"""


def serve_viewer(route, dist):
    path = route.request.url.removeprefix(ORIGIN).split("?")[0].lstrip("/")
    if not route.request.url.startswith(ORIGIN):
        route.abort()
    elif route.request.url.startswith(DICOMWEB):
        route.continue_()
    elif path == "app-config.js":
        route.fulfill(body=f"window.config = {json.dumps(_CONFIG)}", content_type="text/javascript")
    else:
        route.fulfill(path=dist / path if (dist / path).is_file() else dist / "index.html")


def measure_coloured_fraction(screenshot, box):
    """How much of the box's width and height its coloured pixels span. A mammogram has none; outlines are dashed."""
    x0, y0, x1, y1 = np.round(box).astype(int)
    coloured = np.ptp(np.array(Image.open(BytesIO(screenshot)).convert("RGB"))[y0:y1, x0:x1], axis=-1) > 40
    return min(np.ptp(np.argwhere(coloured), axis=0) / coloured.shape) if coloured.any() else 0


def show_series(page, title, boxes, image_path):
    before = page.evaluate(_DISPLAYED_SERIES)
    page.get_by_text(title).dblclick()
    page.wait_for_function(f"({_DISPLAYED_SERIES}) != {json.dumps(before)} && {_HAS_IMAGE}")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        shown = page.evaluate(_GET_DISPLAYED_IMAGE, boxes)
        screenshot = page.screenshot(path=image_path)
        fraction = measure_coloured_fraction(screenshot, shown["box"]) if shown.get("box") else 0
        if fraction > 0.7 or time.monotonic() > deadline:
            return {"image": shown["image"], "is_marked": bool(fraction > 0.7)}
        page.wait_for_timeout(500)  # software rendering and a screenshot would take the CPU from the viewer


def main(dist, output_directory):
    request = json.load(sys.stdin)
    with sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=require_executable("chromium-headless-shell"), args=flags)
        context = browser.new_context(viewport={"width": 1400, "height": 900}, service_workers="block")
        context.add_init_script("localStorage.shownTours = JSON.stringify(['basicViewerTour'])")
        context.route("**/*", lambda route: serve_viewer(route, dist))
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.goto(f"{ORIGIN}/viewer?StudyInstanceUIDs={request['study']}")
        page.wait_for_function(_HAS_IMAGE)
        shown = [
            show_series(page, title, request["boxes"], output_directory / f"{i}.png")
            for i, title in enumerate(request["series"])
        ]
    json.dump(shown, sys.stdout)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
