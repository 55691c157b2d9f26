"""How soon the console's study page shows four full-size images, in Chromium."""

import re
import statistics

from playwright.sync_api import sync_playwright

from tests.benchmarks.common import make_full_size_study, save_studies, scale_count
from tests.benchmarks.node.instruments import make_default_node, run_storescu
from tests.support.console import PASSWORD
from tests.support.peers import require_executable

HAS_ALL_IMAGES = (
    "() => performance.getEntriesByType('resource').filter(one => one.name.includes('/api/images/')).length >= 4"
)
NEXT_FRAME_MS = "new Promise(done => requestAnimationFrame(() => done(performance.now())))"


def log_in(page, node):
    page.goto(re.search(r"link: (\S+)", node.log.read_text())[1])
    for name, text in {"name": "benchmark", "password": PASSWORD, "again": PASSWORD}.items():
        page.fill(f"[name={name}]", text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def time_page_load(page, url):
    page.goto(url)
    page.wait_for_function(HAS_ALL_IMAGES)
    return page.evaluate(NEXT_FRAME_MS) / 1000


def run(directory):
    chromium = require_executable("chromium")
    studies = scale_count(5)
    with make_default_node(directory, {}) as node, sync_playwright() as playwright:
        run_storescu(node.port, save_studies(directory / "new", make_full_size_study(), studies))
        node.wait_until_idle()
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        log_in(page, node)
        times = [time_page_load(page, f"{node.console}/studies/{number}") for number in range(1, studies + 1)]
    print(f"The study page shows four images after {statistics.median(times):.2f} s")
