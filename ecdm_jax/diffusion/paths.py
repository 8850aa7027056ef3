"""The sampler's steps for each image, recorded. They may be steered towards one prompt, and from another."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampler import Sampler
from ecdm_jax.diffusion.sampling import draw_noise, example_keys, sample_and_record
from ecdm_jax.runtime.batching import in_batches, in_threads
from ecdm_jax.runtime.jit import per_image

STEPS = 10  # of each path

Terms = Callable[[np.ndarray], tuple[Conditioning, ...]]  # of these rows: their own, and maybe towards and away


class Paths(NamedTuple):
    """For each image: its steps, with the noise that was predicted there for it and under the negative prompt."""

    final: Any
    latents: Any
    timesteps: Any
    positive: Any
    negative: Any

    def rows(self, indices: Any) -> "Paths":
        return Paths(*(array[indices] for array in self))


class Steering(NamedTuple):
    """How hard an image is steered, and from which share of the noise schedule on down.

    `away` is the weight of the term to steer away from. The image's own term takes the rest.
    """

    strength: Any = 1.0
    start: Any = 1.0
    away: Any = 1.0


@per_image("terms", "indices", "timesteps", "steering", static=("shape",))
def record_paths(
    diffusion: Diffusion,
    terms: tuple[Conditioning, ...],
    negative: Conditioning,
    seed: Any,
    indices: Int[Array, " batch"],
    timesteps: Int[Array, "batch points"],
    guidance: Any,
    steering: Steering,
    shape: tuple[int, ...],
) -> Paths:
    """It predicts under the first term. With three, it adds the second's less the third's, as Concept Sliders do."""
    branches = Conditioning.joined(*(each.repeated(len(indices)) for each in (negative, *terms)))

    def denoise(latents: Array, timestep: Array) -> tuple[Array, Any]:
        copies = 1 + len(terms)
        noises = diffusion.noise(jnp.concatenate([latents] * copies), jnp.tile(timestep, copies), branches)
        base, wanted, *edit = jnp.split(noises, copies)
        if edit:
            strength = steering.strength * (timestep <= steering.start * diffusion.schedule.length)
            away = steering.away[:, None, None, None]
            wanted += strength[:, None, None, None] * (edit[0] - away * edit[1] - (1 - away) * wanted)
        return base + guidance * (wanted - base), (latents, timestep, wanted, base)

    start = draw_noise(example_keys(seed, indices), shape)
    final, steps = sample_and_record(denoise, diffusion.schedule, start, timesteps.T, second_order=True)
    return Paths(final, *(each.swapaxes(0, 1) for each in steps))


class PathSampler:
    """An image's path depends on its index alone, and not on the batch. Every batch is full, so one program serves."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.backbone = sampler, sampler.backbone
        self.diffusion, self.shape = Diffusion.of(sampler.backbone), sampler.backbone.latent_shape(sampler.size)
        self._grid = np.asarray(self.diffusion.schedule.timesteps(STEPS, dense_at_end=True))
        self._embedded: dict[str, Conditioning] = {}
        self._used = 0

    def new_indices(self, count: int) -> np.ndarray:
        """Of noise that no image of this sampler has had yet."""
        self._used += count
        return np.arange(self._used - count, self._used)

    def noise(self, indices: np.ndarray) -> Float[np.ndarray, "images cells"]:
        """What these images start from."""

        def start(part: np.ndarray) -> Array:
            return draw_noise(example_keys(self.sampler.seed, jnp.asarray(part)), self.shape)

        noise = in_batches(start, indices[self.padded(len(indices))], size=self.sampler.batch_size)
        return noise[: len(indices)].reshape(len(indices), -1)

    def embedded(self, prompts: Sequence[str] | np.ndarray) -> Conditioning:
        if new := sorted({str(prompt) for prompt in prompts} - self._embedded.keys()):
            rows = self.backbone.conditioning(new)
            self._embedded |= {prompt: rows.rows(row) for row, prompt in enumerate(new)}
        return jax.tree.map(lambda *rows: np.stack(rows), *(self._embedded[prompt] for prompt in prompts))

    def of_prompts(self, prompts: np.ndarray, indices: np.ndarray) -> Paths:
        return self.draw(lambda rows: (self.embedded(prompts[rows]),), indices)

    def draw(self, terms: Terms, indices: np.ndarray, steering: Steering | None = None) -> Paths:
        """Each image has timesteps of its own, so that what is learned from the paths suits any sampler's."""
        sampler, negative = self.sampler, self.embedded([self.sampler.negative_prompt])
        each = Steering(*(np.broadcast_to(np.float32(x), len(indices)) for x in steering or Steering()))
        timesteps, guidance = np.stack([*map(self._timesteps, indices.tolist())]), sampler.sampling.scale

        def draw(rows: np.ndarray) -> Paths:
            given = terms(rows)

            def record(part: np.ndarray) -> Paths:
                own, images = tuple(term.rows(part) for term in given), rows[part]
                steered = Steering(*(setting[images] for setting in each))
                return record_paths(
                    self.diffusion, own, negative, sampler.seed, indices[images], timesteps[images], guidance, steered,
                    self.shape,
                )  # fmt: skip

            return in_threads(record)(np.arange(len(rows)))

        paths = in_batches(
            draw, self.padded(len(indices)), size=sampler.batch_size, label="Drawing examples", across_hosts=True
        )
        return paths.rows(slice(len(indices)))

    def pictures(self, paths: Paths) -> list[Image.Image]:
        return self.sampler.pictures(paths.final[self.padded(len(paths.final))])[: len(paths.final)]

    def padded(self, count: int) -> np.ndarray:
        """The rows, with the last repeated until they fill a batch."""
        return np.minimum(np.arange(max(count, self.sampler.batch_size)), count - 1)

    def _timesteps(self, index: int) -> np.ndarray:
        timesteps, offset = self._grid.copy(), np.random.default_rng(index).uniform(-0.5, 0.5)
        timesteps[1:-1] += (offset * np.diff(self._grid)[1:]).astype(int)
        return timesteps
