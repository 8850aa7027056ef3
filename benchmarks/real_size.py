"""One true step of training, generate and interpret at Stable Diffusion 2.1's size, with random weights."""

import argparse
import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from worlds import report, shared

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet, parameter_shapes
from ecdm_jax.backbone.vae import VAE
from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Method, Optimiser
from ecdm_jax.data.archives import unpacked
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.diffusion.schedule import Schedule
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.energy.probe import probe_features
from ecdm_jax.energy.reader import Grid, energy_slopes
from ecdm_jax.tasks.drawing import sample_latents
from ecdm_jax.training.objective import Batch, Rows, total_loss
from ecdm_jax.training.step import State, build_optimiser, build_step

TOKENS, WIDTH, CLASSES = 77, 1024, 20
RNG = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def random_weights(module: Any) -> Any:
    def draw(path: Any, leaf: Any) -> jax.Array:
        if path[-1].key == "kernel":
            return jnp.asarray(normal(*leaf.shape) * float(np.prod(leaf.shape[:-1])) ** -0.5, module.dtype)
        return jnp.full(leaf.shape, path[-1].key == "scale", module.dtype)

    return jax.tree.map_with_path(draw, parameter_shapes(module))


def concept_model(concepts: int) -> ConceptModel:
    rates = np.full(CLASSES, 1 / CLASSES), np.full(concepts, 0.3), RNG.random((CLASSES, 32, concepts)).round()
    constants = Constants(
        *map(jnp.asarray, (normal(TOKENS, WIDTH), normal(TOKENS, WIDTH), normal(CLASSES, WIDTH), *rates))
    )
    model = ConceptModel.assemble(None, constants, Vocabulary(tuple(map(str, range(concepts)))), Method(), ())
    model = model.initialised(jax.random.key(0), normal(2, concepts, WIDTH))
    report("trainable parameters", concepts=concepts, count=sum(leaf.size for leaf in jax.tree.leaves(model.params)))
    return model


def timed(name: str, work: Callable[[], Any]) -> Any:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
        raise SystemExit(f"{name} gave values that are not finite")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report(name, device=jax.devices()[0].device_kind, first_call_s=seconds[0], warm_s=seconds[1], host_peak_gb=peak)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--configs", help="a copy of stable-diffusion-2-1-base; its weights are not needed")
    arguments = parser.parse_args()
    folder = arguments.configs or unpacked(shared("data/stable_diffusion_configs.tar.gz")) / "stable-diffusion-2-1-base"
    backbone = Backbone(str(folder))
    shape = backbone.latent_shape(backbone.image_size(arguments.size))
    concept_model(6)
    model = concept_model(112)
    unet = UNet(random_weights(backbone.unet_module), backbone.unet_module)
    diffusion, vae = (
        Diffusion(unet, Schedule.from_config(backbone.scheduler)),
        VAE(random_weights(backbone.vae_module), backbone.vae_module),
    )

    optimiser = build_optimiser(Optimiser(), 100)
    state, step = (
        State.initial(model.params, optimiser, jax.random.key(0)),
        build_step(total_loss, optimiser, jax.local_devices()[:1]),
    )
    vectors, first = model.constants.prototypes[:1, :1], np.zeros((1, 1), int)
    labels = Labels(vectors, np.ones(vectors.shape, bool))
    batch = Batch(Rows(normal(1, 1, *shape), labels, first), Rows(first, labels, first))
    model = model.replace(
        params=timed("a training step, batch 1", lambda: step(state, (model, diffusion), batch))[0].params
    )

    keys, path, empty = example_keys(0, jnp.arange(1)), diffusion.schedule.path(1), model.constants.empty[None]
    latents = timed(
        "a guided step",
        lambda: sample_latents(diffusion, model.context(vectors[0]), empty, keys, path, 3.0, 0.0, shape),
    )
    latents = timed("decoding and encoding", lambda: vae.encode(vae.decode(latents)))
    grid = Grid.spanning(diffusion.schedule.length, 1, shape, 0)
    timed("interpret: the slopes at one timestep", lambda: energy_slopes(model, diffusion, grid, latents))
    timed("interpret: the probe's pass", lambda: probe_features(model, diffusion, latents))


if __name__ == "__main__":
    main()
