"""The page keeps what a person has done: answers, audits and repairs."""

import re

import pytest
from browsing import answer, download, drop, note, open_page, serving, upload
from chat_server import painted
from generators import png
from playwright.sync_api import expect

from ecdm_jax import InputError
from ecdm_jax.runtime.progress import progress
from ecdm_jax.serve.kept import Kept
from ecdm_jax.serve.work import Cancelled, Work


def folder_of(path, first, count=10):
    for index in range(count):
        png(painted("red", first + index), path / f"{index}.png")
    return path


def audit(page, concepts):
    page.get_by_label("Concepts").fill(concepts)
    page.get_by_role("button", name="Audit the folder").click()
    expect(page.locator("#report")).to_be_visible()
    return page.frame_locator("#report iframe").locator("body")


def test_answers_outlast_a_reload_another_concept_and_the_server(browser, siglip, tmp_path):
    options = {"encoders": [str(siglip)], "kept": tmp_path / "kept"}
    view = "#checks iframe"
    with serving(None, None, **options) as url, open_page(browser, url) as page:
        drop(page, "folder", folder_of(tmp_path / "people", 0))
        expect(page.locator("#folder tr")).to_have_count(10)
        audit(page, "a woman|a man")
        answer(page, "Yes", 9)
        page.frame_locator(view).get_by_label("Concept").select_option(label="a man")
        answer(page, "Yes", 1)  # for an image that has a yes for its rival
        name, path = download(page, page.get_by_role("button", name="Download the report"))
        assert name == "audit.html"
        assert "9 checks" in path.read_text()

        page.reload()
        expect(page.frame_locator(view).locator("#progress")).to_have_text("1 answered.")
        expect(page.get_by_label("Concepts")).to_have_value("a woman|a man")
    with serving(None, None, **options) as url, open_page(browser, url) as page:
        expect(note(page, "audit-note")).to_have_value(re.compile("audit-1"))
        (tmp_path / "expected.csv").write_text("concept,rate\na woman,0\n")
        upload(page, "expect", tmp_path / "expected.csv")
        expect(page.locator("#report")).to_be_hidden()
        report = audit(page, "a woman|a man\nred")
        expect(note(page, "audit-note")).to_have_value(re.compile("Failed.*audit-2", re.DOTALL))
        expect(report).to_contain_text("9 checks")
        page.locator("#kept input").click()
        page.get_by_role("option", name="audit-1").click()
        expect(note(page, "audit-note")).to_have_value(re.compile("Measured.*audit-1", re.DOTALL))


def test_folders_add_up_and_files_can_be_removed_even_after_an_error(browser, siglip, tmp_path):
    with serving(None, None, encoders=[str(siglip)], kept=tmp_path / "kept") as url, open_page(browser, url) as page:
        page.get_by_role("button", name="Audit the folder").click()
        expect(page.get_by_text("Drop in a folder of images first.")).to_be_visible()
        drop(page, "folder", folder_of(tmp_path / "nurse", 0, 3))
        expect(page.locator("#folder tr")).to_have_count(3)
        page.get_by_role("button", name="Audit the folder").click()
        expect(page.get_by_text("Name at least one concept")).to_be_visible()
        drop(page, "folder", folder_of(tmp_path / "pilot", 10, 4))
        expect(page.locator("#folder tr")).to_have_count(7)
        page.locator("#folder tr").first.get_by_role("button").click()
        expect(page.locator("#folder tr")).to_have_count(6)
        expect(audit(page, "red")).to_contain_text("6 images")
    kept = [path.parent.name for path in (tmp_path / "kept/uploads").glob("*/*/*.png")]
    assert (kept.count("nurse"), kept.count("pilot")) == (2 + 3, 4)  # with those of the audit that was refused


def test_work_says_how_far_it_is_and_stops_when_cancelled():
    work = Work()
    with work.doing("Repairing"), progress("Training", 10) as advance:
        advance(3)
        assert work.status.startswith("Repairing. Training: 3 of 10")
        work.cancel()
        with pytest.raises(Cancelled), progress(None, 1) as inner:
            inner(1)
    assert not work.status


def test_an_upload_cannot_leave_its_folder(tmp_path):
    with pytest.raises(InputError, match="outside the folder"):
        Kept(tmp_path).keep({"../../elsewhere.png": png(painted("red", 0), tmp_path / "a.png")})
