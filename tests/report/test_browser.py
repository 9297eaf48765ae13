"""The audit's report in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import compogen
from tests.auditing.context.conftest import biased, imported, own_masks, palette, squares_table  # noqa: F401

CHROMIUM = shutil.which("chromium")


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_reader_filters_and_enlarges_at_a_desk_and_on_a_phone(palette, biased, own_masks, tmp_path):  # noqa: F811
    (found,) = compogen.audit(palette(0, 1), biased, tmp_path / "run", settings=own_masks)
    with sync_playwright() as driver:
        page, requests, errors = driver.chromium.launch(executable_path=CHROMIUM).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        for width in 1280, 360:
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(found.report.as_uri())
            expect(page.locator(".banner")).to_contain_text("Fail. It leans on")
            assert page.evaluate("document.documentElement.scrollWidth") <= width

            page.select_option("#shortcut", "background-1")
            expect(page.locator("section:visible")).to_have_count(1)
            page.select_option("#class", label="<b>red</b>")
            captions = page.locator(".examples figure:visible figcaption").all_inner_texts()
            assert captions and all(".png is <b>red</b>." in caption for caption in captions)

            picture = page.locator(".stages button:visible").first
            picture.click()
            assert page.locator("dialog img").bounding_box()["width"] > 2 * picture.bounding_box()["width"]
            page.keyboard.press("Escape")
            expect(page.locator("dialog")).to_be_hidden()
    assert not errors and all(url.startswith(("file:", "data:")) for url in requests)
