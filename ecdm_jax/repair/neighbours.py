"""Which neighbours of a mended prompt can be held.

A LoRA cannot part two prompts by much more than the model does. If the model takes a neighbour for the mended prompt
itself, holding it would only undo the repair. It shares the fault, so it may share the repair.
"""

from collections.abc import Mapping

import numpy as np

from ecdm_jax.diffusion.denoiser import predicted_noise
from ecdm_jax.diffusion.paths import Paths, PathSampler
from ecdm_jax.repair.lora import ALPHA_FLOOR
from ecdm_jax.runtime.batching import in_batches, in_threads

POINTS = 32  # of the changed paths, at which the predictions are compared
APART = 0.5  # of the change to the mended prompt's predictions


def told_apart(original: PathSampler, neighbours: Mapping[str, str], changed: Mapping[str, Paths]) -> list[str]:
    """`neighbours` has the mended prompt of each, and `changed` has the paths that each of those is to take."""
    found = []
    for prompt, paths in changed.items():
        if own := [neighbour for neighbour, mended in neighbours.items() if mended == prompt]:
            change, *distances = _distances(original, paths, prompt, own)
            found += [x for x, distance in zip(own, distances, strict=True) if distance >= APART * change]
    return found


def _distances(original: PathSampler, paths: Paths, prompt: str, others: list[str]) -> list[float]:
    """From the original's predictions under the prompt: to those of the paths, and to its own under the others."""
    rows = np.random.default_rng(0).permutation(paths.timesteps.size)[:POINTS]
    latents, timesteps, wanted = (np.concatenate(x)[rows] for x in (paths.latents, paths.timesteps, paths.positive))
    weights = 1 / np.maximum(np.asarray(original.diffusion.schedule.alphas)[timesteps], ALPHA_FLOOR)

    def under(text: str) -> np.ndarray:
        conditioning = original.embedded([text])

        def predict(points: np.ndarray, levels: np.ndarray) -> np.ndarray:
            return predicted_noise(original.diffusion, points, levels, conditioning.rows(np.zeros(len(points), int)))

        return in_batches(in_threads(predict), latents, timesteps, size=original.sampler.batch_size)

    own = under(prompt)
    return [float(np.sqrt(weights @ ((x - own) ** 2).mean((1, 2, 3)))) for x in (wanted, *map(under, others))]
