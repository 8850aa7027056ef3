"""Run folders: refusing, moving, and the variants of the method."""

import dataclasses
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from ecdm_jax import ECDM, InputError, show_progress, train
from ecdm_jax.cli.configs import load_config, packaged_configs
from ecdm_jax.config import Method, Optimiser
from ecdm_jax.runtime.runs import Run


class Linear(nn.Module):
    """A researcher's own D_v."""

    @nn.compact
    def __call__(self, embeddings, subject):
        return subject + nn.Dense(subject.shape[-1])(embeddings.mean(1))[:, None]


def test_an_existing_run_is_never_changed(toy_config, toy_run, toy_data, tmp_path):
    before = toy.snapshot(toy_run)
    assert train(toy_config, toy_run).finished
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train(replace(toy_config, seed=1), toy_run)
    with pytest.raises(InputError, match="steps was 150 and is now 100"):
        train(replace(toy_config, steps=100), toy_run)
    labels = shutil.copytree(toy_data, tmp_path / "data") / "labels.csv"
    labels.write_text(labels.read_text().replace("2.png,warm,red", "2.png,warm,blue"))
    with pytest.raises(InputError, match=r"a label differs for .blue top., .red top.(.|\n)*`init_from`"):
        train(replace(toy_config, data=replace(toy_config.data, path=str(labels))), toy_run)
    assert toy.snapshot(toy_run) == before


def test_init_from_keeps_what_was_learned_for_the_concepts_that_remain(ecdm, toy_config, toy_run, toy_data, tmp_path):
    labels = shutil.copytree(toy_data, tmp_path / "data") / "labels.csv"
    rows = [line.split(",")[:4] for line in labels.read_text().splitlines()]  # without coin
    lines = [",".join([*row[:2], str(int(i % 3 == 0)) if i else "added", *row[2:]]) for i, row in enumerate(rows)]
    labels.write_text("\n".join(lines))
    config = replace(toy_config, data=replace(toy_config.data, path=str(labels)))
    with pytest.raises(InputError, match="new concepts: 'added'; missing concepts: 'coin'"):
        train(config, toy_run)
    untrained = replace(config, steps=1, optimiser=Optimiser(learning_rate=0))
    model = ECDM.load(train(untrained, tmp_path / "run", init_from=toy_run).folder)

    def context(model, values):
        means = dict(zip(model.concept_names, model._trained.model.constants.means.tolist(), strict=True))
        return model._trained.model.context(
            jnp.array([[values.get(name, mean) for name, mean in means.items()]], float)
        )

    for top in ("red top", "blue top"):
        values = {"blue top": 0, "green top": 0, "red top": 0, "light base": 1, "added": 1, top: 1}
        np.testing.assert_allclose(context(model, values), context(ecdm, values), atol=1e-4)
    assert model.concepts("warm").concepts["red top"] > 0.8
    with pytest.raises(InputError, match=r"Cannot start from .*mapping_network is mixture, not mlp"):
        train(replace(config, method=Method(mapping_network="mlp")), tmp_path / "other", init_from=toy_run)


def test_a_small_device_splits_the_batch_says_so_and_learns_the_same(toy_config, tmp_path, monkeypatch, caplog, capsys):
    config = replace(toy_config, steps=10)
    roomy = train(config, tmp_path / "roomy")
    caplog.set_level("INFO")
    monkeypatch.setattr("ecdm_jax.runtime.devices.free_memory", lambda: 1)
    monkeypatch.setattr("ecdm_jax.runtime.progress.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("shutil.which", lambda program: program)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    with show_progress():
        small = train(config, tmp_path / "small")
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), *(run.load_step()["params"] for run in (roomy, small)))
    said = (
        "Device: CPU. Precision: float32.",
        "JAX finds no GPU",
        "4 piece(s), with gradient checkpointing",
        "a step, so",
    )
    assert [text for text in said if text not in caplog.text] == []
    assert "Training: 10 of 10, about 0 s left\n" in capsys.readouterr().err


def test_windows_is_told_at_once_that_it_cannot_train(toy_config, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="WSL"):
        patch.setattr("sys.platform", "win32")
        train(toy_config, tmp_path)


def test_reading_and_auditing_need_no_package_that_is_only_for_training(toy_run, siglip, tmp_path):
    toy.picture("red", 1, (32, 32)).save(tmp_path / "tile.png")
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["grain", "array_record", "tensorflow_datasets"]))
from ecdm_jax import ECDM
from ecdm_jax.cli import main
ECDM.load({str(toy_run)!r})
sys.exit(main("audit --images . --concept red --encoder {siglip} --out audit".split()))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert (tmp_path / "audit/audit.json").is_file()


def test_a_run_and_its_backbone_can_move_but_not_be_swapped(ecdm, toy_run, toy_backbone, tmp_path):
    moved, image = shutil.copytree(toy_run, tmp_path / "run"), toy.picture("red", 1)
    model = ECDM.load(moved, backbone=str(shutil.copytree(toy_backbone, tmp_path / "backbone")))
    assert model.interpret(image)[0].concepts == ecdm.interpret(image)[0].concepts
    with pytest.raises(InputError, match="another backbone"):
        ECDM.load(moved, backbone="builtin:sketchbirds")
    toy.edit_json(moved / "run.json", format=99)
    with pytest.raises(InputError, match="format 99"):
        ECDM.load(moved)


def test_a_loss_that_is_not_finite_stops_training(toy_config, tmp_path):
    with pytest.raises(InputError, match="no longer finite"):
        train(replace(toy_config, optimiser=Optimiser(learning_rate=1e20)), tmp_path)
    assert not Run.open(tmp_path).steps
    assert train(replace(toy_config, steps=1), tmp_path).finished  # with nothing saved, another config may follow


def test_own_network_on_six_images_without_classes(toy_config, toy_data, tmp_path, caplog):
    for index in range(6):
        shutil.copy(toy_data / f"{index}.png", tmp_path)
    (tmp_path / "labels.csv").write_text("image,warm\n" + "".join(f"{i}.png,{0.9 - 0.8 * (i % 2)}\n" for i in range(6)))
    name = "test_training:Linear"
    data = replace(toy_config.data, path=str(tmp_path))
    run = train(replace(toy_config, data=data, steps=2, method=Method(concept_network=name)), tmp_path / "run")
    assert "calibration split has 0 images" in caplog.text
    with pytest.raises(InputError, match=f"--network {name}"):
        ECDM.load(run.folder)
    (reading,) = ECDM.load(run.folder, networks=[name]).interpret(tmp_path / "0.png")
    assert reading.variant == "custom"
    assert not reading.calibrated
    assert reading.accuracy == {"warm": None}


def test_the_paper_preset_reaches_every_later_job(toy_config, tmp_path):
    config = toy_config.with_paper_preset()
    for section in ("method", "inference"):
        default, paper = (dataclasses.asdict(getattr(c, section)) for c in (toy_config, config))
        assert [name for name in default if default[name] == paper[name]] in ([], ["mapping_weight", "loss_term"])
    model = ECDM.load(train(replace(config, steps=20, sampling=toy_config.sampling), tmp_path).folder)
    first, second = model.generate("cold", count=2)
    assert first.concepts == second.concepts == pytest.approx(model.concepts("cold").concepts, abs=1e-6)
    image = toy.picture("red", 1, size=(20, 30))
    (reading,), (fresh,) = model.interpret(image, "warm"), model.intervene(image, "warm", settings={"coin": 0})
    assert reading.method == "matching"
    assert reading.variant == "paper"
    assert fresh.image.size == (toy.SIZE, toy.SIZE)


@pytest.mark.parametrize("name", packaged_configs())
def test_a_config_survives_run_json(name):
    config = load_config(name)
    assert type(config).from_json(json.loads(json.dumps(config.to_json()))) == config
    assert config.variant == "default"
