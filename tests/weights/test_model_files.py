"""Models as people really have them: with harmless extras, as pickles, or of a kind that does not load."""

import shlex
import shutil
import sys
import types

import jax
import numpy as np
import pytest
import torch
import toy
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file, save_file

from ecdm_jax import InputError
from ecdm_jax.backbone import prediction
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.weights.single_file import UNET


@pytest.fixture
def copy(toy_backbone, tmp_path):
    return shutil.copytree(toy_backbone, tmp_path / "model")


def add_tensors(path, **more):
    save_file({name: tensor.clone() for name, tensor in load_file(path).items()} | more, path)


def assert_same_model(*folders):
    first, second = (Backbone(str(folder)) for folder in folders)
    assert first.fingerprint.matches(second.fingerprint)
    jax.tree.map(
        np.testing.assert_array_equal, *((x.unet.params, x.vae.params, x.text_encoder) for x in (first, second))
    )


def test_harmless_extras_load(toy_backbone, copy):
    add_tensors(copy / "text_encoder/model.safetensors", **{"text_projection.weight": torch.ones(8, 24)})
    add_tensors(copy / "vae/diffusion_pytorch_model.safetensors", logvar=torch.tensor(0.0))
    toy.edit_json(copy / "unet/config.json", decay=0.9999, optimization_step=500, sample_size=[6, 8])
    assert_same_model(toy_backbone, copy)
    assert Backbone(str(copy)).image_size() == (12, 16)


@pytest.mark.parametrize(("version", "cells"), [("0.6.0", 64), ("0.9.0", 32), ("0.30.1", 32)])
def test_an_old_config_s_sample_size_is_read_as_diffusers_reads_it(copy, version, cells):
    toy.edit_json(copy / "unet/config.json", sample_size=32, _diffusers_version=version)
    assert Backbone(str(copy)).image_size() == (2 * cells, 2 * cells)


def follow_the_advice(command, model):
    with pytest.raises(InputError, match="is a pickle") as refusal:
        _ = Backbone(str(model)).unet
    advice = shlex.split(str(refusal.value).splitlines()[-1])
    assert command(*advice[1:])[0] == 0
    assert command(*advice[1:])[0] == 2  # nothing is overwritten
    return advice[-1]


def test_the_advice_converts_a_model_that_has_only_bin_files(toy_backbone, copy, command):
    for path in list(copy.rglob("*.safetensors")):
        torch.save(load_file(path), path.with_name("pytorch_model.bin" if path.stem == "model" else f"{path.stem}.bin"))
        path.unlink()
    assert_same_model(toy_backbone, follow_the_advice(command, copy))


class Payload:
    def __reduce__(self):
        return shutil.rmtree, ("precious",)


def test_the_advice_converts_a_lightning_checkpoint_and_runs_none_of_it(command, tmp_path, monkeypatch):
    callback, weight = type("ModelCheckpoint", (), {"__module__": "lightning_callbacks"}), torch.randn(3, 2)
    (tmp_path / "precious").mkdir()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lightning_callbacks", types.SimpleNamespace(ModelCheckpoint=callback))
        extras = {"callbacks": {callback: {"best": torch.tensor(1.0)}}, "epoch": 3, "other": Payload()}
        torch.save({"state_dict": {"a": weight, "tied": weight}, **extras}, tmp_path / "my model.ckpt")
    converted = load_file(follow_the_advice(command, tmp_path / "my model.ckpt"))
    assert {name: x.tolist() for name, x in converted.items()} == dict.fromkeys(["a", "tied"], weight.tolist())
    assert (tmp_path / "precious").exists()


WHOLE = {f"{UNET}middle_block.1.transformer_blocks.0.attn2.to_k.weight": (2, 2)}


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("Stable Diffusion 3", {f"{UNET}joint_blocks.0.x_block.attn.qkv.weight": (2, 2)}),
        ("FLUX", {"double_blocks.0.img_attn.qkv.weight": (2, 2)}),
        ("an inpainting model", WHOLE | {f"{UNET}input_blocks.0.0.weight": (2, 9), f"{UNET}out.2.weight": (4, 2)}),
        (
            "an SDXL refiner",
            WHOLE | {f"{UNET}label_emb.0.0.weight": (2, 2), "conditioner.embedders.0.model.ln_final.bias": (2,)},
        ),
    ],
)
def test_a_single_file_of_another_kind_is_named(tmp_path, kind, shapes):
    save_file({name: torch.zeros(shape) for name, shape in shapes.items()}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=rf"is {kind}, (.|\n)*audit --images"):
        Backbone(str(tmp_path / "model.safetensors"))


@pytest.mark.parametrize(
    ("kind", "file", "changes"),
    [
        ("Stable Diffusion 3", "model_index.json", {"_class_name": "StableDiffusion3Pipeline", "transformer": []}),
        ("FLUX", "model_index.json", {"_class_name": "FluxPipeline", "transformer": []}),
        ("an SDXL refiner", "model_index.json", {"text_encoder": [None, None], "text_encoder_2": []}),
        ("an inpainting model", "unet/config.json", {"in_channels": 9, "out_channels": 4}),
    ],
)
def test_a_folder_of_another_kind_is_named(copy, kind, file, changes):
    (copy / "model_index.json").write_text("{}")
    toy.edit_json(copy / file, **changes)
    with pytest.raises(InputError, match=rf"is {kind}, (.|\n)*audit --images"):
        Backbone(str(copy))


@pytest.mark.parametrize("length", [0, 5, 30, 300])
def test_a_download_that_was_cut_anywhere_is_named(tmp_path, length):
    save_file({"weight": torch.ones(100)}, path := tmp_path / "model.safetensors")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="truncated download"):
        Backbone(str(path))


def test_running_a_unet_tells_what_it_predicts(toy_backbone):
    """The miniature predicts v, and its noise follows from that."""
    trained, random = Backbone("builtin:sketchbirds"), Backbone(str(toy_backbone))

    def tested(model, unet):
        return prediction.tested_prediction(
            unet, model.conditioning([""]), model.latent_shape(model.image_size()), 1000
        )

    assert tested(trained, trained.unet) == "v_prediction"
    assert tested(trained, jax.tree_util.Partial(Diffusion.noise, Diffusion.of(trained))) == "epsilon"
    assert tested(random, random.unet) is None


def test_a_miniature_of_photographs_is_told_to_predict_v(shared):
    model = Backbone(str(shared / "backbones/photos"))
    shape = model.latent_shape(model.image_size())
    assert prediction.tested_prediction(model.unet, model.conditioning([""]), shape, 1000) == "v_prediction"


def test_a_model_that_diffusers_has_cached_opens_offline(toy_backbone, tmp_path, monkeypatch):
    """diffusers leaves out the configs of parts that it does not load. Only a complete snapshot is served offline."""

    def snapshot_download(_, allow_patterns):
        if list(filter_repo_objects(["safety_checker/config.json", "other.json"], allow_patterns=allow_patterns)):
            raise OSError("the snapshot is incomplete")
        return str(toy_backbone)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert Backbone("someone/toy").folder == toy_backbone
