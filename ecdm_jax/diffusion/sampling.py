"""Sampling by DDIM or DPM-Solver++, and inversion as DDIM's mirror."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.diffusion.schedule import Latents, Schedule

Timesteps = Int[Array, " points"]
Trajectory = Float[Array, "points batch height width channels"]


def example_keys(seed: Int[Array, ""] | int, indices: Int[Array, " batch"]) -> Key[Array, " batch"]:
    """Example i owns `fold_in(key, i)`, so its result does not depend on the batch that it is in."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)


def draw_noise(keys: Key[Array, " batch"], shape: tuple[int, ...], stream: Int[Array, ""] | int = 0) -> Latents:
    """Standard noise for each example. Different streams are independent."""
    return jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, stream), shape))(keys)


def sample(
    denoise: Denoiser,
    schedule: Schedule,
    latents: Latents,
    timesteps: Timesteps,
    eta: Float[Array, ""] | float = 0.0,
    keys: Key[Array, " batch"] | None = None,
    second_order: Bool[Array, ""] | bool = False,
) -> Latents:
    """Denoise from the first timestep to the last (Eq. 13). `keys` supply the noise that `eta` adds."""
    return sample_and_record(lambda *x: (denoise(*x), None), schedule, latents, timesteps, eta, keys, second_order)[0]


def sample_and_record(
    denoise: Callable[[Array, Array], tuple[Array, Any]],
    schedule: Schedule,
    latents: Latents,
    timesteps: Int[Array, "points *batch"],
    eta: Float[Array, ""] | float = 0.0,
    keys: Key[Array, " batch"] | None = None,
    second_order: Bool[Array, ""] | bool = False,
) -> tuple[Latents, Any]:
    """`sample`, with a denoiser that also returns something to record. The records are stacked by step.

    `second_order` is DPM-Solver++(2M) (Lu et al., 2022): DDIM's step, with the predicted clean image extrapolated from
    the previous one. The last two steps stay first-order, as their lengths in log SNR differ much from the others'.
    """
    lengths = jnp.diff(jax.scipy.special.logit(schedule.alphas[timesteps]), axis=0)

    def step(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Any]:
        (latents, last_guess), start, end = carry, timesteps[index - 1], timesteps[index]
        (noise, record), alpha = denoise(latents, start), schedule.alpha(start)
        guess = (latents - jnp.sqrt(1 - alpha) * noise) / jnp.sqrt(alpha)
        extrapolates = second_order & (index > 1) & (index < len(timesteps) - 2)
        lead = jnp.where(extrapolates, lengths[index - 1] / (2 * lengths[index - 2]), 0).reshape(-1, 1, 1, 1)
        noise -= jnp.sqrt(alpha / (1 - alpha)) * lead * (guess - last_guess)
        fresh = None if keys is None else draw_noise(keys, latents.shape[1:], index)
        return (schedule.step(latents, noise, start, end, eta, fresh), guess), record

    (clean, _), records = jax.lax.scan(step, (latents, jnp.zeros_like(latents)), jnp.arange(1, len(timesteps)))
    return clean, records


def invert(
    denoise: Denoiser, schedule: Schedule, clean: Latents, timesteps: Timesteps, refinements: int = 0
) -> Trajectory:
    """The pivots: latents at each point of `timesteps`, found by taking `sample`'s steps backwards (Eq. 39).

    Eq. 39 predicts the noise where the step starts, but sampling predicts it where the step ends. Each refinement
    predicts it again at the end point; at the fixed point, sampling retraces the pivots exactly.
    """

    def step(latents: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        start, end = ends

        def refine(_: Array, guess: Array) -> Array:
            return schedule.step(latents, denoise(guess, end), start, end)

        pivot = jax.lax.fori_loop(0, refinements + 1, refine, latents)
        return pivot, pivot

    _, pivots = jax.lax.scan(step, clean, (timesteps[1:], timesteps[:-1]), reverse=True)
    return jnp.concatenate([pivots, clean[None]])
