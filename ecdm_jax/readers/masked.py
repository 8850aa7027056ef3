"""What the visible part of an image says about its concepts, as a likelihood that multiplies p(c | y).

The default reader cannot be used. It has only seen whole images, and it would guess hidden concepts from visible ones,
which p(c | y) then counts again. So a probe is fitted to the run's examples under the same mask. Its outputs are
modelled as Gaussian around a linear function of all the concepts. An output that only reflects other concepts then
gives no evidence about its own.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import serialization, struct
from jaxtyping import Float
from PIL import Image

from ecdm_jax.data.pictures.images import fit
from ecdm_jax.data.pictures.masks import Mask, fill
from ecdm_jax.energy.inference import ConceptEvidence
from ecdm_jax.readers.calibration import LabelledLatents
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.probe import Probe
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import array_digest, cached, digest

FEWEST_EXAMPLES, EXAMPLES = 16, 512


class Likelihood(struct.PyTreeNode):
    """outputs ~ N(c @ slopes + offsets[class], inverse of precision). With no class, there is one offset."""

    slopes: Float[np.ndarray, "concepts concepts"]
    offsets: Float[np.ndarray, "classes concepts"]
    precision: Float[np.ndarray, "concepts concepts"]

    @classmethod
    def fit(cls, outputs: np.ndarray, concepts: np.ndarray, classes: np.ndarray, class_count: int) -> "Likelihood":
        count, width = concepts.shape
        means, centre = concepts.mean(0), outputs.mean(0)
        design = np.concatenate([concepts - means, classes[:, None] == np.arange(class_count)], axis=1, dtype=float)
        inverse = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
        weights = inverse @ design.T @ (outputs - centre)
        leverage = ((design @ inverse) * design).sum(1, keepdims=True)
        residuals = (outputs - centre - design @ weights) / (1 - leverage)  # as if each example were left out
        covariance = residuals.T @ residuals / count
        shrinkage = min(1, width / count)
        covariance = (1 - shrinkage) * covariance + np.diag(shrinkage * np.diag(covariance) + 1e-3)
        return cls(weights[:width], weights[width:] + centre - means @ weights[:width], np.linalg.inv(covariance))

    def evidence(self, outputs: Float[np.ndarray, " concepts"], label: int) -> ConceptEvidence:
        weighted = self.slopes @ self.precision
        return ConceptEvidence(
            jnp.asarray(weighted @ (outputs - self.offsets[label])), jnp.asarray(weighted @ self.slopes.T)
        )


class MaskedReader:
    """Reads images of which `mask` hides a part. Its fit is cached, so each mask is learned once."""

    def __init__(self, reader: EnergyReader, mask: Mask) -> None:
        examples = reader.examples(EXAMPLES)
        self.backbone, self.energy_features = reader.backbone, reader.energy_features
        # A pixel at the training size is hidden if any of the mask falls in it.
        self.mask = fit(Image.fromarray(mask).convert("RGB"), reader.size)[..., 0] > 32
        self.usable = len(examples.latents) >= FEWEST_EXAMPLES and not self.mask.all()
        if not self.usable:
            return
        name = digest([reader.examples_key, *map(array_digest, (examples.classes, *examples.labels, self.mask))])
        path = cached(
            "masked-readers", name, lambda path: path.write_bytes(serialization.to_bytes(self._fit(examples)))
        )
        stored = serialization.msgpack_restore(path.read_bytes())
        self.probe = Probe(**stored["probe"])
        self.by_class, self.overall = Likelihood(**stored["by_class"]), Likelihood(**stored["overall"])

    def _fit(self, examples: LabelledLatents) -> dict[str, Any]:
        model, latents = self.energy_features.model, examples.latents.astype(np.float32)
        size, label = self.energy_features.batch_size, "Learning the mask"
        features = in_batches(lambda x: self._features(self._decoded(x)), latents, size=size, label=label)
        probe, outputs = Probe.fit(features, examples.labels)
        concepts = np.asarray(model.space.fix(model.constants.means, examples.labels))
        return {
            "probe": probe,
            "by_class": Likelihood.fit(outputs, concepts, examples.classes, len(model.constants.instructions)),
            "overall": Likelihood.fit(outputs, concepts, np.zeros_like(examples.classes), 1),
        }

    def _decoded(self, latents: np.ndarray) -> np.ndarray:
        """The images of these latents, with the mask applied."""
        return np.stack([fill(image, self.mask) for image in self.backbone.decode(latents).clip(-1, 1)])

    def _features(self, pixels: np.ndarray) -> np.ndarray:
        """The examples have lost detail in the autoencoder, so every masked image takes a round trip through it.

        The examples take that trip too, because an autoencoder distorts a masked image more than a whole one.
        """
        return self.energy_features.activations(self.backbone.encode(self._decoded(self.backbone.encode(pixels))))

    def __call__(
        self, pixels: Float[np.ndarray, "batch rows columns 3"], labels: list[int | None]
    ) -> list[ConceptEvidence | None]:
        """`pixels` are at the training size, with nothing left of what was under the mask."""
        if not self.usable:
            return [None] * len(pixels)
        pairs = zip(self.probe(self._features(pixels)), labels, strict=True)
        return [self.overall.evidence(x, 0) if y is None else self.by_class.evidence(x, y) for x, y in pairs]
