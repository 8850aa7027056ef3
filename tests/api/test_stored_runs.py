"""A run that any release stored opens in this one, whole, and gives the same answers."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import toy
from PIL import Image

from ecdm_jax import ECBM, ECDM, train
from ecdm_jax.runtime.run_format import FORMAT
from ecdm_jax.runtime.runs import Run
from ecdm_jax.training.step import State


def backbone_of(folder):
    """From format 2 on, they share one."""
    return min(folder, toy.STORED / "format-2") / "backbone"


def answers(folder):
    ecdm, ecbm = ECDM.load(folder / "ecdm", backbone=str(backbone_of(folder))), ECBM.load(folder / "ecbm")
    image, mask = toy.picture("green", 1), Image.fromarray(np.tri(toy.SIZE, dtype=bool))
    found = {
        "concepts": toy.values(ecdm.concepts("cold", settings={"light base": 1})),
        "generate": np.asarray(ecdm.generate("cold")[0].image)[::3, ::3] / 255,
        "interpret": toy.values(ecdm.interpret(image)[0]),
        "impute": toy.values(ecdm.impute(image, mask, "cold")[0], "marginals"),
        "predict": np.concatenate([toy.values(ecbm.predict(image)[0], field) for field in ("concepts", "classes")]),
        "conditionals": toy.values(ecbm.concepts(settings={"light base": 0})),
    }
    return {name: values.round(4).tolist() for name, values in found.items()}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_stored_runs_give_the_same_answers_and_can_train_on(number):
    folder = toy.STORED / f"format-{number}"
    found = answers(folder)
    stored = json.loads((folder / "answers.json").read_text())
    if number == 1:  # that release's impute misread its input: it took this image for one with a dark base
        assert stored.pop("impute")[3] < 0.5
        assert found["impute"][3] > 0.5
    for name, expected in stored.items():
        np.testing.assert_allclose(found[name], expected, atol=0.005, err_msg=name)
    for run in (Run.open(folder / kind) for kind in ("ecdm", "ecbm")):
        arrays = run.load_step()
        assert State.initial(arrays["params"], run.config.optimiser, 0).restored(arrays).step == run.config.steps


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_training_takes_a_stored_run_for_its_own(tmp_path, number):
    folder = toy.STORED / f"format-{number}"
    copy = shutil.copytree(folder / "ecdm", tmp_path / "run")
    (tmp_path / "data").mkdir()
    config = replace(toy.config(backbone_of(folder), toy.write_data(tmp_path / "data", count=240)), steps=60)
    assert train(config, copy).finished


def test_the_manual_s_restore_needs_only_orbax(tmp_path):
    code = re.search(r"```python\n(.*?)```", (toy.STORED.parents[1] / "docs/runs.md").read_text(), re.DOTALL)[1]
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/demo").symlink_to(toy.STORED / "format-1/ecdm")
    blocked = "import sys; sys.modules['ecdm_jax'] = None\n"
    done = subprocess.run([sys.executable, "-c", blocked + code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("blue top"), done.stderr
