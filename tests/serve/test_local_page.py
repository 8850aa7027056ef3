"""`ecdm serve` in a real browser, on a run whose names are markup, a formula and a path."""

import os
import re
import subprocess
import sys

import pytest
import toy
from browsing import answer, choose, download, drop, note, open_page, paint, serving, slide, upload, wait_for_picture
from PIL import Image
from playwright.sync_api import expect
from safetensors.numpy import load_file

from ecdm_jax import ECDM, InputError
from ecdm_jax.config import Model
from ecdm_jax.data.pictures.images import read_image

WARM, COLD, LIGHT = toy.HOSTILE.values()


@pytest.fixture(scope="module")
def model(hostile_run):
    return ECDM.load(hostile_run)


@pytest.fixture(scope="module")
def url(model):
    with serving(model, model._trained.vocabulary) as address:
        yield address


@pytest.fixture
def page(url, browser):
    with open_page(browser, url) as opened:
        wait_for_picture(opened, "generated")
        yield opened


@pytest.fixture
def folder(tmp_path):
    """A generator that draws the cold class as the warm one. Its file names repeat from class to class."""
    for name in ("script-alert-1-script", "1-plus1-up"):
        (tmp_path / "theirs" / name).mkdir(parents=True)
        for index in range(16):
            toy.picture("red", 1, (32, 32), 100 * len(name) + index).save(tmp_path / "theirs" / name / f"{index}.png")
    return tmp_path / "theirs"


def number(page, name):
    return page.get_by_label(f"number input for {name}")


def test_sliders_show_marginals_and_follow_the_mouse_and_the_keyboard(page, model):
    for name in ("coin", "red top"):
        number(page, name).focus()
        page.keyboard.press("Tab")
    page.get_by_role("button", name="Generate another").dblclick()
    expect(page.get_by_label("Seed")).to_have_value("1")
    expect(note(page, "generated-note")).to_have_value(f"{COLD}. You have set nothing.")

    page.get_by_label(f"range slider for {LIGHT}").press("End")
    expect(note(page, "generated-note")).to_have_value(f"{COLD}. You have set {LIGHT} = 1.")
    marginal = round(model.concepts(COLD, settings={LIGHT: 1}).concepts["coin"], 2)
    assert 0.5 < marginal < 1
    expect(number(page, "coin")).to_have_value(f"{marginal:g}")
    expect(page.get_by_label("Seed")).to_have_value("1")

    page.get_by_role("button", name="Release the sliders").click()
    expect(note(page, "generated-note")).to_have_value(re.compile("nothing"))
    slide(page, "blue top", 0)
    expect(note(page, "generated-note")).to_have_value(re.compile("set blue top = 0."))
    page.get_by_label("range slider for green top").press("Home")
    expect(note(page, "generated-note")).to_have_value(re.compile("set blue top = 0, green top = 0."))
    expect(number(page, "red top")).to_have_value("1")

    name, path = download(page, page.locator("#generated").get_by_label("Download").first)
    assert name == "1-plus1-up-seed1-blue-top-0-green-top-0.png"
    assert Image.open(path).size == (toy.SIZE, toy.SIZE)


def test_inspect_opens_any_picture_and_shows_nothing_stale(page, url, hostile_run, tmp_path):
    (tmp_path / "notes.txt").write_text("not an image")
    with pytest.raises(InputError):
        read_image(tmp_path / "notes.txt")  # which also teaches Pillow HEIC
    toy.picture("red", 1, (240, 240)).save(tmp_path / "tile.heic", quality=95)
    page.get_by_role("tab", name="Inspect").click()
    page.get_by_role("button", name="Correct it").click()
    expect(page.get_by_text("Drop in an image first.")).to_be_visible()
    upload(page, "source", tmp_path / "notes.txt")
    expect(note(page, "inspected-note")).to_have_value("Cannot read the image notes.txt: it is not an image.")

    upload(page, "source", tmp_path / "tile.heic")
    expect(note(page, "inspected-note")).to_have_value("Unlikely for the class: red top.")
    expect(page.locator("#readings")).to_contain_text("In this image, p(c | x)")
    expect(page.locator("#readings")).to_contain_text(LIGHT)
    wait_for_picture(page, "maps")
    page.get_by_role("button", name="Correct it").click()
    wait_for_picture(page, "corrected")
    name, path = download(page, page.locator("#corrected").get_by_label("Download").first)
    assert name == "tile-corrected-1-plus1-up.png"
    assert Image.open(path).size == (240, 240)

    choose(page, "Class", WARM)
    expect(note(page, "inspected-note")).to_have_value("Unlikely for the class: nothing.")
    expect(page.locator("#corrected img")).to_have_count(0)
    page.locator("#source button[aria-label=Clear]").first.click()
    expect(page.locator("#readings")).not_to_contain_text(LIGHT)
    expect(page.locator("#maps img, #preview img")).to_have_count(0)

    assert url.startswith("http://127.0.0.1:")
    for private in (hostile_run / "run.json", tmp_path / "tile.heic"):
        assert page.request.get(f"{url}gradio_api/file={private}").status == 403


def test_impute_shows_its_settings_and_paints_at_any_size(page, model, tmp_path, monkeypatch):
    masks, impute = [], model.impute
    monkeypatch.setattr(model, "impute", lambda *given, **more: masks.append(given[1]) or impute(*given, **more))
    page.get_by_label("range slider for blue top").press("End")
    page.get_by_role("tab", name="Impute").click()
    expect(page.get_by_label("Settings from Generate")).to_have_value("You have set blue top = 1.")
    toy.picture("red", 1).resize((1500, 1500)).save(tmp_path / "large.jpg")
    upload(page, "editor", tmp_path / "large.jpg")
    paint(page)
    page.get_by_role("button", name="Fill it in").dblclick()
    wait_for_picture(page, "imputed")
    name, path = download(page, page.locator("#imputed").get_by_label("Download").first)
    assert name == "large-filled-1-plus1-up-seed0.png"
    assert Image.open(path).size == (1500, 1500)
    assert len(masks) == 1
    _, top, _, bottom = masks[0].getbbox()
    assert bottom - top > 100
    (seen,) = model.interpret(Image.open(path))
    shown = ", ".join(name for name, value in seen.concepts.items() if value > 0.5)
    expect(note(page, "imputed-note")).to_have_value(re.compile(re.escape(seen.abstained or f"shows: {shown}.")))

    page.get_by_role("button", name="Clear the settings").click()
    expect(page.get_by_label("Settings from Generate")).to_have_value("You have set nothing.")
    expect(page.locator("#imputed img")).to_have_count(0)
    toy.picture("blue", 0).save(tmp_path / "small.png")
    upload(page, "editor", tmp_path / "small.png")
    page.wait_for_timeout(3000)
    page.get_by_role("button", name="Fill it in").click()
    expect(page.get_by_text("Paint over the part to fill in first.")).to_be_visible()


def test_the_audit_tab_audits_the_model_and_repairs_it(page, teaches_anything):
    page.get_by_role("tab", name="Audit").click()
    page.get_by_label("Images of each").fill("16")
    page.get_by_role("button", name="Audit the model").click()
    expect(page.frame_locator("#report iframe").locator(".answer")).to_contain_text("Failed")
    expect(page.frame_locator("#report iframe").locator(".map")).to_contain_text(LIGHT)
    page.get_by_label("Training steps").fill("2")
    page.get_by_role("button", name="Repair the model").click()
    expect(lora := page.get_by_role("button", name="Download the LoRA")).to_be_visible(timeout=600_000)
    name, path = download(page, lora)
    assert name == "repair.safetensors"
    assert any("lora_up" in key for key in load_file(path))
    answer(page, "Yes", 1)
    page.get_by_role("button", name="Update the report").click()
    expect(page.frame_locator("#report iframe").locator("body")).to_contain_text("your answers on the page")
    expect(page.frame_locator("#proof iframe").locator("body")).to_contain_text("The LoRA is the file repair.safet")
    assert download(page, page.get_by_role("button", name="Download the proof"))[0] == "repair.html"
    page.locator("#kept input").click()
    page.get_by_role("option", name="the proof of a repair").click()
    expect(note(page, "audit-note")).to_have_value(re.compile("kept in .*repair-"))
    page.wait_for_timeout(1000)
    answer(page, "No", 1)
    name, path = download(page, page.get_by_role("button", name="Download the proof"))
    assert name == "audit.html"
    assert "your answers on the page" in path.read_text()
    page.get_by_label("Images of each").fill("8")
    expect(page.locator("#report")).to_be_hidden()


def test_with_only_a_model_the_page_audits_prompts_and_repairs_them(
    browser, toy_backbone, siglip, dinov2, teaches_anything, tmp_path
):
    (tmp_path / "expected.csv").write_text("concept,rate\nred,1\nblue,1\nno red,1\n")
    options = {"inspected": Model(str(toy_backbone)), "encoders": [str(siglip), str(dinov2)]}
    with serving(None, None, **options) as url, open_page(browser, url) as page:
        upload(page, "expect", tmp_path / "expected.csv")
        expect(page.locator("#expect")).to_contain_text("expected")
        page.get_by_label("Concepts").fill("red\nblue\nno red")
        page.get_by_label("Prompts").fill("a photo of the <b>bird")
        page.get_by_label("Images of each").fill("16")
        page.get_by_role("button", name="Audit the model").click()
        expect(note(page, "audit-note")).to_have_value(re.compile("Undecided.*suspected.*kept in", re.DOTALL))
        page.get_by_label("Training steps").fill("100000")
        page.get_by_role("button", name="Repair the model").click()
        expect(note(page, "status")).to_have_value(re.compile("Repairing. .* of "))
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("It was cancelled.")).to_be_visible()
        page.get_by_label("Training steps").fill("2")
        page.get_by_role("button", name="Repair the model").click()
        expect(page.frame_locator("#proof iframe").locator("body")).to_contain_text("a photo of the <b>bird")
        assert download(page, page.get_by_role("button", name="Download the LoRA"))[0] == "repair.safetensors"


def test_with_no_run_the_page_audits_a_folder_and_leaves_no_temporary_files(browser, siglip, folder, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, toy.ROOT / "infer.py", "serve", "--encoder", siglip]
    environment = os.environ | {"TMPDIR": str(scratch), "JAX_NUM_CPU_DEVICES": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            with open_page(browser, re.search(r"http\S+", server.stdout.readline())[0]) as page:
                drop(page, "folder", folder)
                expect(page.locator("#folder tr")).to_have_count(32)
                page.get_by_label("Concepts").fill("${alert(1)} {{red}}")
                page.get_by_role("button", name="Audit the folder").click()
                report = page.frame_locator("#report iframe").locator("body")
                expect(report).to_contain_text("script-alert-1-script")  # the sub-folders are classes
                answer(page, "No", 16)
                page.get_by_role("button", name="Update the report").click()
                expect(report).to_contain_text("your answers on the page")
                assert download(page, page.get_by_role("button", name="Download the report"))[0] == "audit.html"
                assert list(scratch.glob("ecdm-serve-*/**/*.png"))
        finally:
            server.terminate()
            server.communicate()  # it may still print, so the pipe stays open until it ends
    assert server.returncode == 0
    assert list(scratch.glob("ecdm-serve-*")) == []
