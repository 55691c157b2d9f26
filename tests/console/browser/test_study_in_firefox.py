"""The study page in Firefox."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By

from cadnode.settings import Settings
from tests.feedback.archive import make_mark, make_screening_views
from tests.support.console import PASSWORD, serve_console
from tests.support.firefox import launch_firefox
from tests.support.peers import wait_until


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def wait_for_count(self, selector, count):
        wait_until(lambda: len(self.driver.find_elements(By.CSS_SELECTOR, selector)) == count)

    def wait_for_images(self):
        self.wait_for_count(".pixels", 4)
        self.wait_for_count(".note:not(:empty)", 0)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def get_width(self, selector):
        return self.driver.execute_script("return document.querySelector(arguments[0]).getBBox().width", selector)

    def is_centred(self, selector):
        box = self.driver.execute_script("return document.querySelector(arguments[0]).getBBox()", selector)
        return abs(box["x"] + box["width"] / 2 - self.find(".active svg").rect["width"] / 2) < 2

    def get_intensities(self):
        return np.asarray(Image.open(BytesIO(self.find("#hanging").screenshot_as_png)).convert("L"))


def test_a_study_is_read_judged_and_drawn_on(archive, tmp_path):
    views = make_screening_views()
    archive.report(views)
    with serve_console(Settings(data_dir=tmp_path, console={"port": 0})) as url, launch_firefox() as driver:
        page = Page(driver)
        driver.get(f"{url}/studies/1")
        page.find("[name=name]").send_keys("rita")
        page.find("[name=password]").send_keys(PASSWORD, Keys.ENTER)
        page.wait_for_images()
        intensities = page.get_intensities()
        quarter = intensities.shape[1] // 4
        middle_row = intensities[len(intensities) // 2]
        assert min(middle_row[[quarter - 20, quarter + 20]]) > 40 > max(middle_row[[3, 2 * quarter - 4]])
        ActionChains(driver).key_down(Keys.SHIFT).send_keys(4 * Keys.UP).key_up(Keys.SHIFT).perform()
        assert page.get_intensities().mean() > 1.1 * intensities.mean()

        page.press("0m")
        whole = page.get_width(".mark polygon")
        page.press("na")
        page.wait_for_count(".mark.label", 2)
        zoomed = page.get_width(".mark polygon")
        assert zoomed > 2 * whole
        driver.set_window_size(1300, 800)
        wait_until(lambda: page.find("#hanging").rect["width"] < 1000 and page.is_centred(".mark polygon"))
        page.wait_for_images()
        assert page.get_width(".mark polygon") == pytest.approx(zoomed, abs=0.1)
        driver.save_screenshot(tmp_path / "firefox.png")

        right_cc = page.find("[aria-label='R CC'] svg")
        ActionChains(driver).scroll_from_origin(ScrollOrigin.from_element(right_cc), 0, -120).perform()
        page.wait_for_count("[aria-label='R CC'].active", 1)
        page.press("td", Keys.ENTER)
        page.wait_for_count(".mark.drawn", 1)
        page.press("d")
        dragging = ActionChains(driver).move_to_element_with_offset(right_cc, 40, 90).click_and_hold()
        dragging.move_by_offset(30, 30).release().perform()
        page.wait_for_count(".mark.drawn", 2)
        remove = page.find("[aria-label='Remove in R CC']")
        driver.execute_script("arguments[0].scrollIntoView({block: 'nearest'})", remove)
        ActionChains(driver).double_click(remove).perform()
        page.wait_for_count(".mark.drawn", 1)
        page.press("u")
        page.wait_for_count(".mark.drawn", 2)
        page.press("c")
        page.wait_for_count("#export :checked", 1)
        [confirmed] = [exported_image for exported_image in archive.export() if exported_image.findings_complete]
        assert (confirmed.laterality, confirmed.view) == ("R", "CC")
        assert [label.kind for label in confirmed.labels] == ["distortion", "distortion"]

        views["R CC"].findings = [make_mark((150, 70), 5)]
        archive.report(views)
        page.wait_for_count("#export :checked", 0)
        assert "revision 2" in page.find("#notification").text
