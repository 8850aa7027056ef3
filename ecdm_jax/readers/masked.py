"""What the visible part of an image says about its concepts, as a likelihood that multiplies p(c | y).

The default reader cannot be used: it has only seen whole images, and it would guess hidden concepts from visible
ones, which the mapping energy then counts again. So a probe is fitted to the run's stored examples under the same
mask, and its outputs are modelled as Gaussian around a linear function of all the concepts. An output that merely
echoes other concepts then says nothing about its own.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.data.images import fit
from ecdm_jax.energy.inference import Evidence
from ecdm_jax.readers.probe import Probe
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.tasks.common.loaded_run import Trained
from ecdm_jax.tasks.editing.canvas import Mask, fill

FEWEST_EXAMPLES = 16


@dataclasses.dataclass(frozen=True)
class Likelihood:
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

    def evidence(self, outputs: Float[np.ndarray, " concepts"], label: int) -> Evidence:
        weighted = self.slopes @ self.precision
        return Evidence(jnp.asarray(weighted @ (outputs - self.offsets[label])), jnp.asarray(weighted @ self.slopes.T))


class VisibleReader:
    def __init__(self, trained: Trained, mask: Mask) -> None:
        self.trained = trained
        # A pixel at the training size is hidden if any of the mask falls in it.
        self.mask = fit(Image.fromarray(mask).convert("RGB"), trained.size)[..., 0] > 32
        examples, model = trained.fitted.examples, trained.model
        self.usable = len(examples.latents) >= FEWEST_EXAMPLES and not self.mask.all()
        if not self.usable:
            return

        def masked_features(latents: np.ndarray) -> np.ndarray:
            return self._features(trained.backbone.decode(np.asarray(latents, np.float32)).clip(-1, 1))

        features = in_batches(masked_features, examples.latents, size=trained.batch_size(), label="Learning the mask")
        self.probe, outputs = Probe.fit(features, examples.labels)
        concepts = np.asarray(model.space.fix(model.constants.means, examples.labels))
        self.by_class = Likelihood.fit(outputs, concepts, examples.classes, len(model.constants.instructions))
        self.overall = Likelihood.fit(outputs, concepts, np.zeros_like(examples.classes), 1)

    def _features(self, pixels: np.ndarray) -> np.ndarray:
        latents = self.trained.backbone.encode(np.stack([fill(image, self.mask) for image in pixels]))
        return self.trained.gauge.features(latents)

    def __call__(
        self, pixels: Float[np.ndarray, "batch rows columns 3"], labels: list[int | None]
    ) -> list[Evidence | None]:
        """`pixels` are at the training size, with nothing left of what was under the mask."""
        if not self.usable:
            return [None] * len(pixels)
        pairs = zip(self.probe(self._features(pixels)), labels, strict=True)
        return [self.overall.evidence(x, 0) if y is None else self.by_class.evidence(x, y) for x, y in pairs]
