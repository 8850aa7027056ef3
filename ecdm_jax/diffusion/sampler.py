"""`Sampler`: draws any number of images from prompts or from other conditioning, in batches."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Sampling
from ecdm_jax.data.pictures.images import to_pixels
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import Timesteps, draw_noise, example_keys, sample
from ecdm_jax.runtime.batching import in_batches, in_threads
from ecdm_jax.runtime.jit import per_image


@per_image("positive", "indices", static=("shape",))
def sample_latents(
    diffusion: Diffusion,
    positive: Conditioning,
    negative: Conditioning,
    seed: Any,
    indices: Int[Array, " batch"],
    timesteps: Timesteps,
    guidance: Any,
    eta: Any,
    second_order: Any,
    shape: tuple[int, ...],
) -> Float[Array, "batch height width channels"]:
    """Eq. 13 from pure noise, with classifier-free guidance."""
    denoise, keys = diffusion.guided(positive, negative, guidance), example_keys(seed, indices)
    return sample(denoise, diffusion.schedule, draw_noise(keys, shape), timesteps, eta, keys, second_order)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """A model with its sampler settings. Example i has the same noise under a seed, whatever else is drawn."""

    backbone: Backbone
    sampling: Sampling
    size: tuple[int, int]
    batch_size: int
    seed: int
    negative_prompt: str = ""
    across_hosts: bool = True  # whether all hosts make the same calls, and share the batches

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Image.Image]:
        """One image for each prompt. Its noise comes from its entry in `seeds`, folded into `self.seed`."""
        distinct, choices = np.unique(prompts, return_inverse=True)
        embedded = self.backbone.conditioning([*map(str, distinct), self.negative_prompt])
        return self.pictures(self.latents(embedded.rows, choices, embedded.rows(np.array([-1])), np.array(seeds)))

    def latents(
        self,
        condition: Callable[[np.ndarray], Conditioning],
        requests: np.ndarray,
        negative: Conditioning,
        indices: np.ndarray,
    ) -> np.ndarray:
        """`condition` is called on one batch of `requests` at a time, because conditioning takes much memory."""
        diffusion, shape = Diffusion.of(self.backbone), self.backbone.latent_shape(self.size)
        second_order = self.sampling.sampler == "dpm++"
        timesteps = diffusion.schedule.timesteps(self.sampling.steps, dense_at_end=second_order)
        guidance, eta = self.sampling.scale, float(self.sampling.eta)

        def draw(batch: np.ndarray, places: np.ndarray) -> np.ndarray:
            return sample_latents(
                diffusion, condition(batch), negative, self.seed, places, timesteps, guidance, eta, second_order, shape
            )

        return in_batches(
            in_threads(draw), requests, indices, size=self.batch_size, label="Drawing", across_hosts=self.across_hosts
        )

    def pictures(self, latents: np.ndarray) -> list[Image.Image]:
        def decode(batch: np.ndarray) -> np.ndarray:
            return to_pixels(self.backbone.decode(batch))

        return [
            Image.fromarray(x)
            for x in in_batches(decode, latents, size=self.batch_size, across_hosts=self.across_hosts)
        ]
