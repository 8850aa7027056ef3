"""A linear probe from the frozen UNet's activations to the concepts."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from ecdm_jax.concepts import Labels
from ecdm_jax.diffusion.denoiser import Context, Diffusion
from ecdm_jax.diffusion.schedule import Latents
from ecdm_jax.programs import per_image

NOISE_LEVEL = 0.05  # the share of the schedule at which the UNet is shown the image
GRID = 2  # activations are averaged over this many regions down and across
PENALTIES = np.geomspace(1, 1e6, 13)


@per_image("latents", stored=True)
def probe_features(diffusion: Diffusion, context: Context, latents: Latents) -> Float[Array, "batch features"]:
    """One forward pass with no noise added. `context` is that of every concept unknown."""
    timesteps = jnp.full(len(latents), int(NOISE_LEVEL * diffusion.schedule.length))
    faded = diffusion.schedule.add_noise(latents, jnp.zeros_like(latents), timesteps)
    activations = diffusion.unet.activations(faded, timesteps, context.repeat(len(latents), axis=0))
    return jnp.concatenate([region.mean((1, 2)) for block in activations for region in _regions(block)], axis=1)


def _regions(block: Array) -> list[Array]:
    rows, columns = ([slice(i * n // GRID, -(-(i + 1) * n // GRID)) for i in range(GRID)] for n in block.shape[1:3])
    return [block[:, down, across] for down in rows for across in columns]


class Probe(struct.PyTreeNode):
    centre: Float[np.ndarray, " features"]
    weights: Float[np.ndarray, "features concepts"]

    def __call__(self, features: Float[np.ndarray, "batch features"]) -> Float[np.ndarray, "batch concepts"]:
        """Each concept's predicted distance from its mean."""
        return (features - self.centre) @ self.weights

    @classmethod
    def fit(
        cls, features: Float[np.ndarray, "images features"], labels: Labels
    ) -> tuple["Probe", Float[np.ndarray, "images concepts"]]:
        """Ridge regression, each concept's penalty chosen by leave-one-out. Also returns the left-out predictions."""
        centre, spread = features.mean(0), features.std(0) + 1e-6
        inputs = ((features - centre) / spread).astype(float)
        means = labels.values.sum(0) / labels.known.sum(0).clip(1)
        targets = np.where(labels.known, labels.values - means, 0)
        basis, powers = _principal_rows(inputs)
        loadings = basis.T @ targets

        def left_out(penalty: float) -> np.ndarray:
            kept = powers / (powers + penalty)
            leverage = np.minimum(basis**2 @ kept + 1 / len(inputs), 1 - 1e-9)[:, None]
            return targets - (targets - basis @ (kept[:, None] * loadings)) / (1 - leverage)

        predictions = np.stack([left_out(penalty) for penalty in PENALTIES])
        best = (labels.known * (predictions - targets) ** 2).sum(1).argmin(0)
        weights = inputs.T @ (basis @ (loadings / (powers[:, None] + PENALTIES[best]))) / spread[:, None]
        return cls(centre, weights.astype(np.float32)), np.take_along_axis(predictions, best[None, None], 0)[0]


def _principal_rows(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and squared singular values, through the smaller of the two Gram matrices."""
    wide = len(inputs) <= inputs.shape[1]
    powers, vectors = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
    powers, vectors = powers[powers > 1e-6], vectors[:, powers > 1e-6]
    return (vectors if wide else inputs @ vectors / np.sqrt(powers)), powers
