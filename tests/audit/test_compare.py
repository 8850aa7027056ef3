import csv
import json
from pathlib import Path

import numpy as np
import pytest
from chat_server import colour_of, painted
from generators import png
from PIL import Image

from ecdm_jax import InputError, Reader
from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.audit.ranking import Goal, Look, Ranking, looks_up_to
from ecdm_jax.audit.readings import Entry, Group, Plan, Readings
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.interface import ReaderSummary, Reading, Record
from ecdm_jax.report.trends import axis_of


def write(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def readings(seen, prompts=1, asked=None):
    words, group = Vocabulary(("red",)), Group(None, asked=asked)
    entries = [Entry(str(n), str(n), 0, None, f"prompt {n % prompts}", n) for n in range(len(seen))]
    plan = Plan(source="", vocabulary=words, reader_key="", groups=[group], entries=entries, in_rounds=True)
    reading = Reading(seen[:, None].astype(float), [None] * len(seen))
    return Readings(plan, ReaderSummary(words, "words", "", [Record("words")]), reading, [None] * len(seen))


def beaten(rng, rates, expectation, looks):
    sides = [readings(rng.random(256) < rate) for rate in rates]
    return Ranking(sides, [Goal(Group(None), "red", expectation)]).beaten(looks)


@pytest.mark.parametrize(("rate", "low", "high"), [(0.5, 1, 1), (0.5, 0.5, 0.5), (0.05, 0.05, 1), (0.9, 0, 0.2)])
def test_equal_candidates_are_seldom_called_worse(rate, low, high):
    rng, expectation = np.random.default_rng(0), Expectation(low, high, "table")
    assert np.mean([bool(beaten(rng, [rate] * 6, expectation, looks_up_to(16, 256))) for _ in range(20)]) <= 0.1


def test_a_better_candidate_is_mostly_alone():
    rng, rates = np.random.default_rng(0), [0.6, 0.8, 0.6, 0.6, 0.6, 0.6]
    found = [beaten(rng, rates, Expectation(1, 1, "table"), looks_up_to(16, 256)) for _ in range(30)]
    assert np.mean([set(each) == {0, 2, 3, 4, 5} for each in found]) >= 0.9


def test_luck_with_some_prompts_crowns_nobody():
    rng, goal, wrong = np.random.default_rng(0), Goal(Group(None, asked="red"), "red", Expectation(1, 1, "prompt")), 0
    for _ in range(30):
        sides = [readings(np.tile(rng.random(30) < 0.5, 8), 30, "red") for _ in range(4)]
        wrong += bool(Ranking(sides, [goal]).beaten([Look(None, 1)]))
    assert wrong <= 3


def is_red(images):
    return [colour_of(image) == "red" for image in images]


class Checkpoint:
    """It is red in this share of its images."""

    def __init__(self, share, varies=True):
        self.share, self.varies, self.seeds = share, varies, set()

    def __call__(self, prompts, seeds):
        self.seeds.update(seeds)
        colours = ["red" if np.random.default_rng(seed).random() < self.share else "blue" for seed in seeds]
        return [painted(colour, seed * self.varies) for colour, seed in zip(colours, seeds, strict=True)]


@pytest.fixture
def options(tmp_path):
    expect = write(tmp_path / "expect.csv", [["concept", "low"], ["red", 0.9]])
    return {"prompts": "a ball", "expect": expect, "max_count": 96, "out": tmp_path / "out", "batch_size": 16}


def test_those_that_are_out_stop_drawing_and_a_new_one_draws_alone(options, tmp_path):
    reader = Reader("red", function=is_red)
    candidates = {"step-100": Checkpoint(0), "step-200": Checkpoint(0.95), "step-300": Checkpoint(0.95, varies=False)}
    result = reader.compare(candidates, trust_reader=True, **options)
    assert result.best == ["step-200", "step-300"]
    assert [each.count for each in result.candidates] == [32, 96, 96]
    assert [bool(each.lost) for each in result.candidates] == [False, False, True]
    assert result.ranking[-1].worse_than == "step-200"
    files = set(tmp_path.rglob("images/*.png"))
    result = reader.compare(candidates | {"<b>step-400": Checkpoint(0.5)}, trust_reader=True, **options)
    assert {path.parent.parent for path in set(tmp_path.rglob("images/*.png")) - files} == {result.candidates[3].folder}
    assert result.best == ["step-200", "step-300"]
    page = (tmp_path / "out/compare.html").read_text()
    assert "&lt;b&gt;step-400" in page
    assert str(tmp_path) not in page + (tmp_path / "out/compare.json").read_text()
    assert (tmp_path / "out/earlier/1/compare.json").exists()


def test_an_unmeasured_reader_crowns_nobody_and_checks_can_reverse_what_it_sees(options, tmp_path):
    reader, candidates = Reader("red", function=is_red), {"looks red": Checkpoint(1), "is red": Checkpoint(0.3)}
    result = reader.compare(candidates, **options)
    assert result.status == "undecided"
    assert [(each.best, each.suspected) for each in result.candidates] == [(True, False), (True, True)]
    header, *rows = csv.reader((tmp_path / "out/verify.csv").open(encoding="utf-8-sig"))
    answers = [[name, int(name.startswith("is-red")), key] for name, _, key in rows[:64]]
    checks = write(tmp_path / "checks.csv", [header, *answers])
    assert reader.compare(candidates, verify=checks, **options).best == ["is red"]
    assert reader.compare(candidates, **options).best == ["is red"]


def test_blank_images_do_not_win(options):
    def mostly_black(prompts, seeds):
        return [painted("red", seed) if seed % 4 == 0 else Image.new("RGB", (48, 48)) for seed in seeds]

    result = Reader("red", function=is_red).compare([mostly_black, Checkpoint(0.8)], trust_reader=True, **options)
    assert result.best == ["Checkpoint"]


def write_folder(folder, prompts, seed):
    for n in range(len(prompts)):
        png(painted("red", 1000 * seed + n), folder / f"{n}.png")
    write(folder / "prompts.csv", [["image", "prompt"], *([f"{n}.png", x] for n, x in enumerate(prompts))])
    write(
        folder / "scores.csv",
        [["image", "adherence"], *([f"{n}.png", int(x == "easy")] for n, x in enumerate(prompts))],
    )
    return "--images", folder.name, "--scores", folder / "scores.csv"


def test_folders_are_ranked_on_the_same_mix_of_prompts(command, tmp_path):
    first = write_folder(tmp_path / "a", ["easy"] * 40 + ["hard"] * 10, 1)
    second = write_folder(tmp_path / "b", ["easy"] * 10 + ["hard"] * 20 + ["other"] * 20, 2)
    result = json.loads(command("compare", *first, *second, "--adherence", "--trust-reader", "--json")[1])
    assert [(each["name"], each["score"], each["best"]) for each in result["ranking"]] == [
        ("a", 0.5, True),
        ("b", 0.5, True),
    ]
    assert "b: 20 image(s) are left out" in result["notes"][0]
    third = write_folder(tmp_path / "c", ["new"] * 4, 3)
    copy = write_folder(tmp_path / "d", ["easy"] * 40 + ["hard"] * 10, 1)
    for others, cause in {third: "shares no prompt", (): "takes 2 to", first: "are the same", copy: "the same"}.items():
        status, _, err = command("compare", *first, *others, "--adherence")
        assert status == 2
        assert cause in err


def test_with_nothing_to_rank_by_it_says_so(options):
    with pytest.raises(InputError, match="what to rank by"):
        Reader("red", function=is_red).compare([Checkpoint(0), Checkpoint(1)], **options | {"expect": None})


@pytest.mark.parametrize(
    ("names", "label", "places"),
    [
        (["sd15 + fix.safetensors:-0.5", "sd15 + fix.safetensors:1"], "strength", [-0.5, 1]),
        (["m + checkpoint-500/w.safetensors:1", "m + checkpoint-1000/w.safetensors:1"], "training step", [500, 1000]),
        (["one", "another"], None, [0, 1]),
    ],
)
def test_the_figure_finds_the_strength_or_the_step(names, label, places):
    assert axis_of(names)[:2] == (label, places)


def red_folder(folder, red, count, seed=0):
    for n in range(count):
        png(painted("red" if n < red else "blue", 1000 * seed + n), folder / f"{n:03d}.png")
    return folder


def test_a_small_reference_or_a_handful_of_labels_crowns_nobody(tmp_path, options):
    folders = [red_folder(tmp_path / name, red, 100, red) for name, red in (("a", 35), ("b", 65))]
    reference, out = red_folder(tmp_path / "reference", 12, 20), tmp_path / "out"
    result = Reader("red", function=is_red).compare(folders, expect=reference, trust_reader=True, out=out)
    assert len(result.best) == 2
    assert (out / "verify.csv").read_text().count("/reference/") == 20
    labels = write(reference / "labels.csv", [["image", "red"], ["000.png", 1], ["019.png", 0]])
    assert (
        Reader("red", function=is_red, labels=labels).compare(folders, expect=options["expect"]).status == "undecided"
    )


def test_a_candidate_that_is_mostly_unanswered_leaves_it_undecided(options):
    reader = Reader("red", function=lambda images: [1.0 if red else None for red in is_red(images)])
    result = reader.compare({"junk": Checkpoint(0.2), "sound": Checkpoint(1)}, trust_reader=True, **options)
    assert result.reason.startswith("junk: over a tenth")


def test_the_first_files_of_a_larger_folder_do_not_stand_for_it(tmp_path, options):
    small, large = red_folder(tmp_path / "small", 6, 20, 1), red_folder(tmp_path / "large", 20, 120, 2)
    rare = write(tmp_path / "rare.csv", [["concept", "high"], ["red", 0.05]])
    assert "large" in Reader("red", function=is_red).compare([small, large], expect=rare, trust_reader=True).best


def test_checks_outlive_a_new_image_and_a_dropped_candidate(tmp_path, options):
    folders = [red_folder(tmp_path / name, 10, 20, seed) for seed, name in enumerate("abc")]
    reader, how = Reader("red", function=is_red), {"expect": options["expect"], "out": tmp_path / "out"}
    reader.compare(folders, **how)
    header, *rows = csv.reader((tmp_path / "out/verify.csv").open(encoding="utf-8-sig"))
    checks = write(
        tmp_path / "checks.csv", [header, *([name, int(int(name[-7:-4]) < 10), key] for name, _, key in rows)]
    )
    reader.compare(folders, verify=checks, **how)
    red_folder(folders[0], 10, 21)
    for more in ({}, {"verify": checks}):
        assert [each.audit.rates[0].checks for each in reader.compare(folders[:2], **how, **more).candidates] == [
            20,
            20,
        ]
