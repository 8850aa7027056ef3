"""The noise schedule, and the one DDIM step that sampling, inversion, editing and imputation share."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.errors import InputError

Latents = Float[Array, "batch height width channels"]
Timestep = Int[Array, "..."] | int  # one for the whole batch, or one per row

CLEAN = -1  # the timestep of the finished image


class Schedule(struct.PyTreeNode):
    """`alphas[t]` is the share of signal variance left at timestep t; the last entry belongs to `CLEAN`."""

    alphas: Float[Array, " levels"]
    predicts_v: bool = struct.field(pytree_node=False)
    offset: int = struct.field(pytree_node=False)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Schedule":
        """From any diffusers scheduler's config. Only the noise levels are read: the sampler is always ours."""
        power = 2 if config.get("beta_schedule", "linear") == "scaled_linear" else 1
        start, end = config.get("beta_start", 1e-4), config.get("beta_end", 0.02)
        betas = np.linspace(start ** (1 / power), end ** (1 / power), config.get("num_train_timesteps", 1000)) ** power
        alphas = np.cumprod(1 - betas)
        alphas = np.append(alphas, 1 if config.get("set_alpha_to_one") else alphas[0])
        predicts_v = config.get("prediction_type") == "v_prediction"
        return cls(jnp.asarray(alphas, jnp.float32), predicts_v, config.get("steps_offset", 1))

    @property
    def length(self) -> int:
        return len(self.alphas) - 1

    def timesteps(self, steps: int, dense_at_end: bool = False) -> Int[Array, " points"]:
        """The timesteps that a sampler visits, from the noisiest down to `CLEAN`, in diffusers' "leading" spacing.

        That spacing skips the highest noise and ends in a large step, which cancels the gain of a second-order sampler.
        `dense_at_end` starts at the highest noise, and takes ever shorter steps.
        """
        if not 1 <= steps <= self.length - self.offset:
            raise InputError(f"{steps} sampling steps: use 1 to {self.length - self.offset}.")
        if dense_at_end:
            left = np.arange(steps, 0, -1)
            return jnp.asarray(np.append(left + (self.length - 1 - steps) * (left / steps) ** 1.5, CLEAN).astype(int))
        return jnp.asarray(np.append(np.arange(steps)[::-1] * (self.length // steps) + self.offset, CLEAN))

    def alpha(self, timestep: Timestep) -> Float[Array, "rows 1 1 1"]:
        return self.alphas[timestep].reshape(-1, 1, 1, 1)

    def add_noise(self, clean: Latents, noise: Latents, timestep: Timestep) -> Latents:
        alpha = self.alpha(timestep)
        return jnp.sqrt(alpha) * clean + jnp.sqrt(1 - alpha) * noise

    def to_noise(self, output: Latents, noisy: Latents, timestep: Timestep) -> Latents:
        """A network's output as a prediction of the noise, whichever of epsilon and v it was trained on."""
        if not self.predicts_v:
            return output
        alpha = self.alpha(timestep)
        return jnp.sqrt(alpha) * output + jnp.sqrt(1 - alpha) * noisy

    def step(
        self,
        latents: Latents,
        noise: Latents,
        start: Timestep,
        end: Timestep,
        eta: Float[Array, ""] | float = 0.0,
        fresh: Latents | None = None,
    ) -> Latents:
        """Move from `start` to `end`, either way: Eq. 3 and 13 going down, Eq. 39 going up.

        Eq. 39 as printed lacks the factor sqrt(alpha at t+1) on its second term. Going down, `eta` swaps part of the
        predicted noise for `fresh` noise.
        """
        before, after = self.alpha(start), self.alpha(end)
        clean = (latents - jnp.sqrt(1 - before) * noise) / jnp.sqrt(before)
        if fresh is None:
            return self.add_noise(clean, noise, end)
        variance = eta**2 * (1 - after) / (1 - before) * (1 - before / after)
        kept = jnp.sqrt(jnp.maximum(1 - after - variance, 0))
        return jnp.sqrt(after) * clean + kept * noise + jnp.sqrt(variance) * fresh
