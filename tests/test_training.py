"""Run folders: refusing, moving, and the variants of the method."""

import dataclasses
import json
import shutil
from dataclasses import replace

import flax.linen as nn
import pytest
import toy

from ecdm_jax import ECDM, InputError, train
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
    with pytest.raises(InputError, match="images or labels have changed"):
        train(replace(toy_config, data=replace(toy_config.data, path=str(labels))), toy_run)
    assert toy.snapshot(toy_run) == before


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
    assert (reading.variant, reading.calibrated, reading.accuracy) == ("custom", False, {"warm": None})


def test_the_paper_preset_reaches_every_later_job(toy_config, tmp_path):
    config = toy_config.with_paper_preset()
    for section in ("method", "inference"):
        default, paper = (dataclasses.asdict(getattr(c, section)) for c in (toy_config, config))
        assert [name for name in default if default[name] == paper[name]] in ([], ["mapping_weight"])
    model = ECDM.load(train(replace(config, steps=20, sampling=toy_config.sampling), tmp_path).folder)
    first, second = model.generate("cold", count=2)
    assert first.concepts == second.concepts == pytest.approx(model.concepts("cold").concepts, abs=1e-6)
    image = toy.picture("red", 1, size=(20, 30))
    (reading,), (fresh,) = model.interpret(image, "warm"), model.intervene(image, "warm", settings={"coin": 0})
    assert (reading.method, reading.variant, fresh.image.size) == ("matching", "paper", (toy.SIZE, toy.SIZE))


@pytest.mark.parametrize("name", packaged_configs())
def test_a_config_survives_run_json(name):
    config = load_config(name)
    assert type(config).from_json(json.loads(json.dumps(config.to_json()))) == config
    assert config.variant == "default"
