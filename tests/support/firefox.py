"""Firefox, through geckodriver. FIREFOX_PREFIX names a conda environment that holds both."""

import os
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver

from tests.support.peers import ROOT, find_free_port, require_path

PROGRAMS = Path(os.environ.get("FIREFOX_PREFIX", ROOT / "build" / "firefox")) / "bin"


@contextmanager
def launch_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(require_path(PROGRAMS / "FirefoxApp" / "firefox"))
    options.add_argument("-headless")
    service = webdriver.FirefoxService(str(require_path(PROGRAMS / "geckodriver")), port=find_free_port())
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(1600, 950)
        yield driver
