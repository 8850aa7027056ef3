"""What a run's reader learns after training, in the form in which the run stores it."""

from typing import Any

import jax
import numpy as np
from flax import serialization, struct
from jaxtyping import Float, Int

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.features import EnergyFeatures, Grid
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.readers.outliers import SubjectProfile, Subspace
from ecdm_jax.readers.probe import Features, Probe

ConceptFeatures = Float[np.ndarray, "images concepts inputs"]
Latents = Float[np.ndarray, "images height width channels"]


def concept_features(
    energy_features: EnergyFeatures, probe: Probe, latents: Latents
) -> tuple[ConceptFeatures, Features]:
    """For each concept, the probe's prediction and then the slope at each timestep. Also the probe's input."""
    activations = energy_features.activations(latents)
    return np.concatenate([probe(activations)[..., None], energy_features.slopes(latents)], axis=-1), activations


class Calibrator(struct.PyTreeNode):
    """Logistic regression from each concept's features, with a softmax in each group."""

    weights: Float[np.ndarray, "concepts inputs"]
    bias: Float[np.ndarray, " concepts"]

    def __call__(self, space: ConceptSpace, features: ConceptFeatures) -> Float[np.ndarray, "images concepts"]:
        return np.asarray(jax.jit(ConceptSpace.from_logits)(space, (features * self.weights).sum(-1) + self.bias))


class LabelledLatents(struct.PyTreeNode):
    """Some labelled latents. `impute` learns from them what a mask leaves readable."""

    latents: Float[np.ndarray, "examples height width channels"]
    classes: Int[np.ndarray, " examples"]
    labels: Labels


class FittedReader(struct.PyTreeNode):
    """The field names are keys of the run format. A run may lack any of the last three."""

    grid: Grid
    probe: Probe
    calibrator: Calibrator
    examples: LabelledLatents | None  # training images, which only formats 1 and 2 hold
    test_readings: Float[np.ndarray, "images concepts"]
    test_labels: Labels
    calibrated: Any  # false where the calibration split was too small, and training images stood in
    pixel_probe: Probe | None = None  # on the encoders' features. Its prediction is the last feature
    subject_profile: SubjectProfile | None = None
    subspace: Subspace | None = None

    def to_arrays(self) -> dict[str, Any]:
        parts = serialization.to_state_dict(self)
        return jax.tree.map(np.asarray, {name: part for name, part in parts.items() if part is not None})

    @classmethod
    def from_arrays(cls, stored: dict[str, Any]) -> "FittedReader":
        kept = stored.get("examples")
        examples = LabelledLatents(**kept | {"labels": Labels(**kept["labels"])}) if kept else None
        optional: dict[str, Any] = {"pixel_probe": Probe, "subject_profile": SubjectProfile, "subspace": Subspace}
        return cls(
            grid=Grid(**stored["grid"]),
            probe=Probe(**stored["probe"]),
            calibrator=Calibrator(**stored["calibrator"]),
            examples=examples,
            test_readings=stored["test_readings"],
            test_labels=Labels(**stored["test_labels"]),
            calibrated=bool(stored["calibrated"]),
            **{name: kind(**stored[name]) for name, kind in optional.items() if name in stored},
        )
