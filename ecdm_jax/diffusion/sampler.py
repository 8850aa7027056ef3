"""Draw images from contexts: our own, or an inspected model's prompts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Sampling
from ecdm_jax.data.images import to_image
from ecdm_jax.diffusion.denoiser import Context, Diffusion
from ecdm_jax.diffusion.sampling import Path, draw_noise, example_keys, sample
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.jit import per_image
from ecdm_jax.tasks.common.loaded_run import Trained

MAX_IMAGES = 20_000  # from one call, which returns them all in memory


def check_draws(count: int, seed: int) -> None:
    if not 1 <= count <= MAX_IMAGES:
        raise InputError(f"That asks for {count} images. One call makes 1 to {MAX_IMAGES:,}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed is {seed}, but must be from 0 to {2**31 - 1}.")


@per_image("context", "indices", static=("shape",), stored=True)
def sample_latents(
    diffusion: Diffusion,
    context: Context,
    away_from: Context,
    seed: Any,
    indices: Int[Array, " batch"],
    path: Path,
    guidance: Any,
    eta: Any,
    second_order: Any,
    shape: tuple[int, ...],
) -> Float[Array, "batch height width channels"]:
    """Eq. 13 from pure noise, with classifier-free guidance."""
    denoise, keys = diffusion.guided(context, away_from, guidance), example_keys(seed, indices)
    return sample(denoise, diffusion.schedule, draw_noise(keys, shape), path, eta, keys, second_order)


@dataclasses.dataclass(frozen=True)
class Painter:
    """A model with its sampler settings. Example i has the same noise under a seed, whatever else is drawn."""

    backbone: Backbone
    sampling: Sampling
    size: tuple[int, int]
    batch_size: int
    seed: int

    @classmethod
    def of(cls, trained: Trained, sampling: Sampling, seed: int, size: tuple[int, int] | None = None) -> "Painter":
        return cls(trained.backbone, sampling, size or trained.size, trained.batch_size(size), seed)

    def latents(self, context_of: Any, conditions: np.ndarray, away_from: Any, indices: np.ndarray) -> np.ndarray:
        """`context_of` turns a batch of `conditions` into contexts, so only one batch of those exists at a time."""
        diffusion, shape = Diffusion.of(self.backbone), self.backbone.latent_shape(self.size)
        second_order, away_from = self.sampling.sampler == "dpm++", np.asarray(away_from)[None]
        path = diffusion.schedule.path(self.sampling.steps, graded=second_order)
        options = float(self.sampling.guidance), float(self.sampling.eta), second_order

        def draw(batch: np.ndarray, places: np.ndarray) -> np.ndarray:
            context = np.asarray(context_of(batch))
            return sample_latents(diffusion, context, away_from, self.seed, places, path, *options, shape)

        return in_batches(draw, conditions, indices, size=self.batch_size, label="Drawing")

    def pictures(self, latents: np.ndarray) -> list[Image.Image]:
        chunks = (latents[start : start + 64] for start in range(0, len(latents), 64))
        return [to_image(values) for chunk in chunks for values in self.backbone.decode(chunk)]

    def from_concepts(
        self, trained: Trained, vectors: Float[np.ndarray, "count concepts"], indices: Int[np.ndarray, " count"]
    ) -> Float[np.ndarray, "count height width channels"]:
        return self.latents(trained.model.context, vectors, trained.model.constants.empty, indices)

    def from_prompts(self, prompts: Sequence[str], negative_prompt: str = "", first: int = 0) -> list[Image.Image]:
        """The examples from `first` on."""
        distinct, choices = np.unique(prompts, return_inverse=True)
        contexts, indices = self.backbone.embed([*map(str, distinct), negative_prompt]), first + np.arange(len(prompts))
        return self.pictures(self.latents(lambda rows: contexts[rows], choices, contexts[-1], indices))


def inspected_painter(trained: Trained, inspected: Backbone, sampling: Sampling, seed: int) -> Painter:
    """An inspected model draws at its own size. Its images reach the reader as pixels."""
    size = inspected.image_size()
    return Painter(inspected, sampling, size, trained.batch_size(size), seed)
