"""What people do to the files around an audit: draw again, move, cut short, rename, and send them on."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from chat_server import colour_of, painted
from generators import graph, node, parameters, png

from ecdm_jax import Audit, InputError, Reader
from ecdm_jax.runtime.storage import cached


def reader():
    return Reader("a red head", function=lambda images: [{"a red head": colour_of(x) == "red"} for x in images])


def draw(folder, colour="red", classes=("finch", "jay"), count=10):
    for place, name in enumerate(classes):
        for index in range(count):
            png(painted(colour, 100 * place + index), folder / name / f"{100 * place + index:04d}.png")
    return folder


def write(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture
def audit(tmp_path):
    expect = write(tmp_path / "expect.csv", [["concept", "rate"], ["a red head", 0.1]])
    return reader().audit(draw(tmp_path / "birds"), expect=expect, trust_reader=True, out=tmp_path / "audit")


def images_in(page):
    return [part.split('"')[0] for part in page.read_text().split('<img src="')[1:]]


def answers(audit, tmp_path, *rows):
    checked = audit.decide(verify=write(tmp_path / "checks.csv", [["image", "a red head"], *rows]))
    return {check.name: check.answers["a red head"] for check in checked.criteria.verified.checks}


@pytest.mark.parametrize("cause", ["have changed", "have been moved"])
def test_a_report_keeps_the_images_that_were_read(command, audit, tmp_path, cause):
    shown = images_in(tmp_path / "audit/audit.html")
    if cause == "have changed":
        draw(tmp_path / "birds", "blue")
        with pytest.raises(InputError, match="has changed since the audit read it"):
            answers(audit, tmp_path, ["finch/0001.png", 0])
    else:
        shutil.move(tmp_path / "birds", tmp_path / "elsewhere")
    status, _, err = command("audit", "--from", "audit")
    assert status == 0
    assert cause in err
    assert cause in (tmp_path / "audit/audit.html").read_text()
    assert shown
    assert images_in(tmp_path / "audit/audit.html") == shown


@pytest.mark.parametrize(("yes", "no"), [("+", "-"), ("Present", "absent"), ("positive", "negative")])
def test_other_words_for_yes_and_no(audit, tmp_path, yes, no):
    found = answers(audit, tmp_path, ["finch/0001.png", yes], ["finch/0002.png", no])
    assert found == {"finch/0001.png": 1, "finch/0002.png": 0}


@pytest.mark.parametrize("cell", ["sure", "-"])
def test_a_cell_that_is_no_answer_is_named(audit, tmp_path, cell):
    with pytest.raises(InputError, match=f"row 2.*'{cell}' is neither yes nor no"):
        answers(audit, tmp_path, ["finch/0001.png", cell])


def test_a_question_mark_takes_an_answer_back(audit, tmp_path):
    first = audit.decide(verify=write(tmp_path / "first.csv", [["image", "a red head"], ["finch/0001.png", 0]]))
    assert answers(first, tmp_path, ["finch/0001.png", "?"], ["finch/0002.png", 1]) == {"finch/0002.png": 1}
    assert answers(first, tmp_path, ["finch/0001.png", "?"]) == {}


def test_an_earlier_audit_s_side_is_never_read_from_images_that_replaced_its_own(audit, tmp_path):
    draw(tmp_path / "birds", "blue")
    with pytest.raises(InputError, match="20 have changed since"):
        reader().audit(tmp_path / "birds", against_images=tmp_path / "audit", trust_reader=True)


def test_one_changed_image_loses_only_its_own_answer(audit, tmp_path):
    header, *rows = csv.reader((tmp_path / "audit/verify.csv").read_text("utf-8-sig").splitlines())
    table = write(tmp_path / "checks.csv", [header, *([name, 1, picture_id] for name, _, picture_id in rows)])
    png(painted("blue", 999), tmp_path / "birds/finch/0003.png")
    for checked in (audit.decide(verify=table), reader().audit(tmp_path / "birds", verify=table)):
        assert len(checked.criteria.verified.checks) == 19
        assert any("finch/0003.png" in note and "not used" in note for note in checked.notes)


@pytest.mark.parametrize("name", ["/old/jay/0004.png", "/old/wren/0004.png"])
def test_a_namesake_in_another_folder_is_another_image(audit, tmp_path, name):
    with pytest.raises(InputError, match="not an image of this audit"):
        answers(audit, tmp_path, ["/old/finch/0001.png", 0], [name, 0])


def test_loras_of_one_name_and_none_at_all_are_classes_of_their_own(tmp_path):
    for index, folder in enumerate(["500", "1000", None] * 2):
        nodes = graph("a bird", index)
        if folder:
            nodes["lora"] = node("LoraLoader", lora_name=f"{folder}\\weights.safetensors", model=["4", 0])
            nodes["3"]["inputs"]["model"] = ["lora", 0]
        png(painted("red", index), tmp_path / f"sweep/{index}.png", prompt=nodes)
    rates = reader().audit(tmp_path / "sweep", group_by="lora").rates
    assert {rate.class_name: rate.count for rate in rates} == {"500/weights": 2, "1000/weights": 2, "none": 2}


def test_candidates_in_a_home_folder_do_not_name_the_user(tmp_path, monkeypatch):
    folders = [draw(tmp_path / "home/quennell/samples"), draw(tmp_path / "mnt/samples", "blue")]
    expect = write(tmp_path / "expect.csv", [["concept", "rate"], ["a red head", 0.5]])
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    reader().compare(folders, expect=expect, out="ranking")
    reader().read(folders[0])[0].save("read")
    assert not [path for path in work.rglob("*") if path.is_file() and b"quennell" in path.read_bytes()]


@pytest.mark.parametrize(
    "name", [".\\finch\\0004.png", "birds/finch/0004.png", "0004.PNG", "4", "4.0", "C:\\birds\\Finch\\0004.png"]
)
def test_an_image_is_found_however_it_is_named(audit, tmp_path, name):
    (tmp_path / "tables").mkdir()
    assert answers(audit, tmp_path / "tables", [name, 1]) == {"finch/0004.png": 1}


@pytest.mark.parametrize(("name", "cause"), [("other/finch/0004.png", "nearest name"), ("77", "nearest name")])
def test_another_name_is_not_guessed_at(audit, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        answers(audit, tmp_path, [name, 1])


def test_the_audit_s_own_table_fits_any_name(tmp_path):
    folder = draw(tmp_path / "birds", classes=(" finch", "finch ", "-jay", os.fsdecode(b"caf\xe9")), count=3)
    audit = reader().audit(folder, out=tmp_path / "audit")
    header, *rows = csv.reader((tmp_path / "audit/verify.csv").read_text("utf-8-sig").splitlines())
    checked = audit.decide(verify=write(tmp_path / "checks.csv", [header, *([x, 1, y] for x, _, y in rows)]))
    assert len(checked.criteria.verified.checks) == 12


def test_a_name_that_is_not_utf_8_is_read(command, siglip, tmp_path):
    folder = draw(tmp_path / os.fsdecode(b"oiseaux \xe9t\xe9"), classes=["finch"], count=3)
    png(painted("red", 9), folder / "finch" / os.fsdecode(b"caf\xe9.png"))
    words = ("--concept", "red", "--encoder", siglip)
    for arguments in (("audit", "--images", folder, "--junit", "a.xml"), ("interpret", folder)):
        status, out, err = command(*arguments, *words, "--out", arguments[0])
        assert status == 0, err
        assert out.encode()
    assert len(Audit.load("audit").samples) == 4


@pytest.mark.parametrize("name", ["audit.md", "verify.csv"])
def test_the_user_s_own_files_in_out_are_refused(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} exists"):
        reader().audit(draw(tmp_path / "birds"), out=tmp_path / "out")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


@pytest.mark.parametrize("is_own", [True, False])
def test_nothing_in_an_audit_names_the_user(command, siglip, tmp_path, monkeypatch, is_own):
    folder = draw(tmp_path / "home/quennell/birds", count=4)
    if is_own:
        monkeypatch.setenv("HOME", str(folder.parent))
    audit = ("audit", "--images", folder, "--concept", "red", "--encoder", siglip)
    assert command(*audit, "--out", "out")[0] == 0
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"quennell" in path.read_bytes()]
    assert all(path.is_file() for path in Audit.load("out").readings.pictures)
    data = json.loads(Path("out/verify.html").read_text().split("const data = ")[1].split(";\n")[0])
    assert all((Path("out") / picture["src"]).is_file() for picture in data["pictures"])
    header, *rows = csv.reader(Path("out/label-next.csv").read_text("utf-8-sig").splitlines())
    write("out/label-next.csv", [header, *([x, place % 2, y] for place, (x, _, y) in enumerate(rows))])
    status, _, err = command(*audit, "--labels", "out/label-next.csv", "--out", "taught")
    assert status == 0, err


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cache_that_is_cut_short_is_computed_again(siglip, tmp_path, monkeypatch, kept):
    def results():
        rates = Reader("red", encoders=[siglip]).audit(draw(tmp_path / "birds", count=3)).rates
        return rates, cached("notes", "a", lambda path: path.write_text("whole")).read_text()

    monkeypatch.setenv("ECDM_CACHE", str(tmp_path / "cache"))
    before = results()
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        os.truncate(path, int(kept * path.stat().st_size))
    assert results() == before


@pytest.mark.parametrize("prompts", [["a finch"], ["a finch", "a jay"], [f"bird {n}" for n in range(20)]])
def test_in_date_folders_images_with_no_prompt_are_a_class_of_their_own(tmp_path, prompts):
    for index in range(22):
        record = {"parameters": parameters(prompts[index % len(prompts)], index)} if index < 20 else {}
        png(painted("red", index), tmp_path / f"birds/2026-03-0{1 + index % 2}/{index}.png", **record)
    counts = {rate.class_name: rate.count for rate in reader().audit(tmp_path / "birds").rates}
    assert counts == dict.fromkeys(prompts, 20 // len(prompts)) | {None: 2}


@pytest.mark.parametrize("inside", ["{name}/", ""])
def test_a_run_takes_date_folders(ecdm, never_abstains, tmp_path, inside):
    for index, name in enumerate(ecdm.class_names * 4):
        record = {} if inside else {"parameters": parameters(ecdm.prompt_of(name), index)}
        path = tmp_path / f"birds/2026-03-0{1 + index // 4}/{inside.format(name=name)}{index}.png"
        png(painted("red", index), path, **record)
    assert {rate.class_name for rate in ecdm.audit(images=tmp_path / "birds").rates} == set(ecdm.class_names)
