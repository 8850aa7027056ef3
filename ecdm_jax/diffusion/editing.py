"""Sampling that stays with a given image: editing it, and filling a part of it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.diffusion.sampling import Timesteps, draw_noise, sample
from ecdm_jax.diffusion.schedule import Latents, Schedule

Region = Float[Array, "#batch height width 1"]  # 1 where the latents may change

LONGEST_PULL = 4.0  # see `inpaint`


def with_window(denoise: Denoiser, starts: Int[Array, " batch"]) -> Denoiser:
    """For latents that are not square. `starts` places a square on each one's long side, and it is denoised alone.

    A model is best at the framing that it was trained on. Outside the square, the whole image's prediction holds.
    """

    def windowed(latents: Array, timestep: Array) -> Array:
        whole, (height, width) = denoise(latents, timestep), latents.shape[1:3]
        if height == width:
            return whole
        axis, side = int(width > height), min(height, width)
        squares = jax.vmap(lambda x, start: jax.lax.dynamic_slice_in_dim(x, start, side, axis))(latents, starts)
        put_back = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=axis)
        return jax.vmap(put_back)(whole, denoise(squares, timestep), starts)

    return windowed


def guided_where_it_differs(both: Denoiser, guidance: Any, threshold: Any) -> Denoiser:
    """Guidance from an old prediction to a new one, masked by their own difference, as in LEDITS++.

    `both` takes the batch twice, and gives the old predictions and then the new. A cell keeps the old one unless the
    difference there is at least `threshold` times the largest in its image.
    """

    def denoise(latents: Array, timestep: Array) -> Array:
        old, new = jnp.split(both(jnp.concatenate([latents, latents]), timestep), 2)
        size = jnp.linalg.norm(new - old, axis=-1, keepdims=True)
        return old + guidance * (new - old) * (size >= threshold * size.max((1, 2), keepdims=True))

    return denoise


def edit(
    source: Denoiser,
    target: Denoiser,
    schedule: Schedule,
    clean: Latents,
    timesteps: Timesteps,
    keys: Key[Array, " batch"],
    region: Region,
    skipped: Any = 0,
) -> Latents:
    """Edit by edit-friendly DDPM inversion (Huberman-Spiegelglas et al., 2024).

    The image is noised independently to every timestep. From those pivots follows the noise that would make sampling
    under `source` pass through them. Sampling under `target` uses that same noise, so equal denoisers return the image.
    The first `skipped` steps, in which the layout is decided, are left out.
    """

    def pivot(index: Any) -> Array:
        noised = schedule.add_noise(clean, draw_noise(keys, clean.shape[1:], index), timesteps[index])
        return jnp.where(index == len(timesteps) - 1, clean, noised)

    def step(index: Any, latents: Array) -> Array:
        def mean(denoise: Denoiser, start: Array) -> Array:
            noise = denoise(start, timesteps[index - 1])
            return schedule.step(
                start, noise, timesteps[index - 1], timesteps[index], eta=1.0, fresh=jnp.zeros_like(start)
            )

        return pivot(index) + region * (mean(target, latents) - mean(source, pivot(index - 1)))

    return jax.lax.fori_loop(skipped + 1, len(timesteps), step, pivot(skipped))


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
