"""Drive the local page as a person would."""

import contextlib
import os
import re
from pathlib import Path
from unittest import mock

from playwright.sync_api import expect

expect.set_options(timeout=120_000)  # an action may compile first


@contextlib.contextmanager
def serving(model, vocabulary, kept=None, **options):
    """In this process, which has compiled the model already."""
    from ecdm_jax.serve import page
    from ecdm_jax.serve.actions import Actions
    from ecdm_jax.serve.auditing import Auditing
    from ecdm_jax.serve.kept import Kept

    with mock.patch.dict(os.environ), page.own_folder() as files:
        kept = Kept(kept or files.root / "kept")
        blocks = page.build_page(Auditing(files, kept, model, **options), model and Actions(model, vocabulary, files))
        try:
            yield page.launch(blocks, kept, None)
        finally:
            blocks.close(verbose=False)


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
    """In place of any file that is there."""
    if (clear := page.locator(f"#{name} button[aria-label=Clear]").first).is_visible():
        clear.click()
    page.locator(f"#{name} input[type=file]").first.set_input_files(path)


def drop(page, name, path):
    """As from a file manager."""
    box, browser = page.locator(f"#{name}").bounding_box(), page.context.new_cdp_session(page)
    where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    for kind in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", {"type": kind, "data": data, **where})


def download(page, button):
    with page.expect_download() as started:
        button.click()
    return started.value.suggested_filename, Path(started.value.path())


def answer(page, button, count):
    """The first checks of a concept."""
    view = page.frame_locator("#checks iframe")
    for done in range(1, count + 1):
        with page.expect_response(re.compile("/answers")):
            view.get_by_role("button", name=button).click()
        expect(view.locator("#progress")).to_contain_text(f"{done} answered")


def note(page, name):
    return page.locator(f"#{name} textarea")


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).click()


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
