"""The default p(c | x): slopes of the concept energy and a linear probe, combined into calibrated probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct
from jaxtyping import Array, Float, Int

from ecdm_jax.concepts import Labels
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.schedule import Latents
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.energy.probe import Probe, probe_features
from ecdm_jax.energy.space import ConceptSpace

Clues = Float[np.ndarray, "images concepts clues"]


class Grid(struct.PyTreeNode):
    """The timesteps and noise at which Eq. 6 is measured: the same for every image, so that readings compare."""

    timesteps: Int[Any, " levels"]
    noise: Float[Any, "levels height width channels"]

    @classmethod
    def spanning(cls, length: int, levels: int, shape: tuple[int, ...], seed: int) -> "Grid":
        shares = np.linspace(0.1, 0.9, levels) if levels > 1 else np.array([0.5])
        noise = np.random.default_rng(seed).standard_normal((levels, *shape), np.float32)
        return cls((shares * length).astype(np.int32), noise)


@jax.jit
def energy_slopes(
    model: ConceptModel, diffusion: Diffusion, grid: Grid, latents: Latents
) -> Float[Array, "batch concepts levels"]:
    """How fast Eq. 6 falls as each concept rises from its mean. Mirrored noise cancels the noise's first order."""
    doubled = jnp.concatenate([latents, latents])

    def at_level(level: Grid) -> Array:
        timesteps = jnp.full(len(doubled), level.timesteps)
        noise = jnp.stack([level.noise, -level.noise]).repeat(len(latents), axis=0)

        def energy(concepts: Array) -> Array:
            return concept_energy(model, diffusion, doubled, jnp.tile(concepts, (2, 1)), timesteps, noise).sum() / 2

        return -jax.grad(energy)(jnp.tile(model.constants.means, (len(latents), 1)))

    return jnp.moveaxis(jax.lax.map(at_level, grid), 0, -1)


def gather_clues(model: ConceptModel, diffusion: Diffusion, grid: Grid, probe: Probe, latents: Latents) -> Clues:
    """For each concept: the probe's prediction, then the slope at each timestep."""
    predictions = probe(np.asarray(probe_features(model, diffusion, latents)))
    return np.concatenate([predictions[..., None], energy_slopes(model, diffusion, grid, latents)], axis=-1)


class Calibrator(struct.PyTreeNode):
    """Logistic regression from each concept's clues, with a softmax in each group."""

    weights: Float[np.ndarray, "concepts clues"]
    bias: Float[np.ndarray, " concepts"]

    def __call__(self, space: ConceptSpace, clues: Clues) -> Float[np.ndarray, "images concepts"]:
        return np.asarray(space.from_logits(jnp.asarray((clues * self.weights).sum(-1) + self.bias)))


class Examples(struct.PyTreeNode):
    """Some labelled latents, calibration images first. `impute` learns from them what a mask leaves readable."""

    latents: Float[np.ndarray, "examples height width channels"]
    classes: Int[np.ndarray, " examples"]
    labels: Labels


class Reader(struct.PyTreeNode):
    grid: Grid
    probe: Probe
    calibrator: Calibrator
    examples: Examples
    test_readings: Float[np.ndarray, "images concepts"]
    test_labels: Labels
    calibrated: Any  # false where the calibration split was too small, and training images stood in

    def to_arrays(self) -> dict[str, Any]:
        return jax.tree.map(np.asarray, serialization.to_state_dict(self))

    @classmethod
    def from_arrays(cls, stored: dict[str, Any]) -> "Reader":
        examples = Examples(**stored["examples"] | {"labels": Labels(**stored["examples"]["labels"])})
        parts = Grid(**stored["grid"]), Probe(**stored["probe"]), Calibrator(**stored["calibrator"]), examples
        return cls(*parts, stored["test_readings"], Labels(**stored["test_labels"]), bool(stored["calibrated"]))
