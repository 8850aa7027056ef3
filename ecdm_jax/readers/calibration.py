"""What a run's reader learns after training, in the form in which the run stores it."""

from typing import Any

import jax
import numpy as np
from flax import serialization, struct
from jaxtyping import Float, Int

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.features import Gauge, Grid
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.readers.outliers import SubjectProfile, Subspace
from ecdm_jax.readers.probe import Features, Probe

Clues = Float[np.ndarray, "images concepts clues"]
Latents = Float[np.ndarray, "images height width channels"]


def energy_clues(gauge: Gauge, probe: Probe, latents: Latents) -> tuple[Clues, Features]:
    """For each concept, the probe's prediction and then the slope at each timestep. Also the probe's features."""
    features = gauge.features(latents)
    return np.concatenate([probe(features)[..., None], gauge.slopes(latents)], axis=-1), features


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


class FittedReader(struct.PyTreeNode):
    """The field names are keys of the run format. Format 1 has none of the last three."""

    grid: Grid
    probe: Probe
    calibrator: Calibrator
    examples: Examples
    test_readings: Float[np.ndarray, "images concepts"]
    test_labels: Labels
    calibrated: Any  # false where the calibration split was too small, and training images stood in
    pixel_probe: Probe | None = None  # on the encoders' features. Its prediction is the last clue
    subject_profile: SubjectProfile | None = None
    subspace: Subspace | None = None

    def to_arrays(self) -> dict[str, Any]:
        parts = serialization.to_state_dict(self)
        return jax.tree.map(np.asarray, {name: part for name, part in parts.items() if part is not None})

    @classmethod
    def from_arrays(cls, stored: dict[str, Any]) -> "FittedReader":
        examples = Examples(**stored["examples"] | {"labels": Labels(**stored["examples"]["labels"])})
        parts = Grid(**stored["grid"]), Probe(**stored["probe"]), Calibrator(**stored["calibrator"]), examples
        record = stored["test_readings"], Labels(**stored["test_labels"]), bool(stored["calibrated"])
        optional: dict[str, Any] = {"pixel_probe": Probe, "subject_profile": SubjectProfile, "subspace": Subspace}
        return cls(*parts, *record, **{name: kind(**stored[name]) for name, kind in optional.items() if name in stored})
