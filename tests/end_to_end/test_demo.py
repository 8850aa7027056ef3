"""The trained demo, through the manual's own commands and code. Needs the run that `make demo` leaves."""

import json
import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import toy
from PIL import Image

from ecdm_jax import ECDM
from ecdm_jax.config.reading import SIGLIP
from ecdm_jax.data.datasets import sketchbirds

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif("ECDM_DEMO_RUN" not in os.environ, reason="ECDM_DEMO_RUN does not name a demo run")


@pytest.fixture(scope="module")
def model():
    return ECDM.load(os.environ["ECDM_DEMO_RUN"])


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(os.environ["ECDM_DEMO_RUN"])
    for name in ("docs", "examples"):
        Path(name).symlink_to(ROOT / name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(command, page):
    """Gives every command of a page, and returns the JSON that they print, by command."""
    outputs = {}
    for line in "".join(blocks(page, "sh")).splitlines():
        status, out, err = command(*shlex.split(line)[1:], "--json")
        assert status == 0, err
        outputs.setdefault(line.split()[1], []).append(json.loads(out))
    return outputs


def findings(audit):
    return {(finding["class"], finding["concept"]) for finding in audit["findings"]}


def test_marginals_are_the_true_ones(model):
    for species in sketchbirds.SPECIES:
        vectors, mass = sketchbirds.true_distribution(species)
        assert np.abs(toy.values(model.concepts(species)) - mass @ vectors).mean() < 0.03


def test_birds_of_no_species_are_read_correctly(model):
    rng = np.random.default_rng(5)
    birds = [sketchbirds.any_bird(rng) for _ in range(16)]
    readings = np.array([toy.values(r) for r in model.interpret([sketchbirds.draw(bird, rng) for bird in birds])])
    assert ((readings > 0.5) == [sketchbirds.concept_vector(bird) for bird in birds]).mean() > 0.98


def test_the_commands_of_the_manual(command, checkout, model):
    outputs = follow(command, "commands.md")

    def stacked(job):
        return np.array([list(result["concepts"].values()) for result in outputs[job][0]["results"]])

    assert (stacked("interpret").round() == stacked("generate")).mean() > 0.95
    assert all("long bill" in result["wrong"] for result in outputs["debug"][0]["results"])
    assert all(result["succeeded"] for edits in outputs["intervene"] for result in edits["results"])
    filled = [Image.open(result["image"]) for result in outputs["impute"][0]["results"]]
    assert np.mean([reading.concepts["red crown"] > 0.5 for reading in model.interpret(filled)]) >= 0.75
    (audit,) = follow(command, "audits.md")["audit"]
    assert findings(audit) == {("Ember Finch", f"{colour} crown") for colour in ("yellow", "red")}
    assert command(*shlex.split(blocks("runs.md", "sh")[0])[1:])[0] == 0
    assert ECDM.load("outputs/demo-to-share").concepts("Royal Jay") == model.concepts("Royal Jay")


def test_the_tutorial(command, checkout):
    toy.from_hub(SIGLIP)
    outputs = follow(command, "tutorial.md")
    from_words, from_labels, of_the_model = outputs["audit"]
    for audit in (from_words, from_labels):
        assert [rate["estimate"] for rate in audit["rates"]] == pytest.approx([11 / 12, 0, 1 / 12, 11 / 12], abs=0.1)
    assert [record["accuracy"] for record in from_labels["reader"].values()] == [1, 1]
    assert findings(of_the_model) == {("Royal Jay", "red belly"), ("Royal Jay", "white belly")}
    (edit,) = outputs["intervene"][0]["results"]
    assert edit["changes"]["white belly"] == 1
    assert edit["succeeded"]


def test_the_tutorials_labels_serve_other_folders(command, checkout):
    toy.from_hub(SIGLIP)
    Path("release").mkdir()
    rng = np.random.default_rng(1)
    sketchbirds.draw(sketchbirds.sample_bird("Royal Jay", rng), rng).save("release/jay.png")
    status, _, err = command("audit", "--images", "release", "--labels", "examples/bird-labels.csv", "--out", "out")
    assert status == 0, err


def test_reading_without_a_run(command, checkout, capsys):
    toy.from_hub(SIGLIP)
    results = follow(command, "reading.md")["interpret"][0]["results"]
    assert [result["concepts"]["a red head"] > 0.5 for result in results[2:5]] == [False, True, False]
    exec(blocks("python.md", "python")[1], {})
    assert capsys.readouterr().out.startswith("None True\n")


def test_the_python_of_the_manual(checkout):
    names = {}
    exec(blocks("python.md", "python")[0], names)
    assert "red belly" in names["diagnosis"].wrong
    assert names["corrected"].succeeded


def test_the_recipes_for_the_paper(checkout, capsys):
    inversion, own_loss, _ = blocks("paper.md", "python")
    exec(inversion, {})
    assert "red belly" in (printed := capsys.readouterr().out)
    assert "white belly" not in printed
    exec(own_loss, names := {})
    assert "own_loss" in (names["run"].folder / "metrics.jsonl").read_text()


def test_the_notebook(checkout):
    names = {}
    for cell in json.loads((ROOT / "examples/from_data_to_audit.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert {finding.class_name for finding in names["audit"].findings} == {"Ember Finch", "Royal Jay"}
    assert names["corrected"].changes


def test_the_manual_of_ecbm(command, checkout):
    Path("outputs/jays").mkdir(parents=True)
    rng = np.random.default_rng(0)
    sketchbirds.draw(sketchbirds.sample_bird("Royal Jay", rng), rng).save("outputs/jays/jay.png")
    printed = [command(*shlex.split(line)[1:]) for line in blocks("ecbm.md", "sh")[0].splitlines()]
    assert [status for status, _, _ in printed] == [0] * len(printed)
    names = {}
    exec(blocks("ecbm.md", "python")[0], names)
    assert names["prediction"].class_name == "Royal Jay"


@pytest.mark.parametrize(("example", "printed"), [("variation", "in the other"), ("backgrounds", "usual: 100.0%")])
def test_the_examples(checkout, monkeypatch, capsys, example, printed):
    monkeypatch.setattr(sys, "argv", [example, "runs/demo", "figure.png"])
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"))
    assert printed in capsys.readouterr().out
    assert Path("figure.png").is_file()


@pytest.mark.skipif("ECDM_REPRODUCE" not in os.environ, reason="it takes 12 minutes, and ECDM_REPRODUCE is not set")
def test_reproduce_on_cub(command, shared, monkeypatch, capsys):
    data = ["--data.path", shared / "data/cub.tar.gz", "--backbone", shared / "backbones/photos"]
    status, _, err = command("reproduce", "--quick", *data, "--calibration.encoders")
    report = Path("outputs/reproduce/report.md").read_text()
    assert (status, "cannot be learned apart" in err, report.count("| ran |")) == (0, True, 9), report
    assert "| ECDM | the paper | 22.94 |" in report
    assert Path("outputs/reproduce/report.html").read_text().count("<img") >= 5
    assert Path("outputs/reproduce/repair/repair.safetensors").is_file()
    monkeypatch.setattr(sys, "argv", ["paper_figures", "outputs/reproduce/run", "figures"])
    runpy.run_path(str(ROOT / "examples/paper_figures.py"))
    assert "lack: blue belly color." in capsys.readouterr().out
    assert len(list(Path("figures").iterdir())) == 3


def test_real_faces(command, shared):
    toy.from_hub(SIGLIP)
    data = ["--data.path", shared / "data/celeba_hq.tar.gz", "--backbone", shared / "backbones/photos"]
    short = ["--steps", 20, "--calibration.timesteps", 1, "--calibration.test-images", 16]
    short += ["--calibration.probe-images", 32, "--calibration.calibration-images", 16]
    status, _, err = command("train", "--config", "celeba_hq", *data, *short)
    assert status == 0
    assert "cannot be learned apart" in err
    assert command("generate", "--class", "<type2>", "--count", 8, "--steps", 5, "--out", "made")[0] == 0
    status, out, _ = command("debug", "made", "--class", "<type2>", "--json")
    assert status == 0
    assert len(json.loads(out)["results"]) == 8


def test_the_demo_ends_with_its_faults_mended(command, checkout, model):
    """`make demo` has audited the miniature and repaired it."""
    fix = ROOT / "outputs/demo/fix"
    result = json.loads((fix / "repair.json").read_text())
    faulty = {"Ash Flycatcher", "Ember Finch", "River Kingfisher", "Royal Jay"}
    assert {x["class"] for x in result["mended"]} == faulty
    assert result["remaining"] == []
    assert result["regressed"] == []
    assert min(result["psnr"].values()) > 30
    assert (fix / result["lora"]).stat().st_size < 1e6
    red = []
    for strength in (0, 1):
        lora = "--lora", f"{fix / result['lora']}:{strength}"
        out = command("generate", "--class", "Royal Jay", *lora, "--count", 8, "--seed", 77, "--json")[1]
        red.append(sum(x["concepts"]["red belly"] > 0.5 for x in json.loads(out)["results"]))
    assert red[0] - red[1] >= 7
