"""Sampling that stays with a given image: editing it, and filling a part of it.

These loops run in Python, so that a denoiser can work on a long image square by square.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.diffusion.sampling import Timesteps, draw_noise
from ecdm_jax.diffusion.schedule import Latents, Schedule

Region = Float[Array, "#batch height width 1"]  # 1 where the latents may change

LONGEST_PULL = 4.0  # see `steered_noise`


def guided_where_it_differs(old: Denoiser, new: Denoiser, guidance: float, threshold: float) -> Denoiser:
    """Guidance from an old prediction to a new one, masked by their own difference, as in LEDITS++.

    A cell keeps the old one unless the difference there is at least `threshold` times the largest in its image.
    """
    return lambda *noisy: _masked_guidance(old(*noisy), new(*noisy), guidance, threshold)


@jax.jit
def _masked_guidance(old: Array, new: Array, guidance: Any, threshold: Any) -> Array:
    size = jnp.linalg.norm(new - old, axis=-1, keepdims=True)
    return old + guidance * (new - old) * (size >= threshold * size.max((1, 2), keepdims=True))


def edit(
    source: Denoiser,
    target: Denoiser,
    schedule: Schedule,
    clean: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
    skipped: int = 0,
) -> Latents:
    """Edit by edit-friendly DDPM inversion (Huberman-Spiegelglas et al., 2024).

    The image is noised independently to every timestep. From those pivots follows the noise that would make sampling
    under `source` pass through them. Sampling under `target` uses that same noise, so equal denoisers return the image.
    The first `skipped` steps, in which the layout is decided, are left out.
    """
    latents = pivot = _pivot(schedule, clean, timesteps, keys, skipped)
    for index in range(skipped + 1, len(timesteps)):
        start = timesteps[index - 1]
        # Both steps add the same fresh noise, which cancels.
        wanted = _step(schedule, latents, target(latents, start), timesteps, keys, index)
        usual = _step(schedule, pivot, source(pivot, start), timesteps, keys, index)
        pivot = _pivot(schedule, clean, timesteps, keys, index)
        latents = pivot + region * (wanted - usual)
    return latents


@jax.jit
def _pivot(schedule: Schedule, clean: Array, timesteps: Array, keys: Array, index: Any) -> Array:
    noised = schedule.add_noise(clean, draw_noise(keys, clean.shape[1:], index), timesteps[index])
    return jnp.where(index == len(timesteps) - 1, clean, noised)


@jax.jit
def _step(schedule: Schedule, latents: Array, noise: Array, timesteps: Array, keys: Array, index: Any) -> Array:
    """DDPM's, to the timestep at `index`."""
    fresh = draw_noise(keys, latents.shape[1:], index)
    return schedule.step(latents, noise, timesteps[index - 1], timesteps[index], 1.0, fresh)


def inpaint(
    steered: Denoiser,
    schedule: Schedule,
    known: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
) -> Latents:
    """Sample inside `region`, and keep `known` outside it. `steered` gives `steered_noise`."""
    latents = draw_noise(keys, known.shape[1:])
    for index in range(1, len(timesteps)):
        latents = _step(schedule, latents, steered(latents, timesteps[index - 1]), timesteps, keys, index)
    return region * latents + (1 - region) * known


def steered_noise(
    denoise: Denoiser,
    schedule: Schedule,
    known: Latents,
    region: Region,
    reconstruction_weight: Any,
    latents: Latents,
    timestep: Array,
) -> Latents:
    """Outside `region`, the noise that leads to `known`. Inside, a prediction that is steered to suit that.

    Keeping alone lets the two parts settle on different poses and skies. So this uses reconstruction guidance (Ho et
    al., 2022): it follows the gradient of the predicted clean image's error outside the region.

    That gradient grows with the number of cells that share a colour, so on a large image it would overshoot. It may
    move the prediction inside the region by at most `LONGEST_PULL` times the error outside, both as RMS over cells.
    """
    alpha = schedule.alpha(timestep)
    implied = (latents - jnp.sqrt(alpha) * known) / jnp.sqrt(1 - alpha)

    def rms(values: Array, where: Array) -> Array:
        cells = jnp.maximum(where.sum((1, 2, 3), keepdims=True), 1)
        return jnp.sqrt((where * values**2).sum((1, 2, 3), keepdims=True) / cells)

    def miss(latents: Array) -> tuple[Array, tuple[Array, Array]]:
        noise = denoise(latents, timestep)
        error = (latents - jnp.sqrt(1 - alpha) * noise) / jnp.sqrt(alpha) - known
        return ((1 - region) * error**2).sum() / 2, (noise, error)

    gradient, (noise, error) = jax.grad(miss, has_aux=True)(latents)
    pull = reconstruction_weight * (1 - alpha) / jnp.sqrt(alpha) * gradient  # on the predicted clean image
    pull *= jnp.minimum(1, LONGEST_PULL * rms(error, 1 - region) / (rms(pull, region) + 1e-12))
    return region * (noise + jnp.sqrt(alpha / (1 - alpha)) * pull) + (1 - region) * implied
