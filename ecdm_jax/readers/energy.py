"""A run's default reader: slopes of the concept energy and linear probes, combined into calibrated probabilities."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import jax
import numpy as np
from flax import serialization

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages, open_picture
from ecdm_jax.data.pictures.images import fit, to_values
from ecdm_jax.encoders.cache import flatten, normalised, picture_features
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.energy.features import EnergyFeatures
from ecdm_jax.readers.batches import read_in_batches, with_off_subject
from ecdm_jax.readers.calibration import FittedReader, LabelledLatents, Latents, concept_features
from ecdm_jax.readers.interface import WHAT_IT_SHOWS, Reading, Record
from ecdm_jax.readers.outliers import Subspace
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.readers.screening import screen
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import array_digest, cached, digest

SUBSPACE_EXAMPLES = 256


def encode_and_screen(backbone: Backbone, size: tuple[int, int], pictures: DatasetImages) -> tuple[Latents, np.ndarray]:
    """The latents of the images' centres, and whether each image is blank or noise."""
    crops, reasons = zip(*((fit(image, size), screen(image)) for image in map(open_picture, pictures)), strict=True)
    return backbone.encode(to_values(np.stack(crops))), np.array(reasons)


@dataclasses.dataclass(frozen=True)
class EnergyReader:
    vocabulary: Vocabulary
    fitted: FittedReader
    energy_features: EnergyFeatures
    backbone: Backbone
    size: tuple[int, int]  # of the training images
    open_encoders: Callable[[], Sequence[ImageEncoder]]  # SigLIP comes first
    draw_examples: Callable[[str, int], LabelledLatents]  # takes a key for the cache, and their number
    model_labelled: Collection[str]
    method: str = "calibrated"
    question: str = WHAT_IT_SHOWS

    def records(self, measure: bool = False) -> list[Record]:
        """On the run's test split."""
        scores = ConfusionCounts.per_concept(self.fitted.test_readings, self.fitted.test_labels)
        return [
            Record("model-labelled", score)
            if name in self.model_labelled
            else Record("labels", score, self.fitted.calibrated)
            for name, score in zip(self.vocabulary.concepts, scores, strict=True)
        ]

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        fitted = self.fitted

        def read_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            batch = [pictures[row] for row in rows]
            latents, reasons = encode_and_screen(self.backbone, self.size, batch)
            features, activations = concept_features(self.energy_features, fitted.probe, latents)
            if fitted.pixel_probe:
                features = np.concatenate(
                    [features, fitted.pixel_probe(flatten(self.pixel_features(batch)))[..., None]], -1
                )
            reasons = with_off_subject(reasons, self.off_subject(batch, activations))
            return fitted.calibrator(self.energy_features.model.space, features), reasons

        return read_in_batches(read_batch, len(pictures), self.energy_features.batch_size)

    def examples(self, count: int) -> LabelledLatents:
        """Those that an older run holds, or else the run's own drawings."""
        if self.fitted.examples:
            return jax.tree.map(lambda array: array[:count], self.fitted.examples)
        return self.draw_examples(self.key, count)

    def off_subject(self, pictures: DatasetImages, activations: np.ndarray) -> np.ndarray:
        """By SigLIP if the run has it, and otherwise by the UNet's `activations`."""
        if self.fitted.subject_profile:
            return self.fitted.subject_profile.off_subject(normalised(self.pixel_features(pictures)[0][:, 0]))
        subspace = self.unet_subspace
        return subspace.off_subject(activations) if subspace else np.zeros(len(pictures), bool)

    def pixel_features(self, pictures: DatasetImages) -> list[np.ndarray]:
        return picture_features(self.open_encoders(), pictures, min(self.size))

    @functools.cached_property
    def key(self) -> str:
        weights = jax.device_get(jax.tree.leaves(self.energy_features.model.params))
        return digest([self.examples_key, *map(array_digest, (self.fitted.test_readings, *weights))])

    @functools.cached_property
    def examples_key(self) -> str:
        """Names cache entries that are computed from the run's examples."""
        latents = [array_digest(self.fitted.examples.latents)] if self.fitted.examples else []
        return digest([latents, array_digest(self.fitted.probe.weights), self.backbone.record["loras"]])

    @functools.cached_property
    def unet_subspace(self) -> Subspace | None:
        """Where an older run stores none, it is fitted to the run's examples, once."""
        if self.fitted.subspace or not self.fitted.examples:
            return self.fitted.subspace
        latents, features = self.fitted.examples.latents[:SUBSPACE_EXAMPLES].astype(np.float32), self.energy_features

        def write(path: Path) -> None:
            subspace = Subspace.fit(in_batches(features.activations, latents, size=features.batch_size))
            path.write_bytes(serialization.to_bytes(subspace or {}))

        stored = serialization.msgpack_restore(cached("subspaces", self.examples_key, write).read_bytes())
        return Subspace(**stored) if stored else None
