"""Sampling that stays with a given image: editing it, and filling a part of it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.diffusion.sampling import Timesteps, draw_noise, sample
from ecdm_jax.diffusion.schedule import Latents, Schedule

Region = Float[Array, "#batch height width 1"]  # 1 where the latents may change


def edit(
    source: Denoiser,
    target: Denoiser,
    schedule: Schedule,
    clean: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
) -> Latents:
    """Sample under `target` with the noise that would make `source` retrace the image.

    Each pivot is the image under its own independent noise. Whatever a stochastic step under `source` lacks to reach
    the next pivot is added to the step under `target`, so equal denoisers return the image, with no optimisation.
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
    """Sample inside `region`, and hold the rest to `known`.

    Holding alone lets the two parts settle on different poses and skies. So each step also moves the region down
    the gradient of how far the model's guess at the clean image is from `known` outside it.
    """

    def held(latents: Array, timestep: Array) -> Array:
        alpha = schedule.alpha(timestep)
        implied = (latents - jnp.sqrt(alpha) * known) / jnp.sqrt(1 - alpha)

        def miss(latents: Array) -> tuple[Array, Array]:
            noise = denoise(latents, timestep)
            guess = (latents - jnp.sqrt(1 - alpha) * noise) / jnp.sqrt(alpha)
            return ((1 - region) * (guess - known) ** 2).sum() / 2, noise

        gradient, noise = jax.grad(miss, has_aux=True)(latents)
        return region * (noise + reconstruction_weight * jnp.sqrt(1 - alpha) * gradient) + (1 - region) * implied

    filled = sample(held, schedule, draw_noise(keys, known.shape[1:]), timesteps, 1.0, keys)
    return region * filled + (1 - region) * known
