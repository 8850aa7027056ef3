"""`Reader`, and `interpret` and `audit` with no run. Only the tests that need meaning use the real SigLIP 2."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toy
from PIL import Image, ImageDraw

from ecdm_jax import InputError, Reader
from ecdm_jax.config.reading import SIGLIP

TOPS = ("red", "green", "blue")


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Two classes of 30 tiles, and one black frame. A third of each class has a red top."""
    folder = tmp_path_factory.mktemp("tiles")
    for light, name in enumerate(("dark", "light")):
        (folder / name).mkdir()
        for index in range(30):
            toy.picture(TOPS[index % 3], light, seed=index).save(folder / name / f"{index}.png")
    Image.new("RGB", (12, 12)).save(folder / "dark/black.png")
    return folder


@pytest.fixture
def words(command, siglip, dinov2):
    return lambda *arguments: command(*arguments, "--encoder", siglip, "--encoder", dinov2)


def write_labels(path, count=12, more=""):
    rows = (f"{name}/{index}.png,{int(index % 3 == 0)}\n" for name in ("dark", "light") for index in range(count))
    Path(path).write_text("".join(["image,red top\n", *rows, more]))
    return path


def test_words_alone(siglip, tiles):
    results = Reader(["a hat", "no hat", "hat", "cat|dog|eel"], encoders=siglip).read(tiles)
    read = np.array([toy.values(result) for result in results])
    np.testing.assert_allclose(read[:, 1], 1 - read[:, 2], atol=1e-6)
    assert read[:, 3:].sum(1).max() <= 1 + 1e-6
    assert not any(result.calibrated for result in results)
    assert {result.image.name: result.abstained for result in results if result.abstained} == {"black.png": "blank"}
    (alone,) = Reader("A HAT", encoders=siglip).read(results[7].image)
    assert alone.concepts == {"A HAT": pytest.approx(read[7, 0], abs=1e-5)}


def test_an_audit_counts_a_blank_apart_and_is_no_pass(words, tiles):
    status, out, err = words("audit", "--images", tiles, "--concept", "cat|dog", "--out", "audit", "--json")
    audit = json.loads(out)
    assert status == 0
    assert audit["status"] == "measured"
    assert "not calibrated" in err
    assert [(rate["class"], rate["count"]) for rate in audit["rates"]] == [("dark", 30)] * 2 + [("light", 30)] * 2
    assert [(Path(x["image"]).name, x["reason"]) for x in audit["skipped"]] == [("black.png", "blank")]
    assert all(word in Path("audit/audit.html").read_text() for word in ("highest", "lowest", "not calibrated"))
    before = toy.snapshot(Path("audit"))
    assert words("audit", "--images", tiles, "--concept", "eel", "--out", "audit")[0] == 2
    assert toy.snapshot(Path("audit")) == before
    assert words("audit", "--images", tiles, "--concept", "eel", "--out", "gate", "--fail-on-findings")[0] == 3


def test_labels_teach_a_concept_and_blanks_change_nothing(siglip, dinov2, tiles, tmp_path):
    reader = Reader(labels=write_labels(tmp_path / "labels.csv"), encoders=[siglip, dinov2])
    results = [result for result in reader.read(tiles) if not result.abstained]
    assert [x.concepts["red top"] > 0.5 for x in results] == [int(x.image.stem) % 3 == 0 for x in results]
    assert len(results) == 60
    assert results[0].calibrated
    assert results[0].accuracy == {"red top": 1}
    assert results[0].accuracy_intervals["red top"] == pytest.approx((0.025 ** (1 / 24), 1))
    assert [rate.estimate for rate in reader.audit(tiles).rates] == pytest.approx([1 / 3] * 2)

    blanks = write_labels(tmp_path / "blanks.csv", more="dark/21.png,\nlight/24.png,?\nlight/gone.png,\n")
    again = Reader(labels=blanks, encoders=[siglip, dinov2]).read(tiles)
    assert [x.concepts for x in again if not x.abstained] == [x.concepts for x in results]


def test_the_table_to_fill_in_comes_back_as_labels(words, tiles):
    first = ("--labels", write_labels("first.csv", count=3))
    status, _, err = words("interpret", tiles, *first, "--out", "read")
    assert status == 0
    assert "Not calibrated yet" in err
    table = Path("read/report/label-next.csv")
    header, *rows = csv.reader(table.read_text("utf-8-sig").splitlines())
    assert sorted(reason for *_, reason in rows) == ["random"] * 8 + ["uncertain"] * 8
    assert all(int(Path(image).stem) >= 3 for image, *_ in rows)
    assert "no label yet" in words("interpret", tiles, "--labels", table)[2]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([header, *([x, int(int(Path(x).stem) % 3 == 0), why] for x, _, why in rows)])
    status, out, _ = words("interpret", tiles, *first, "--labels", table)
    assert status == 0
    assert "held-out" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--concept", ""], "is empty"),
        (["--concept", "a hat", "--concept", "A hat"], "repeated"),
        (["--concept", "a very " * 20 + "long hat"], "reads at most 80"),
        (["--concept", "a hat", "--run", "runs/demo"], "two ways to name the concepts"),
        (["--concept", "a hat", "--heat-maps"], "--heat-maps needs a run"),
        (["--concept-file", "nowhere.txt"], "nowhere.txt"),
        (["--subject", "tile"], "--subject goes with"),
        (["--labels", "ones.csv"], "one value only"),
        (["--labels", "gone.csv"], "there is no file 'dark/99.png'"),
        (["--labels", "ones.csv", "--concept", "a hat"], "no label for 'a hat'"),
    ],
)
def test_bad_input_names_its_cause(words, tiles, arguments, cause):
    write_labels("ones.csv", count=1)
    write_labels("gone.csv", more="dark/99.png,1\n")
    status, out, err = words("interpret", tiles, *arguments)
    assert (status, out, cause in " ".join(err.split())) == (2, "", True), err


def test_with_no_network_the_model_its_size_and_a_way_out_are_named(tiles, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    arguments = [sys.executable, toy.ROOT / "infer.py", "interpret", tiles, "--concept", "a hat"]
    done = subprocess.run(arguments, env=offline, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert all(part in " ".join(done.stderr.split()) for part in (SIGLIP, "1.5 GB", "DIR as --encoder"))


def test_names_stay_text_in_the_page_and_the_tables(words, tiles):
    shutil.copytree(tiles / "light", "pictures/=1+1")
    assert words("audit", "--images", "pictures", "--concept", "=<img src=x>", "--out", "audit")[0] == 0
    assert "<img src=x>" not in Path("audit/audit.html").read_text()
    tables = [path.read_text("utf-8-sig") for path in Path("audit").glob("*.csv")]
    assert len(tables) == 3
    assert not any(cell.startswith("=") for text in tables for row in csv.reader(text.splitlines()) for cell in row)


def test_a_reader_needs_a_concept():
    with pytest.raises(InputError, match="at least one concept"):
        Reader().read([])


def shape(kind, colour):
    picture = Image.new("RGB", (160, 120), "white")
    getattr(ImageDraw.Draw(picture), kind)((40, 20, 120, 100), colour)
    return picture


def test_siglip_2_reads_words_in_any_language_and_may_find_none():
    pictures = [shape("ellipse", "red"), shape("rectangle", "blue")]
    concepts = ["a red circle|a blue square", "ein roter Kreis|ein blaues Quadrat", "a horse|a violin", "no circle"]
    read = [
        toy.values(result).round().tolist() for result in Reader(concepts, encoders=toy.from_hub(SIGLIP)).read(pictures)
    ]
    assert read == [[1, 0, 1, 0, 0, 0, 0], [0, 1, 0, 1, 0, 0, 1]]


def test_siglip_2_abstains_on_another_subject():
    bird = Image.open(toy.ROOT / "examples/birds/ember-finch/00.jpg")
    results = Reader("a red crown", subject="bird", encoders=toy.from_hub(SIGLIP)).read(
        [bird, shape("rectangle", "blue")]
    )
    assert [result.abstained for result in results] == [None, "off-subject"]


def test_siglip_2_reads_a_colour_against_its_rivals():
    concepts = ["a red circle", "a blue circle", "a green circle|a purple circle"]
    (result,) = Reader(concepts, encoders=toy.from_hub(SIGLIP)).read(shape("ellipse", "red"))
    assert toy.values(result).round().tolist() == [1, 0, 0, 0]


def test_a_relation_is_refused_unless_labels_back_it(words, tiles):
    arguments = "audit", "--images", tiles, "--concept", "red above grey", "--out", "audit"
    status, _, err = words(*arguments)
    assert status == 2
    assert "has a relation" in err
    assert "--reader-url" in err
    labels = write_labels(Path("labels.csv"))
    labels.write_text(labels.read_text().replace("red top", "red above grey"))
    assert words(*arguments, "--labels", labels)[0] == 0


def test_the_small_reader_scores_whole_prompts_and_nothing_rests_on_that(words, tiles):
    for name in ("dark", "light"):
        shutil.copytree(tiles / name, name)
        rows = (f"{index}.png,a {TOPS[index % 2]} top{' and more' * 99 * (index == 0)}\n" for index in range(30))
        Path(name, "prompts.csv").write_text("".join(["image,prompt\n", *rows]))
    options = "--adherence", "--trust-reader", "--json"
    audit = json.loads(words("audit", "--images", "light", *options, "--out", "audit")[1])
    assert audit["status"] == "undecided"
    assert audit["adherence"]["all"] is None
    assert not audit["suspected"]
    assert all(0 <= image["adherence"] <= 1 for image in json.loads(Path("audit/audit.json").read_text())["images"])
    ranked = json.loads(words("compare", "--images", "dark", "light", *options)[1])
    assert ranked["status"] == "undecided"
    assert all(each["best"] for each in ranked["ranking"])
