"""SDXL against PyTorch diffusers, on a random toy and on the widened miniature, and every job on the toy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import toy
from diffusers import StableDiffusionXLPipeline
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ecdm_jax import ECDM, InputError, train
from ecdm_jax.backbone.model import ENCODED_EMPTY, Backbone
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampler import sample_latents
from ecdm_jax.diffusion.sampling import draw_noise, example_keys
from ecdm_jax.repair.lora import initial_lora
from tools import widen_to_sdxl

PROMPT = "a photo of the bird with red crown"
CALL = jax.jit(lambda unet, *inputs: unet(*inputs))


@pytest.fixture(scope="module")
def toy_sdxl(tmp_path_factory):
    return toy.write_sdxl(tmp_path_factory.mktemp("toy-sdxl"))


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(widen_to_sdxl, "PICTURES", 4)
        return widen_to_sdxl.write(tmp_path_factory.mktemp("miniature"), steps=5)


def pipeline(folder):
    return StableDiffusionXLPipeline.from_pretrained(folder, torch_dtype=torch.float32, add_watermarker=False)


def to_torch(array):
    return torch.tensor(np.asarray(array)).permute(0, 3, 1, 2)


@torch.no_grad()
def unet_error(ours, theirs, prompt=PROMPT):
    latents = np.random.default_rng(0).standard_normal((1, 7, 10, theirs.unet.config.in_channels), np.float32)
    context, _, pooled, _ = theirs.encode_prompt(prompt)
    size = [7 * ours.stride, 10 * ours.stride]
    added = {"text_embeds": pooled, "time_ids": torch.tensor([[*size, 0, 0, *size]])}
    expected = theirs.unet(to_torch(latents), 400, context, added_cond_kwargs=added).sample
    return float(
        (to_torch(CALL(ours.unet, latents, np.array([400]), ours.conditioning([prompt]))) - expected).abs().max()
    )


@pytest.mark.parametrize("model", ["toy_sdxl", "miniature"])
@torch.no_grad()
def test_the_encoders_the_unet_and_a_guided_sample_agree_with_pytorch(request, model, record_property):
    ours, theirs = Backbone(str(folder := request.getfixturevalue(model))), pipeline(folder)
    told, (context, no_context, pooled, no_pooled) = ours.conditioning([PROMPT, ""]), theirs.encode_prompt(PROMPT)
    diffusion, shape = Diffusion.of(ours), ours.latent_shape(ours.image_size())
    path, prompts = diffusion.schedule.timesteps(20), (told.rows(np.array([row])) for row in (0, 1))
    latents = sample_latents(diffusion, *prompts, 0, np.arange(1), path, 3.0, 0.0, False, shape)
    start, (height, width) = to_torch(draw_noise(example_keys(0, jnp.arange(1)), shape)), ours.image_size()
    options = {"num_inference_steps": 20, "guidance_scale": 3.0, "latents": start, "output_type": "pt"}
    drawn = theirs(PROMPT, height=height, width=width, **options).images if model == "miniature" else None
    errors = {
        "context": np.abs(told.context - torch.cat([context, no_context]).numpy()).max(),
        "pooled": np.abs(told.pooled - torch.cat([pooled, no_pooled]).numpy()).max(),
        "unet": unet_error(ours, theirs),
    }
    if drawn is not None:  # diffusers refuses the toy's size
        errors["sample"] = (to_torch((ours.decode(latents) / 2 + 0.5).clip(0, 1)) - drawn).abs().max()
    record_property("sdxl", {name: float(error) for name, error in errors.items()})
    assert max(errors.values()) < 1e-4


def test_widening_keeps_the_function_and_training_makes_the_pooled_embedding_matter(miniature, tmp_path):
    latents = np.random.default_rng(0).standard_normal((1, 7, 10, 4), np.float32)

    def output(model, pooled_of=PROMPT):
        backbone = Backbone(str(model))
        told = backbone.conditioning([PROMPT]).replace(pooled=backbone.conditioning([pooled_of]).pooled)
        return CALL(backbone.unet, latents, np.array([400]), told)

    np.testing.assert_allclose(output(widen_to_sdxl.write(tmp_path, steps=0)), output("builtin:sketchbirds"), atol=1e-4)
    assert np.abs(output(miniature) - output(miniature, pooled_of="")).max() > 1e-3


def test_our_lora_file_means_the_same_to_diffusers(miniature, tmp_path):
    backbone, theirs, rng = Backbone(str(miniature)), pipeline(miniature), np.random.default_rng(0)
    lora = jax.tree.map(
        lambda x: rng.normal(0, 0.1, x.shape).astype("f2").astype("f4"), initial_lora(backbone.unet, 2, 0)
    )
    (path := tmp_path / "repair.safetensors").write_bytes(backbone.lora_file(lora, "miniature", {}))
    assert {key.split("_")[2] for key in load_file(path)} == {"input", "middle", "output"}
    assert safe_open(path, "numpy").metadata()["ss_base_model_version"].startswith("sdxl_")
    theirs.load_lora_weights(tmp_path, weight_name=path.name)
    adapted = backbone.with_lora(lora), Backbone(str(miniature), loras=[str(path)])
    assert max(unet_error(each, theirs) for each in adapted) < 1e-4 < 0.01 < unet_error(backbone, theirs)


def test_the_empty_prompt_is_zeros_and_can_be_encoded_too(toy_sdxl):
    zeros, encoded = Backbone(str(toy_sdxl)).embed(["", ENCODED_EMPTY])
    assert not zeros.any()
    np.testing.assert_allclose(encoded, pipeline(toy_sdxl).encode_prompt("")[0][0].detach(), atol=1e-4)


def test_an_embedding_has_a_half_for_each_encoder(toy_sdxl, tmp_path):
    theirs, path, generator = pipeline(toy_sdxl), tmp_path / "<sks>.safetensors", torch.manual_seed(0)
    halves = {name: torch.randn(2, width, generator=generator) for name, width in (("clip_l", 24), ("clip_g", 16))}
    save_file(halves, path)
    for vectors, suffix in zip(halves.values(), ("", "_2"), strict=True):
        parts = {name: getattr(theirs, name + suffix) for name in ("tokenizer", "text_encoder")}
        theirs.load_textual_inversion({"<sks>": vectors}, **parts)
    assert unet_error(Backbone(str(toy_sdxl), embeddings=[str(path)]), theirs, "a <sks> bird") < 1e-4
    save_file({"clip_l": halves["clip_l"]}, path)
    with pytest.raises(InputError, match="half of a pair"):
        Backbone(str(toy_sdxl), embeddings=[str(path)])


@pytest.mark.slow
def test_every_job_runs_on_sdxl(toy_config, toy_sdxl, ecdm, tmp_path, teaches_anything):
    model = ECDM.load(train(replace(toy_config, backbone=str(toy_sdxl), steps=30), tmp_path / "run").folder)
    red, blue = (model._trained.model.conditioning(jnp.eye(5)[k : k + 1]) for k in (2, 0))
    assert jnp.abs(red.context - blue.context).max() > 1e-3
    assert jnp.abs(red.pooled - blue.pooled).max() > 1e-4
    tile, top = toy.picture("red", 1), Image.fromarray(np.arange(144).reshape(12, 12) < 72)
    assert model.generate("warm")[0].image.size == tile.size
    assert model.interpret(tile)[0].concepts["red top"] > 0.5
    assert "red top" in model.debug(tile, "cold")[0].wrong
    for changed in (*model.intervene(tile, settings={"blue top": 1}, guidance=99), *model.impute(tile, top, "cold")):
        assert changed.image.tobytes() != tile.tobytes()
    assert len(ecdm.audit(Model(str(toy_sdxl)), classes=["warm"], count=4).samples) == 4  # inspected by another family
    config = RepairConfig(rank=2, steps=4, pictures=8, batch_size=4)
    repair = model.repair(classes=["warm"], settings={"light base": 1}, count=4, config=config, out=tmp_path / "fix")
    assert any(x.abs().max() > 0 for key, x in load_file(repair.lora).items() if "lora_up" in key)
