"""A small classifier on pixels, trained apart from ECDM, that says which concepts a picture shows."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization
from PIL import Image

from ecdm_jax.batching import in_batches
from ecdm_jax.images import fit, to_values
from ecdm_jax.storage import cached

SIZE, BATCH, SHIFT = (64, 64), 64, 3


class Network(nn.Module):
    concepts: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        for width, stride in ((24, 2), (48, 2), (64, 2), (64, 1), (96, 2)):
            pixels = nn.relu(nn.LayerNorm()(nn.Conv(width, (3, 3), stride)(pixels)))
        return nn.Dense(self.concepts)(pixels.reshape(len(pixels), -1) / 4)


def _augment(key: jax.Array, image: jax.Array) -> jax.Array:
    flip, shift, tint, grain = jax.random.split(key, 4)
    image = jnp.where(jax.random.bernoulli(flip), image[:, ::-1], image)
    padded = jnp.pad(image, ((SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)), "edge")
    image = jax.lax.dynamic_slice(padded, (*jax.random.randint(shift, (2,), 0, 2 * SHIFT + 1), 0), image.shape)
    return image * (1 + 0.1 * jax.random.normal(tint)) + 0.05 * jax.random.normal(grain, (3,))


def _train(pixels: np.ndarray, labels: np.ndarray, steps: int) -> Any:
    network, rng = Network(labels.shape[1]), np.random.default_rng(0)
    optimiser = optax.adamw(optax.warmup_cosine_decay_schedule(0, 2e-3, 50, steps), weight_decay=0.1)

    @jax.jit
    def step(params: Any, moments: Any, batch: jax.Array, targets: jax.Array, index: int) -> Any:
        batch = jax.vmap(_augment)(jax.random.split(jax.random.key(index), BATCH), batch)
        gradients = jax.grad(lambda p: optax.sigmoid_binary_cross_entropy(network.apply(p, batch), targets).mean())
        updates, moments = optimiser.update(gradients(params), moments, params)
        return optax.apply_updates(params, updates), moments

    params = network.init(jax.random.key(0), to_values(pixels[:1]))
    moments = optimiser.init(params)
    for index in range(steps):
        rows = rng.integers(len(pixels), size=BATCH)
        params, moments = step(params, moments, to_values(pixels[rows]), labels[rows], index)
    return params


@dataclasses.dataclass(frozen=True)
class Judge:
    params: Any

    @classmethod
    def trained(cls, name: str, examples: Callable[[], tuple[np.ndarray, np.ndarray]], steps: int) -> "Judge":
        """Trains on the pixels and labels from `examples()` once, and is cached under `name`."""

        def build(path: Path) -> None:
            path.write_bytes(serialization.to_bytes(_train(*examples(), steps)))

        return cls(serialization.msgpack_restore(cached("judges", f"{name}-{steps}", build).read_bytes()))

    def __call__(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Each concept's probability, for each image."""
        network = Network(len(self.params["params"]["Dense_0"]["bias"]))
        pixels = to_values(np.stack([fit(image, SIZE) for image in images]))
        return in_batches(lambda batch: nn.sigmoid(network.apply(self.params, batch)), pixels, size=BATCH)
