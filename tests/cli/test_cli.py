"""The command line's contract: JSON, files, and mistakes."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import toy
from PIL import Image

from ecdm_jax.diffusion.sampler import Sampler


@pytest.fixture
def job(command, toy_run):
    def run(*arguments, status=0):
        code, out, err = command(*arguments, "--run", toy_run, "--json")
        assert code == status, err
        return json.loads(out)

    return run


@pytest.fixture
def files(tmp_path):
    toy.picture("red", 1).save(tmp_path / "tile.png")
    masks = {
        "top": np.arange(144) < 72,
        "empty": np.zeros(144, bool),
        "full": np.ones(144, bool),
        "small": np.arange(24) < 9,
    }
    for name, mask in masks.items():
        Image.fromarray(mask.reshape(-1, 12)).save(tmp_path / f"{name}.png")
    (tmp_path / "broken.png").write_text("no image")


def test_generated_files_read_back_in_order_and_are_never_replaced(job):
    made = job("generate", "--class", "cold", "--set", "coin=0", "--set", "light base=1", "--count", 3, "--out", "out")
    assert [(r["class"], r["concepts"]["coin"], r["variant"]) for r in made["results"]] == [("cold", 0, "default")] * 3
    read = job("interpret", "out")["results"]
    assert [r["image"] for r in read] == [r["image"] for r in made["results"]]
    assert {"question", "accuracy"} <= set(read[0])
    before = toy.snapshot(Path("out"))
    job("generate", "--class", "cold", "--count", 3, "--guidance", 30, "--out", "out")
    assert before.items() < toy.snapshot(Path("out")).items()


@pytest.mark.parametrize(
    ("arguments", "count", "keys"),
    [
        (["concepts", "--class", "warm"], 1, {"class", "concepts"}),
        (["interpret"], 4, {"prompt", "seed"}),
        (["debug", "tile.png", "--class", "cold", "--out", "out"], 1, {"expected", "wrong"}),
        (["intervene", "tile.png", "--class", "cold"], 1, {"succeeded", "source"}),
        (["intervene", "tile.png", "--sweep", "red top"], 5, {"before", "after"}),
        (["intervene", "tile.png", "--set", "coin=0", "--regenerate"], 1, {"succeeded", "failed"}),
        (["impute", "tile.png", "--mask", "top.png", "--class", "cold"], 1, {"marginals"}),
    ],
)
def test_each_job_speaks_json_and_tables(job, command, toy_run, files, arguments, count, keys):
    results = job(*arguments)["results"]
    assert len({r["image"] for r in results}) == count
    assert keys <= set(results[0])
    assert all(Path(r["image"]).is_file() for r in results if arguments[0] != "concepts")
    status, out, _ = command(*arguments, "--run", toy_run)
    assert status == 0
    assert "variant default" in out.lower()


def test_the_newest_run_is_taken_and_named(command, toy_run):
    assert "no run under runs/" in command("concepts")[2]
    shutil.copytree(toy_run, "runs/only")
    status, _, err = command("concepts")
    assert status == 0
    assert "runs/only" in err


def test_one_unreadable_file_does_not_stop_the_rest(command, toy_run, files):
    status, out, err = command("interpret", "broken.png", "tile.png", "--run", toy_run, "--json")
    assert status == 2
    assert "broken.png" in err
    assert [r["image"] for r in json.loads(out)["results"]] == ["tile.png"]


def test_an_audit_keeps_names_as_text_and_feeds_intervene(command, toy_run, monkeypatch):
    """A random UNet draws noise, so it is replaced by a model that draws every class as the warm one."""
    monkeypatch.setattr(Sampler, "pictures", lambda _, latents: [toy.picture("red", 1)] * len(latents))
    stored = json.loads((shutil.copytree(toy_run, Path("runs/odd")) / "run.json").read_text())
    toy.edit_json(Path("runs/odd/run.json"), vocabulary=stored["vocabulary"] | {"classes": ["=1+1", "../$\\x[/b]$"]})
    status, out, _ = command("audit", "--count", 16, "--out", "audit", "--json")
    assert status == 0
    assert {"class", "concept", "expected", "observed", "low", "high"} <= set(json.loads(out)["findings"][0])
    assert len(list(Path("audit/images").glob("*.png"))) == 32
    with Path("audit/audit.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["class"] == "'=1+1"
    assert "already holds an audit" in command("audit", "--out", "audit")[2]
    status, out, _ = command("intervene", "--from", "audit", "--worst", 2, "--json")
    assert status == 0
    assert [bool(r["changes"]) for r in json.loads(out)["results"]] == [True, True]
    status, out, _ = command("audit", "--adherence", "--count", 16)
    assert status == 0
    assert "Asked for blue top, got it in 0%" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", "--class", "wram"], "Did you mean 'warm'"),
        (["generate", "--set", "red tip=1"], "Did you mean 'red top'"),
        (["generate", "--count", "0"], "0 images"),
        (["generate", "--count", "many"], "--count"),
        (["generate", "--colour"], "--colour"),
        (["generate", "--steps", "0"], "steps"),
        (["generate", "--out", "tile.png"], "is a file"),
        (["generate", "--backbone", "builtin:sketchbirds"], "another backbone"),
        (["interpret", "broken.png"], "broken.png"),
        (["interpret", "tile.png", "--method", "macthing"], "Did you mean 'matching'"),
        (["debug", "--class", "warm", "--model", "./nowhere"], "nowhere"),
        (["intervene", "tile.png"], "Say what to change"),
        (["intervene", "tile.png", "--set", "coin=2"], "outside [0, 1]"),
        (["intervene", "tile.png", "--set", "red top=1", "--set", "blue top=1"], "contradict"),
        (["intervene", "tile.png", "--set", "coin=1", "--mask", "small.png"], "12x2 px"),
        (["impute", "tile.png", "--mask", "small.png"], "12x2 px"),
        (["impute", "tile.png", "--mask", "empty.png"], "is empty"),
        (["impute", "tile.png", "--mask", "full.png"], "is full"),
        (["train", "--config", "dmeo"], "Did you mean 'demo'"),
        (["train", "--config", "folder"], "--data.path"),
        (["train", "--config", "demo", "--stepz", "3"], "--stepz"),
        (["train", "--config", "demo", "--steps", "x"], "--steps"),
        (["train", "--config", "demo", "--steps"], "--steps"),
        (["train", "--config", "demo", "--precision", "half"], "one of auto, float32"),
        (["export", "--out", "tile.png"], "is a file"),
        (["train", "--config", "demo", "--steps", "0"], "at least 1"),
        (["train", "--config", "demo", "--backbone", "./nowhere"], "nowhere"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(command, toy_run, files, arguments, cause):
    before = toy.snapshot(Path())
    status, out, err = command(*arguments, *["--run", toy_run] * (arguments[0] != "train"))
    assert status == 2
    assert out == ""
    assert cause in err
    assert len(err.splitlines()) <= 2
    assert toy.snapshot(Path()) == before


def test_train_takes_its_fields_as_flags(command, toy_run, toy_backbone, toy_data):
    flags = f"--config folder --data.path {toy_data} --backbone {toy_backbone} --out {toy_run} --batch-size 4"
    flags += " --mapping-batch-size 64 --sampling.steps 4 --calibration.timesteps 2"
    status, out, err = command("train", *flags.split(), "--steps", 150)
    assert status == 0
    assert "already finished" in err
    assert "AUROC" in out
    status, _, err = command("train", *flags.split(), "--steps", 150, "--preset", "paper")
    assert status == 2
    assert "another config" in err


def test_check_needs_neither_a_run_nor_a_backbone(command, toy_data):
    status, out, _ = command("check", "--config", "folder", "--data.path", toy_data, "--json")
    assert status == 0
    assert json.loads(out)["splits"] == {"train": 280, "calibration": 60, "test": 60}
    assert (
        "Exactly one of: blue top, green top, red top"
        in command("check", "--config", "folder", "--data.path", toy_data)[1]
    )


def test_help_imports_no_jax():
    for script, *arguments in (["infer.py", "generate"], ["train.py", "--config", "cub"]):
        call = [sys.executable, "-X", "importtime", toy.ROOT / script, *arguments, "--help"]
        done = subprocess.run(call, capture_output=True, text=True, check=True)
        assert "--seed" in done.stdout
        assert "jaxlib" not in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["generate", "--class", "wram"], ["generate", "--steps", "0"]])
def test_help_and_mistakes_come_back_before_jax_is_imported(toy_run, arguments):
    script = "import sys, ecdm_jax.cli\ntry: ecdm_jax.cli.main()\nfinally: print('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *arguments, "--run", toy_run], capture_output=True, text=True)
    assert done.stdout.endswith("False\n")
    assert ("Error" in done.stderr) == (arguments != ["--help"])


def test_a_command_imports_no_pytorch(toy_run):
    script = "import sys, ecdm_jax.cli\necdm_jax.cli.main()\n"
    script += "from ecdm_jax.backbone import flax_classes\n"
    script += "print([name for name in sys.modules if name.split('.')[0] == 'torch'])"
    command = [sys.executable, "-c", script, "concepts", "--run", toy_run]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("[]\n")


def test_importing_the_package_changes_no_setting_of_jax():
    script = "import jax; before = dict(jax.config.values)\nfrom ecdm_jax import ECBM, ECDM, Reader, train\n"
    script += "print([name for name in before if jax.config.values[name] != before[name]])"
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    assert subprocess.run([sys.executable, "-c", script], env=plain, capture_output=True, text=True).stdout == "[]\n"


def test_check_device_times_a_few_steps_and_running_out_of_memory_names_the_flag(command, toy_config, monkeypatch):
    Path("config.py").write_text(f"from ecdm_jax.config import *\nconfig = {toy_config!r}\n")
    trial = json.loads(command("check", "--config", "config.py", "--device", "--json")[1])["device"]
    assert trial["projected_seconds"] == pytest.approx(toy_config.steps * trial["seconds_per_step"])
    assert trial["peak_memory_gb"] > 0.1
    assert not Path("runs").exists()
    monkeypatch.setattr("ecdm_jax.training.step.Stepper.__call__", lambda _: jax.numpy.ones(2**46).block_until_ready())
    status, _, err = command("check", "--config", "config.py", "--device")
    assert status == 70
    assert "Out of memory. Raise --accumulate" in err
