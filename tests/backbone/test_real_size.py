"""Stable Diffusion's real configs, traced by shape alone: 512 px, 77 tokens, 112 concepts."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.backbone.vae import VAE
from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Method, Optimiser
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampler import sample_latents
from ecdm_jax.diffusion.schedule import Schedule
from ecdm_jax.energy.energies import Energies
from ecdm_jax.energy.features import Grid, energy_slopes, linearise, probe_features
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.training.batches import Rows
from ecdm_jax.training.ecdm import Batch, total_loss
from ecdm_jax.training.step import State, build_step
from ecdm_jax.weights.single_file import SingleFile
from ecdm_jax.weights.tensors import Tensor, flax_name, parameter_name

MODELS = {"sd2": "stable-diffusion-2-1-base", "sd1": "stable-diffusion-v1-5"}


def shaped(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def parameter_names(backbone):
    networks = {"unet": backbone.unet_network, "vae": backbone.vae_network, **backbone.clips}
    return {
        part: set(map(parameter_name, traverse_util.flatten_dict(x.parameter_shapes()))) for part, x in networks.items()
    }


@pytest.mark.parametrize(("family", "padding"), [("sd2", 0), ("sd1", 49407)])
def test_real_checkpoints_name_exactly_our_parameters(real_configs, family, padding):
    backbone = Backbone(str(real_configs / MODELS[family]))
    assert backbone.tokenize(["a bird"])[0, 0, 4:].tolist() == [padding] * 73
    stored = [line.split("/") for line in (real_configs / f"tensor-names-{family}.txt").read_text().split()]
    for part, ours in parameter_names(backbone).items():
        assert ours == {flax_name(name) for where, name in stored if where == part and "position_ids" not in name}


def test_training_generate_and_interpret_trace(real_configs):
    backbone = Backbone(str(real_configs / MODELS["sd2"]), "bfloat16")
    latent = backbone.latent_shape(backbone.image_size())
    unet = UNet(backbone.unet_network.parameter_shapes(), backbone.unet_network)
    diffusion = Diffusion(unet, Schedule.from_config(backbone.scheduler))
    assert latent == (64, 64, 4)
    assert count(unet) == 865_910_724
    assert not diffusion.schedule.predicts_v

    constants = Constants(
        shaped(77, 1024), shaped(77, 1024), shaped(20, 1024), shaped(20), shaped(112), shaped(20, 32, 112)
    )
    model = ConceptModel.assemble(None, constants, Vocabulary(tuple(map(str, range(112)))), Method(), ())
    model = jax.eval_shape(ConceptModel.initialised, model, jax.random.key(0), shaped(2, 112, 1024))
    assert count(model.params) < 110_990_000  # the paper's

    state = jax.eval_shape(lambda params: State.initial(params, Optimiser(), 0), model.params)
    labels, places = Labels(shaped(1, 1, 4, 112), shaped(1, 1, 4, 112, dtype=bool)), shaped(1, 1, 4, dtype=int)
    batch = Batch(Rows(shaped(1, 1, 4, *latent), places, labels, places), Rows(None, places, labels, places))
    step = build_step(total_loss, Optimiser(), jax.local_devices()[:1])
    after, metrics = jax.eval_shape(step, state, Energies.of(model, diffusion, Vocabulary(())), batch, shaped())
    assert {leaf.dtype for leaf in jax.tree.leaves((after.params, metrics))} == {np.dtype("float32")}

    context, (unknown, directions) = (
        jax.eval_shape(ConceptModel.context, model, shaped(2, 112)),
        jax.eval_shape(linearise, model),
    )
    draw = functools.partial(sample_latents, guidance=7.5, eta=0.0, second_order=True, shape=latent)
    latents = jax.eval_shape(
        draw, diffusion, Conditioning(context), unknown, 0, np.arange(2), diffusion.schedule.timesteps(20)
    )
    vae = VAE(backbone.vae_network.parameter_shapes(), backbone.vae_network)
    assert jax.eval_shape(VAE.decode, vae, latents).shape == (2, 512, 512, 3)
    slopes = functools.partial(energy_slopes, weighted=True)
    assert jax.eval_shape(slopes, diffusion, latents, Grid.spanning(1000, 2, latent, 0), unknown, directions).shape == (
        2,
        112,
    )
    assert jax.eval_shape(probe_features, diffusion, unknown, latents).shape == (2, 19_200)


@pytest.mark.parametrize("family", MODELS)
def test_real_single_files_name_exactly_our_parameters(real_configs, family):
    backbone, file = Backbone(str(real_configs / MODELS[family])), object.__new__(SingleFile)
    names = (real_configs / f"single-file-names-{family}.txt").read_text().split()
    file.tensors = {name: Tensor(real_configs, name, (3, 3), np.ones((3, 3))) for name in names}
    backbone.source.file = file
    for part, ours in parameter_names(backbone).items():
        assert {name for name in backbone.tensors(part) if "position_ids" not in name} == ours
