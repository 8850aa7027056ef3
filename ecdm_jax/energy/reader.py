"""The default p(c | x): slopes of the concept energy and a linear probe, combined into calibrated probabilities."""

from typing import Any

import jax
import numpy as np
from flax import serialization, struct
from jaxtyping import Float, Int

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.gauge import Gauge, Grid
from ecdm_jax.energy.probe import Probe
from ecdm_jax.energy.space import ConceptSpace

Clues = Float[np.ndarray, "images concepts clues"]


def gather_clues(gauge: Gauge, probe: Probe, latents: Float[np.ndarray, "images height width channels"]) -> Clues:
    """For each concept: the probe's prediction, then the slope at each timestep."""
    return np.concatenate([probe(gauge.features(latents))[..., None], gauge.slopes(latents)], axis=-1)


class Calibrator(struct.PyTreeNode):
    """Logistic regression from each concept's clues, with a softmax in each group."""

    weights: Float[np.ndarray, "concepts clues"]
    bias: Float[np.ndarray, " concepts"]

    def __call__(self, space: ConceptSpace, clues: Clues) -> Float[np.ndarray, "images concepts"]:
        return np.asarray(jax.jit(ConceptSpace.from_logits)(space, (clues * self.weights).sum(-1) + self.bias))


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
