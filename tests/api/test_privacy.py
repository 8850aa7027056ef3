"""A run holds no training image and no path, and still finds its files."""

import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import toy
from PIL import Image

from ecdm_jax import ECDM, InputError
from ecdm_jax.runtime.runs import Run


def assert_holds_nothing_private(folder, *paths):
    run = Run.open(folder)
    stored = jax.tree.leaves((run.load_step(), run.load_calibration() | {"grid": None}))  # the grid is random noise
    assert not any(array.shape[1:] == (6, 6, 3) for array in stored)
    content = b"".join(toy.snapshot(folder).values())
    for path in (folder, *paths):
        assert str(path.parent).encode() not in content


def test_a_new_run_holds_nothing_private(toy_run, toy_backbone, toy_data):
    assert_holds_nothing_private(toy_run, toy_backbone, toy_data)
    assert Run.open(toy_run).config.data.path == str(toy_data)


@pytest.mark.parametrize("number", [1, 2])
def test_export_cleans_an_older_run_which_then_draws_its_examples(tmp_path, number):
    folder = toy.STORED / f"format-{number}"
    options = {"backbone": str(folder / "backbone")}
    old = ECDM.load(folder / "ecdm", **options)
    old.export(tmp_path / "copy")
    assert_holds_nothing_private(tmp_path / "copy", folder)
    copy, image = ECDM.load(tmp_path / "copy", **options), toy.picture("green", 1)
    assert copy.interpret(image)[0].concepts == old.interpret(image)[0].concepts
    mask = Image.fromarray(np.tri(toy.SIZE, dtype=bool))
    assert copy.impute(image, mask, "cold")[0].marginals != copy.concepts("cold").concepts
    with pytest.raises(InputError, match="exists already"):
        old.export(tmp_path / "copy")


def test_on_another_machine_a_project_moves_whole_and_other_files_are_asked_for(toy_run, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    Path("style.safetensors").touch()
    run = Run.open(shutil.copytree(toy_run, project / "runs/toy"))
    replace(run, config=replace(run.config, backbone_lora=(f"{project}/style.safetensors:0.5",))).write()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    moved = project.rename(tmp_path / "moved")
    assert Run.open(moved / "runs/toy").config.backbone_lora == (f"{moved}/style.safetensors:0.5",)
    with pytest.raises(InputError, match="name it with `backbone`"):
        ECDM.load(moved / "runs/toy").generate("cold")


def test_an_export_names_no_folder_of_its_project(toy_run, toy_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backbone = shutil.copytree(toy_backbone, tmp_path / "secret-client/model")
    run = Run.open(shutil.copytree(toy_run, tmp_path / "run"))
    replace(run, config=replace(run.config, backbone=str(backbone))).write()
    assert "secret-client" in Path("run/run.json").read_text()
    ECDM.load("run").export("copy")
    assert "secret-client" not in Path("copy/run.json").read_text()
