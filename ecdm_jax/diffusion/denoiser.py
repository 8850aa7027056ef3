"""Denoisers: functions from noisy latents and a timestep to predicted noise."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.diffusion.schedule import Latents, Schedule, Timestep

Context = Float[Array, "#batch tokens context"]
Denoiser = Callable[[Array, Array], Array]


class Diffusion(struct.PyTreeNode):
    """A frozen UNet with its schedule: epsilon_theta in the paper."""

    unet: UNet
    schedule: Schedule

    @classmethod
    def of(cls, backbone: Backbone) -> "Diffusion":
        return cls(backbone.unet, Schedule.from_config(backbone.scheduler))

    def noise(self, latents: Latents, timestep: Timestep, context: Context) -> Latents:
        timesteps = jnp.broadcast_to(timestep, len(latents))
        output = self.unet(latents, timesteps, _for_each(context, latents))
        return self.schedule.to_noise(output, latents, timesteps)

    def conditioned(self, context: Context) -> Denoiser:
        return lambda latents, timestep: self.noise(latents, timestep, context)

    def guided(self, context: Context, away_from: Context, guidance: Float[Array, ""] | float) -> Denoiser:
        """Classifier-free guidance (Eq. 40), with both branches in one pass."""

        def denoise(latents: Array, timestep: Array) -> Array:
            contexts = jnp.concatenate([_for_each(away_from, latents), _for_each(context, latents)])
            base, wanted = jnp.split(self.noise(jnp.concatenate([latents, latents]), timestep, contexts), 2)
            return base + guidance * (wanted - base)

        return denoise


def _for_each(context: Array, latents: Array) -> Array:
    return jnp.broadcast_to(context, (len(latents), *context.shape[1:]))
