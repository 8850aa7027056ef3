"""Stable Diffusion's real configs, traced by shape alone: 512 px, 77 tokens, 112 concepts."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from ecdm_jax.backbone.clip import clip_module
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet, parameter_shapes
from ecdm_jax.backbone.vae import VAE
from ecdm_jax.backbone.weights import flax_name
from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Method, Optimiser
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.diffusion.schedule import Schedule
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.energy.probe import probe_features
from ecdm_jax.energy.reader import Grid, energy_slopes
from ecdm_jax.tasks.drawing import sample_latents
from ecdm_jax.training.objective import Batch, Rows, total_loss
from ecdm_jax.training.step import State, build_optimiser, build_step

MODELS = {"sd2": "stable-diffusion-2-1-base", "sd1": "stable-diffusion-v1-5"}


def shaped(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize(("family", "padding"), [("sd2", 0), ("sd1", 49407)])
def test_real_checkpoints_name_exactly_our_parameters(real_configs, family, padding):
    backbone = Backbone(str(real_configs / MODELS[family]))
    assert backbone.tokenizer("a bird", padding="max_length").input_ids[4:] == [padding] * 73
    templates = {
        "unet": parameter_shapes(backbone.unet_module),
        "vae": parameter_shapes(backbone.vae_module),
        "text_encoder": clip_module(backbone.folder).parameter_shapes(),
    }
    stored = [line.split("/") for line in (real_configs / f"tensor-names-{family}.txt").read_text().split()]
    for part, template in templates.items():
        ours = {
            ".".join([*key[:-1], "bias" if key[-1] == "bias" else "weight"])
            for key in traverse_util.flatten_dict(template)
        }
        assert ours == {flax_name(name) for where, name in stored if where == part and "position_ids" not in name}


def test_training_generate_and_interpret_trace(real_configs):
    backbone = Backbone(str(real_configs / MODELS["sd2"]), "bfloat16")
    latent = backbone.latent_shape(backbone.image_size())
    unet = UNet(parameter_shapes(backbone.unet_module), backbone.unet_module)
    diffusion = Diffusion(unet, Schedule.from_config(backbone.scheduler))
    assert (latent, count(unet), diffusion.schedule.predicts_v) == ((64, 64, 4), 865_910_724, False)

    constants = Constants(
        shaped(77, 1024), shaped(77, 1024), shaped(20, 1024), shaped(20), shaped(112), shaped(20, 32, 112)
    )
    model = ConceptModel.assemble(None, constants, Vocabulary(tuple(map(str, range(112)))), Method(), ())
    model = jax.eval_shape(ConceptModel.initialised, model, jax.random.key(0), shaped(2, 112, 1024))
    assert count(model.params) < 110_990_000  # the paper's

    optimiser = build_optimiser(Optimiser(), 100)
    state = jax.eval_shape(lambda params: State.initial(params, optimiser, jax.random.key(0)), model.params)
    labels, places = Labels(shaped(1, 4, 112), shaped(1, 4, 112, dtype=bool)), shaped(1, 4, dtype=int)
    batch = Batch(Rows(shaped(1, 4, *latent), labels, places), Rows(places, labels, places))
    after, metrics = jax.eval_shape(
        build_step(total_loss, optimiser, jax.local_devices()[:1]), state, (model, diffusion), batch
    )
    assert {leaf.dtype for leaf in jax.tree.leaves((after.params, metrics))} == {np.dtype("float32")}

    context, keys = jax.eval_shape(ConceptModel.context, model, shaped(2, 112)), example_keys(0, jnp.arange(2))
    draw = functools.partial(sample_latents, guidance=7.5, eta=0.0, shape=latent)
    latents = jax.eval_shape(draw, diffusion, context, shaped(1, 77, 1024), keys, diffusion.schedule.path(50))
    vae = VAE(parameter_shapes(backbone.vae_module), backbone.vae_module)
    assert jax.eval_shape(VAE.decode, vae, latents).shape == (2, 512, 512, 3)
    assert jax.eval_shape(energy_slopes, model, diffusion, Grid.spanning(1000, 8, latent, 0), latents).shape == (
        2,
        112,
        8,
    )
    assert jax.eval_shape(probe_features, model, diffusion, latents).shape == (2, 19_200)
