import csv
import shutil

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from jaxdet.monitoring.site_config import Zone
from tests.review.conftest import serve_directory

CAMERA = "=<img src=x onerror=alert(1)>"
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        yield page
    assert not errors


def test_review_restart_and_export(page, run_monitor):
    directory = run_monitor(CAMERA)
    badges = page.locator(".cases .badge")
    with serve_directory(directory) as (origin, url):
        page.goto(url)
        expect(page.locator(".case")).to_contain_text(CAMERA)
        expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 128)
        expect(page.locator("video")).to_have_js_property("videoWidth", 128)
        assert "token" not in page.url
        page.keyboard.type("cc")
        expect(badges).to_have_text(["Confirmed", "Confirmed"])
        page.keyboard.press("u")
        expect(badges).to_have_text(["Confirmed"])
        page.keyboard.type("r<b>shadow</b>\nd")
        expect(badges).to_have_text(["Confirmed", "Dismissed: worn"])
    page.keyboard.press("c")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")

    with serve_directory(directory, port=int(origin.rpartition(":")[2])):
        page.reload()
        expect(badges).to_have_text(["Confirmed", "Dismissed: worn"])
        page.get_by_label("State").select_option("dismissed")
        expect(page.get_by_label("Reason")).to_have_value("<b>shadow</b>")
        page.get_by_label("Worker", exact=True).first.fill("nobody")
        page.keyboard.press("Enter")
        expect(page.locator(".empty")).to_have_text("No event matches these filters.")
        page.keyboard.press("3")
        page.get_by_label("By").select_option("camera")
        expect(page.locator("table")).to_contain_text(CAMERA)
        with page.expect_download() as download:
            page.get_by_text("Export CSV").click()
        (row,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert (row["camera"], row["violations"]) == (f"'{CAMERA}", "1")


def test_spot_checks_and_the_zone_editor_on_a_phone(page, run_monitor):
    page.set_viewport_size({"width": 375, "height": 700})
    with serve_directory(run_monitor()) as (_, url):
        page.goto(url)
        page.get_by_role("link", name="Spot checks").click()
        page.get_by_role("button", name="Missing", exact=True).click()
        expect(page.locator("table")).to_contain_text("100% (1 of 1)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_role("link", name="Cameras").click()
        page.get_by_text("Draw a zone").click()
        expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 128)
        side = page.locator(".editor .stage").bounding_box()["width"]
        for x in (0.25, 0.75):
            page.locator(".editor .stage").click(position={"x": x * side, "y": side / 4})
        for key in ("Shift+ArrowDown", "a"):
            page.keyboard.press(key)
        zone = Zone(**yaml.safe_load(page.locator("textarea").input_value())["zones"]["zone"])
    assert sum(zone.polygon, ()) == pytest.approx([0.25, 0.25, 0.75, 0.25, 0.75, 0.35], abs=0.01)
    assert zone.require == ("helmet",)
