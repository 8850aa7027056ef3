"""Denoisers: functions from noisy latents and a timestep to predicted noise."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.diffusion.schedule import Latents, Schedule, Timestep
from ecdm_jax.runtime.jit import per_image

Denoiser = Callable[[Array, Array], Array]


class Diffusion(struct.PyTreeNode):
    """A frozen UNet with its schedule: epsilon_theta in the paper."""

    unet: UNet
    schedule: Schedule

    @classmethod
    def of(cls, backbone: Backbone, gradient_checkpointing: bool = False) -> "Diffusion":
        unet = backbone.unet.replace(gradient_checkpointing=gradient_checkpointing or backbone.gradient_checkpointing)
        return cls(unet, Schedule.from_config(backbone.scheduler))

    def noise(self, latents: Latents, timestep: Timestep, conditioning: Conditioning) -> Latents:
        timesteps = jnp.broadcast_to(timestep, len(latents))
        return self.schedule.to_noise(self.unet(latents, timesteps, conditioning), latents, timesteps)

    def conditioned(self, conditioning: Conditioning) -> Denoiser:
        return lambda latents, timestep: self.noise(latents, timestep, conditioning)

    def guided(self, positive: Conditioning, negative: Conditioning, guidance: Float[Array, ""] | float) -> Denoiser:
        """Classifier-free guidance (Eq. 40), with both branches in one pass."""

        def denoise(latents: Array, timestep: Array) -> Array:
            both = Conditioning.joined(*(each.repeated(len(latents)) for each in (negative, positive)))
            base, wanted = jnp.split(self.noise(jnp.concatenate([latents, latents]), timestep, both), 2)
            return base + guidance * (wanted - base)

        return denoise


@per_image("latents", "timesteps", "prompts")
def predicted_noise(
    diffusion: Diffusion, latents: Latents, timesteps: Int[Array, " batch"], prompts: Conditioning
) -> Latents:
    return diffusion.noise(latents, timesteps, prompts)
