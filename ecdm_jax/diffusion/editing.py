"""Sampling that stays with a given image: editing it, and filling a part of it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.diffusion.sampling import Timesteps, draw_noise, sample
from ecdm_jax.diffusion.schedule import Latents, Schedule

Region = Float[Array, "#batch height width 1"]  # 1 where the latents may change

LONGEST_PULL = 4.0  # see `inpaint`


def edit(
    source: Denoiser,
    target: Denoiser,
    schedule: Schedule,
    clean: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
) -> Latents:
    """Edit by edit-friendly DDPM inversion (Huberman-Spiegelglas et al., 2024).

    The image is noised independently to every timestep. From those pivots follows the noise that would make sampling
    under `source` pass through them. Sampling under `target` uses that same noise, so equal denoisers return the image.
    """

    def pivot(index: Any) -> Array:
        noised = schedule.add_noise(clean, draw_noise(keys, clean.shape[1:], index), timesteps[index])
        return jnp.where(index == len(timesteps) - 1, clean, noised)

    def step(latents: Array, index: Array) -> tuple[Array, None]:
        def mean(denoise: Denoiser, start: Array) -> Array:
            noise = denoise(start, timesteps[index - 1])
            return schedule.step(
                start, noise, timesteps[index - 1], timesteps[index], eta=1.0, fresh=jnp.zeros_like(start)
            )

        return pivot(index) + region * (mean(target, latents) - mean(source, pivot(index - 1))), None

    return jax.lax.scan(step, pivot(0), jnp.arange(1, len(timesteps)))[0]


def inpaint(
    denoise: Denoiser,
    schedule: Schedule,
    known: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
    reconstruction_weight: Any,
) -> Latents:
    """Sample inside `region`, and keep `known` outside it.

    Keeping alone lets the two parts settle on different poses and skies. So each step also uses reconstruction guidance
    (Ho et al., 2022): it follows the gradient of the predicted clean image's error outside the region.

    That gradient grows with the number of cells that share a colour, so on a large image it would overshoot. It may
    move the prediction inside the region by at most `LONGEST_PULL` times the error outside, both as RMS over cells.
    """

    def rms(values: Array, where: Array) -> Array:
        cells = jnp.maximum(where.sum((1, 2, 3), keepdims=True), 1)
        return jnp.sqrt((where * values**2).sum((1, 2, 3), keepdims=True) / cells)

    def held(latents: Array, timestep: Array) -> Array:
        alpha = schedule.alpha(timestep)
        implied = (latents - jnp.sqrt(alpha) * known) / jnp.sqrt(1 - alpha)

        def miss(latents: Array) -> tuple[Array, tuple[Array, Array]]:
            noise = denoise(latents, timestep)
            error = (latents - jnp.sqrt(1 - alpha) * noise) / jnp.sqrt(alpha) - known
            return ((1 - region) * error**2).sum() / 2, (noise, error)

        gradient, (noise, error) = jax.grad(miss, has_aux=True)(latents)
        pull = reconstruction_weight * (1 - alpha) / jnp.sqrt(alpha) * gradient  # on the predicted clean image
        pull *= jnp.minimum(1, LONGEST_PULL * rms(error, 1 - region) / (rms(pull, region) + 1e-12))
        return region * (noise + jnp.sqrt(alpha / (1 - alpha)) * pull) + (1 - region) * implied

    filled = sample(held, schedule, draw_noise(keys, known.shape[1:]), timesteps, 1.0, keys)
    return region * filled + (1 - region) * known
