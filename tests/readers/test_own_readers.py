"""A table of scores and a function, in place of our reader."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from chat_server import colour_of, painted
from generators import png
from PIL import Image

from ecdm_jax import Audit, InputError, Reader
from ecdm_jax.audit.statistics import Errors, Share, design_effect


def write(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def is_red(images):
    return [{"red": float(colour_of(image) == "red")} for image in images]


def write_folder(folder, red, count=40):
    for seed in range(count):
        png(painted("red" if seed < red else "blue", seed + red * count), folder / f"{seed}.png")
    return [[f"{seed}.png", 0.9 if seed < red else 0.1] for seed in range(count)]


@pytest.fixture
def rows(tmp_path):
    write(tmp_path / "expect.csv", [["concept", "rate"], ["red", 0.9]])
    return write_folder(tmp_path / "new", 10)


def test_scores_load_no_model_and_get_verdicts_from_checks(command, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("ecdm_jax.api.readers.pixel_encoders", None)
    write("scores.csv", [["image", "red", "seed", "tool"], *([*row, 7, "mine"] for row in rows)])
    audit = ("audit", "--images", "new", "--scores", "scores.csv", "--expect", "expect.csv", "--json", "--out", "out")
    result = json.loads(command(*audit)[1])
    assert result["status"] == "undecided"
    assert [(rate["concept"], rate["observed"]) for rate in result["rates"]] == [("red", 0.25)]
    assert "words" not in (tmp_path / "out/audit.md").read_text()
    names = [row[0] for row in csv.reader(Path("out/verify.csv").read_text().splitlines())][1:21]
    write("checks.csv", [["image", "red"], *([name, int(int(name[:-4]) < 10)] for name in names)])
    assert command(*audit, "--verify", "checks.csv", "--fail-on-findings")[0] == 1
    write("scores.csv", [["image", "red"], *rows[:-1], [rows[-1][0], 0.9]])
    assert "other readings" in command(*audit)[2]


@pytest.mark.parametrize("table", ["--scores", "--labels"])
@pytest.mark.parametrize(
    "job",
    [
        ("audit", "--images", "mistyped"),
        ("audit", "--images", "new", "--against-images", "mistyped"),
        ("compare", "--expect", "expect.csv", "--images", "mistyped", "new"),
    ],
)
def test_a_mistyped_folder_is_named_before_any_table(command, rows, job, table):
    write("table.csv", [["image", "red"], *([name, round(score)] for name, score in rows)])
    status, _, err = command(*job, table, "table.csv", "--out", "out")
    assert (status, "mistyped is not a folder" in err) == (2, True), err


def test_each_folder_of_a_comparison_has_its_own_scores(command, rows, tmp_path):
    write("new.csv", [["image", "red"], *rows])
    old = write_folder(tmp_path / "old", 38)
    write("old.csv", [["image", "red"], *old])
    write("both.csv", [["image", "red"], *([f"new/{x}", y] for x, y in rows), *([f"old/{x}", y] for x, y in old)])
    audit = ("audit", "--images", "new", "--trust-reader", "--json", "--against-images")
    command("audit", "--images", "old", "--scores", "old.csv", "--out", "earlier")
    ways = (("old", "--scores", "new.csv", "--scores", "old.csv"), ("old", "--scores", "both.csv"))
    for number, given in enumerate((*ways, ("earlier", "--scores", "new.csv"))):
        (rate,) = json.loads(command(*audit, *given, "--out", number)[1])["findings"]
        assert (rate["before"], rate["estimate"]) == (0.95, 0.25)
    assert "fits both" in command(*audit, "old", "--scores", "new.csv")[2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [(["0.png", 1.2], "'1.2' is not a score"), (["0.png", "high"], "row 2"), (["gone.png", 1], "no file 'gone.png'")],
)
def test_a_wrong_row_of_scores_is_named(command, rows, row, cause):
    write("scores.csv", [["image", "red"], row, *rows[1:]])
    status, _, err = command("audit", "--images", "new", "--scores", "scores.csv")
    assert status == 2
    assert cause in err


def test_a_blank_cell_or_a_missing_row_is_no_zero_and_many_block_a_pass(rows, tmp_path):
    table = write(tmp_path / "scores.csv", [["image", "red"], *([name, ""] for name, _ in rows[5:10]), *rows[10:]])
    never = write(tmp_path / "rare.csv", [["concept", "high"], ["red", 0.2]])
    audit = Reader(scores=table).audit(tmp_path / "new", expect=never, trust_reader=True)
    assert len(audit.skipped) == 10
    assert audit.status == "undecided"


def test_labels_measure_a_function_and_a_changed_one_is_noticed(rows, tmp_path):
    labels = write(tmp_path / "new/labels.csv", [["image", "red"], *([name, round(x)] for name, x in rows)])
    options = {"expect": tmp_path / "expect.csv", "out": tmp_path / "out"}
    audit = Reader("red", function=is_red, labels=labels).audit(tmp_path / "new", **options)
    assert audit.status == "failed"
    assert audit.reader["red"].accuracy == 1
    assert Audit.load(tmp_path / "out").rates == audit.rates
    with pytest.raises(InputError, match="other readings"):
        Reader("red", function=lambda images: np.ones(len(images)), labels=labels).audit(tmp_path / "new", **options)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [([[0.5]], "shape"), ([[0.5, 2]], "returned 2"), ([{"red": 1}], "without 'blue'"), (None, "no numbers")],
)
def test_what_a_function_must_return_is_said(returned, cause):
    with pytest.raises(InputError, match=cause):
        Reader(["red", "blue"], function=lambda _: returned).read(painted("red", 0))


def test_a_function_may_abstain_and_a_black_frame_is_never_read():
    results = Reader("red", function=lambda _: [None, 0.0]).read([painted("red", 0), Image.new("RGB", (48, 48))])
    assert [result.abstained for result in results] == ["unanswered", "blank"]


def test_whole_prompts_take_a_column_of_scores_and_checks(command, rows, tmp_path):
    write("new/prompts.csv", [["image", "prompt"], *([f"{n}.png", f"thing {n // 4}"] for n in range(40))])
    write("scores.csv", [["image", "adherence"], *rows])
    audit = ("audit", "--images", "new", "--scores", "scores.csv", "--adherence", "--json", "--out", "out")
    low, high = json.loads(command(*audit)[1])["adherence"]["all_interval"]
    assert high - low > 1.5 * np.ptp(Share(10, 40).interval())  # the images of a prompt agree
    table = list(csv.reader(Path("out/verify.csv").read_text("utf-8-sig").splitlines()))
    assert table[0] == ["image", "prompt", "the whole prompt", "picture id"]
    write("checks.csv", [table[0], *([name, prompt, 0, key] for name, prompt, _, key in table[1:33])])
    totals = json.loads(command(*audit, "--verify", "checks.csv")[1])["adherence"]
    assert (totals["all"], totals["checks"]) == (0, 32)


@pytest.mark.parametrize(("prompts", "each", "alike"), [(5, 40, 0.3), (10, 16, 1.0), (80, 4, 0.05), (40, 4, 100)])
def test_intervals_hold_the_rate_over_all_prompts(prompts, each, alike):
    rng, clusters, held = np.random.default_rng(0), np.arange(prompts).repeat(each), []
    for _ in range(150):
        truth = rng.random(prompts * each) < rng.beta(0.7 * alike, 0.3 * alike, prompts).repeat(each)
        seen, checked = truth ^ (rng.random(len(truth)) < 0.25), rng.permutation(len(truth))[:32]
        errors = Errors(*(np.sum((truth[checked] == x) & (seen[checked] == y)) for x in (1, 0) for y in (1, 0)))
        design = design_effect(seen, list(clusters)), design_effect(truth[checked], list(clusters[checked]))
        shares = Share(seen.sum(), len(seen), errors, True, design), Share(truth.sum(), len(truth))
        exact = Share(shares[1].seen, shares[1].count, design=(design_effect(truth, list(clusters)), 1))
        held.append([low <= 0.7 <= high for low, high in (shares[0].interval(), exact.interval())])
    assert np.mean(held, axis=0).min() >= 0.92
