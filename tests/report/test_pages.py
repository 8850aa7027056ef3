"""The reports in a real browser, on a run whose names are markup, a formula and a path."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy
from browsing import open_page
from PIL import Image
from playwright.sync_api import expect

from ecdm_jax.readers.results import CANNOT_JUDGE

WARM, COLD, LIGHT = toy.HOSTILE.values()


@pytest.fixture
def pictures(tmp_path):
    """A generator that draws the cold class as the warm one."""
    for name in ("script-alert-1-script", "1-plus1-up"):
        (tmp_path / "theirs" / name).mkdir(parents=True)
        for index in range(24):
            toy.picture("red", 1, seed=100 * len(name) + index).save(tmp_path / "theirs" / name / f"{index}.png")
    return tmp_path / "theirs"


def test_an_audit_of_pictures_keeps_names_as_text(command, hostile_run, pictures, browser, tmp_path):
    arguments = ["audit", "--run", hostile_run, "--images", pictures, "--json"]
    status, out, err = command(*arguments, "--out", "audit", "--fail-on-findings")
    assert status == 1, err
    assert {(x["class"], x["concept"]) for x in json.loads(out)["findings"]} == {(COLD, x) for x in toy.CONCEPTS[:3]}
    assert f"'{COLD}" in [row[0] for row in csv.reader(Path("audit/audit.csv").read_text("utf-8-sig").splitlines())]
    assert len(list(Path("audit/images").glob("*-1-plus1-up-*.png"))) == 24

    with open_page(browser, Path(shutil.copy("audit/audit.html", tmp_path)).as_uri()) as page:
        expect(page.locator(".answer")).to_contain_text("Failed: 1 finding")
        expect(page.locator(".fault > p")).to_contain_text(f"{COLD}: red top")
        expect(page.locator(".fault figcaption")).to_have_text(["red top"] * 4)
        for name in (WARM, COLD, LIGHT):
            expect(page.locator(".map").get_by_text(name, exact=True)).to_be_visible()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [toy.SIZE] * 6

        page.set_viewport_size({"width": 280, "height": 600})
        scrolled = page.locator(".map").evaluate("map => (map.parentNode.scrollLeft = 999, map.parentNode.scrollLeft)")
        assert scrolled > 0
        assert page.evaluate("document.documentElement.scrollWidth") == 280
        assert page.locator(".map tbody th").first.bounding_box()["x"] >= 0
        light = page.screenshot()
        page.emulate_media(color_scheme="dark")
        assert brightness(page.screenshot()) < 100 < brightness(light)

    # The user looks at the cold class's images, and finds that the reader is wrong about all of them.
    with open_page(browser, (tmp_path / "audit/verify.html").as_uri()) as page:
        page.get_by_label("Class").select_option(label=COLD)
        expect(page.locator("#question")).to_have_text("Does this show coin?")  # which is undecided
        page.get_by_label("Concept").select_option(label="red top")
        expect(page.locator("#question")).to_have_text("Does this show red top?")
        page.wait_for_function("document.images[0].naturalWidth > 0")
        for key in "yb" + "n" * 12:
            page.keyboard.press(key)
        page.reload()
        expect(page.locator("#question")).to_have_text("Does this show red top?")
        expect(page.locator("#progress")).to_have_text("12 answered.")
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as("answers.csv")
    status, out, err = command("audit", "--from", "audit", "--verify", "answers.csv", "--json")
    (rate,) = (rate for rate in json.loads(out)["rates"] if rate["basis"] == "checks")
    assert (rate["class"], rate["concept"], rate["checks"], rate["estimate"]) == (COLD, "red top", 12, 0), err
    assert {x["concept"] for x in json.loads(out)["findings"]} == {"green top", "blue top"}  # those were not checked


def brightness(screenshot):
    return np.mean(Image.open(io.BytesIO(screenshot)).convert("L"))


def test_the_report_of_debug(command, hostile_run, browser, tmp_path):
    toy.picture("red", 1).save("<b>.png")
    assert command("debug", "<b>.png", "--class", COLD, "--heat-maps", "--run", hostile_run, "--out", "out")[0] == 0
    with open_page(browser, (tmp_path / "out/report/debug.html").as_uri()) as page:
        expect(page.get_by_role("heading", name=f"<b>.png ({COLD})")).to_be_visible()
        expect(page.locator("p.wrong")).to_contain_text("red top is present")
        expect(page.locator("figcaption", has_text=LIGHT)).to_be_visible()

    Path("broken.png").write_text("not an image")
    _, out, _ = command("debug", "<b>.png", "broken.png", "--run", hostile_run, "--out", "no-class")
    assert CANNOT_JUDGE in out
    assert "Nothing here is unlikely" not in out
    with open_page(browser, (tmp_path / "no-class/report/debug.html").as_uri()) as page:
        expect(page.locator(".answer")).to_have_text("0 of 2 image(s) were judged.")
        expect(page.get_by_text("broken.png: the file cannot be opened")).to_be_visible()
