"""verify.html in a real browser: no answer is lost, changed or made up."""

import csv
import json
import shutil

import pytest
from browsing import download
from chat_server import colour_of, painted
from generators import png
from playwright.sync_api import expect

from ecdm_jax import Audit, Reader

LONG = "a photograph of " + "a very long name " * 12


@pytest.fixture
def audit(tmp_path):
    for index in range(48):
        png(painted("red", index), tmp_path / "people" / ("nurse", "pilot")[index % 2] / f"{index}.png")
    reader = Reader("a woman|a man", function=lambda images: [{"a woman": 0.6, "a man": 0.3} for _ in images])
    return reader.audit(tmp_path / "people", out=tmp_path / "audit")


@pytest.fixture
def new_tab(browser, audit, tmp_path):
    def opened():
        (page := context.new_page()).goto((tmp_path / "audit/verify.html").as_uri())
        return page

    with browser.new_context() as context:
        yield opened


def press(page, keys):
    for key in keys:
        page.keyboard.press("Space" if key == " " else key)


def saved(page):
    """The rows that have an answer."""
    path = download(page, page.get_by_role("button", name="Save"))[1]
    return [row[1:3] for row in list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:] if any(row[1:3])]


def test_two_tabs_keep_each_other_s_answers(new_tab):
    first, second = new_tab(), new_tab()
    second.get_by_label("Concept").select_option(label="a man")
    press(first, "y" * 20)
    press(second, "n")
    assert saved(second) == [["1", "0"]] + [["1", ""]] * 19
    second.reload()
    expect(second.locator("#question")).to_have_text("Does this show a man?")
    assert saved(new_tab()) == saved(first)


def test_a_list_and_a_button_keep_their_own_keys(new_tab):
    page = new_tab()
    page.get_by_label("Class").focus()
    press(page, "nn")
    expect(page.get_by_label("Class")).to_have_value("0")
    page.get_by_role("button", name="Save").focus()
    with page.expect_download():
        press(page, " ")
    assert saved(page) == []
    page.get_by_role("button", name="Yes").click()
    press(page, " ")
    assert saved(page) == [["1", ""], ["?", ""]]


def test_a_yes_that_is_taken_back_leaves_its_rival_as_it_was(new_tab):
    page = new_tab()
    press(page, "y")
    page.get_by_label("Concept").select_option(label="a man")
    press(page, "y")
    assert saved(page) == [["0", "1"]]
    press(page, "bn")
    assert saved(page) == [["1", "0"]]


def test_an_image_that_cannot_be_shown_takes_no_answer(new_tab, tmp_path):
    shutil.move(tmp_path / "people", tmp_path / "elsewhere")
    page = new_tab()
    expect(page.get_by_role("alert")).to_contain_text("cannot be shown")
    press(page, "yn y")
    assert saved(page) == []


def test_answers_that_an_earlier_release_left_in_the_browser_are_kept(new_tab, audit):
    page, plan = new_tab(), audit.readings.plan
    earlier = json.dumps({plan.entries[0].name: {"1": 1}})
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [f"ecdm-verify-{plan.id}", earlier])
    page.reload()
    assert saved(page) == [["", "1"]]


def test_a_report_warns_only_of_the_concepts_that_are_unchecked(siglip, audit, tmp_path):
    words = Reader(["red", "blue"], encoders=[siglip]).audit(tmp_path / "people")
    (tmp_path / "checks.csv").write_text("image,red\n" + "".join(f"{x.name},1\n" for x in words.readings.plan.entries))
    words.decide(verify=tmp_path / "checks.csv").save(tmp_path / "words")
    report = (tmp_path / "words/audit.html").read_text()
    assert "Read from words alone (blue)" in report
    assert "The reader is what decides" in report
    assert Audit.load(tmp_path / "words").criteria.verified.checks


def test_a_large_map_and_a_long_name_can_be_read_on_a_phone(browser, tmp_path):
    concepts = [f"trait {chr(97 + k // 26)}{chr(97 + k % 26)}" for k in range(40)]
    for index in range(30):
        png(painted("red", index), tmp_path / "many" / (f"class {index}" if index else LONG.strip()) / "a.png")
    reader = Reader(concepts, function=lambda images: [dict.fromkeys(concepts, 0.9) for _ in images])
    reader.audit(tmp_path / "many", out=tmp_path / "audit")
    with browser.new_context(viewport={"width": 360, "height": 640}) as context:
        (page := context.new_page()).goto((tmp_path / "audit/audit.html").as_uri())
        last = page.locator(".map tbody tr").last.locator("td").last
        last.scroll_into_view_if_needed()
        page.locator(".tall").scroll_into_view_if_needed()
        expect(last).to_contain_text(" to 100")
        expect(last).to_be_in_viewport()
        expect(page.locator(".map thead th").last).to_be_in_viewport()
        assert max(page.locator(".wide tr > :first-child").evaluate_all("x => x.map(y => y.offsetWidth)")) < 180


def give(page, folder):
    table = download(page, page.get_by_role("button", name="Save"))[1]
    (audit := Audit.load(folder).decide(verify=table)).save(folder)
    page.evaluate("document.activeElement.blur()")
    return audit


def test_a_correction_outlasts_the_table_that_it_corrects(new_tab, tmp_path):
    press(page := new_tab(), "ny")
    give(page, tmp_path / "audit")
    press(page, "bn")
    page.reload()
    assert saved(page) == [["0", ""], ["0", ""]]


def test_an_overruled_yes_counts_again_after_the_table_was_given(new_tab, tmp_path):
    press(page := new_tab(), "yn")
    page.get_by_label("Concept").select_option(label="a man")
    press(page, "y")
    give(page, tmp_path / "audit")
    page.reload()
    press(page, "b")
    page.locator("#no").click()
    assert saved(page)[0] == ["1", "0"]


@pytest.mark.parametrize(("rate", "keys"), [(1, "y" * 20), (0, "y" * 8 + "n" * 12)])
def test_answers_that_began_with_the_flagged_images_are_never_refused(browser, tmp_path, rate, keys):
    for index in range(200):
        png(painted("blue" if (index % 25 == 0) == rate else "red", index), tmp_path / f"birds/{index}.png")
    (table := tmp_path / "expect.csv").write_text(f"concept,low,high\nred,{rate},{rate}\n")
    reader = Reader("red", function=lambda images: [colour_of(x) == "red" for x in images])
    reader.audit(tmp_path / "birds", expect=table, out=tmp_path / "audit")
    with browser.new_context() as context:
        (page := context.new_page()).goto((tmp_path / "audit/verify.html").as_uri())
        press(page, keys)
        audit = give(page, tmp_path / "audit")
    assert len(audit.criteria.verified.checks) == 20
    table.write_text("concept,rate\nred,0.5\n")
    assert 12 <= audit.decide(expect=table).rates[0].checks < 16
