"""Drive the local page as a person would."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=120_000)  # an action may compile first


@contextlib.contextmanager
def serving(run, folder):
    command = [sys.executable, Path(__file__).parents[1] / "infer.py", "serve", "--run", run]
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


@contextlib.contextmanager
def open_page(browser, url):
    """Fails if a script opens a dialog, or if the page asks for anything from elsewhere."""
    page, intrusions = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("dialog", lambda dialog: (intrusions.append(dialog.message), dialog.dismiss()))
    elsewhere = re.compile(r"https?://(?!127\.0\.0\.1:)")
    page.route(elsewhere, lambda route: (intrusions.append(route.request.url), route.abort()))
    page.goto(url)
    yield page
    page.close()
    assert not intrusions


def wait_for_picture(page, name, other_than=None):
    picture = page.locator(f"#{name} img").first
    expect(picture).to_be_visible()
    expect(picture).not_to_have_attribute("src", other_than or "")
    return picture.get_attribute("src")


def slide(page, name, value):
    slider = page.get_by_label(f"range slider for {name}")
    box = slider.bounding_box()
    slider.click(position={"x": min(max(value * box["width"], 1), box["width"] - 1), "y": box["height"] / 2})


def upload(page, name, path):
    page.locator(f"#{name} input[type=file]").first.set_input_files(path)


def paint(page):
    """A stroke across the upper half."""
    page.locator("#editor").get_by_role("button", name="Brush").click()
    page.wait_for_timeout(1000)
    box = page.locator("#editor canvas").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + 0.4 * box["height"]
    page.mouse.move(x - 40, y)
    page.mouse.down()
    page.mouse.move(x + 40, y, steps=8)
    page.mouse.up()
    page.wait_for_timeout(500)
