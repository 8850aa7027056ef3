"""Null-text optimisation (App. D.1, step 2)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import Timesteps, Trajectory

LEARNING_RATE = 1e-2


def replay(
    diffusion: Diffusion,
    pivots: Trajectory,
    timesteps: Timesteps,
    prompt: Conditioning,
    empty: Conditioning,
    guidance: Float[Array, ""] | float,
    iterations: int,
) -> Trajectory:
    """Sample with guidance from the first pivot, tuning each image's empty-prompt context to land on the next one."""
    optimiser = optax.adam(LEARNING_RATE)

    def step(carry: tuple[Array, Array], point: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (latents, null), (start, end, pivot) = carry, point
        wanted = diffusion.noise(latents, start, prompt)

        def miss(null: Array) -> tuple[Array, Array]:
            base = diffusion.noise(latents, start, empty.replace(context=null))
            landed = diffusion.schedule.step(latents, base + guidance * (wanted - base), start, end)
            return ((landed - pivot) ** 2).mean((1, 2, 3)).sum(), landed

        def tune(_: Array, state: Any) -> Any:
            gradient, _ = jax.grad(miss, has_aux=True)(state[0])
            updates, moments = optimiser.update(gradient, state[1])
            return state[0] + updates, moments

        null, _ = jax.lax.fori_loop(0, iterations, tune, (null, optimiser.init(null)))
        landed = miss(null)[1]
        return (landed, null), landed

    null = empty.repeated(pivots.shape[1]).context
    _, visited = jax.lax.scan(step, (pivots[0], null), (timesteps[:-1], timesteps[1:], pivots[1:]))
    return jnp.concatenate([pivots[:1], visited])
