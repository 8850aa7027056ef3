"""An ECBM run, opened for inference."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ecdm_jax.concepts import Labels
from ecdm_jax.config.loading import LoadOptions
from ecdm_jax.data.datasets.dataset import Procedural, open_picture
from ecdm_jax.data.pictures.images import ImageSource, fit, to_values
from ecdm_jax.ecbm.heads import HEADS
from ecdm_jax.ecbm.search import Classifier, predict
from ecdm_jax.encoders.convolutional import IMAGES_AT_ONCE, ConvolutionalExtractor, open_resnet
from ecdm_jax.encoders.standardised import encoded, open_transformer, scaled
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.runs import Run
from ecdm_jax.weights.loading import Fingerprint

Features = Float[np.ndarray, "images features"]

FEATURES_AT_ONCE = 64


class LoadedClassifier:
    def __init__(self, run: str | Path, options: LoadOptions | None = None) -> None:
        self.options = options = options or LoadOptions()
        self.run = Run.open(run)
        self.run.require_kind("ecbm")
        self.config = self.run.config.with_paper_preset() if options.preset else self.run.config
        self.vocabulary, self._backbone_id = self.run.vocabulary, options.backbone or self.run.backbone["id"]
        self._precision = options.precision or self.config.precision
        self._batch_size = options.batch_size or IMAGES_AT_ONCE * len(hosts.local_devices())
        energy_weights, stored, method = self.run.load_calibration()["trust"], self.run.load_step(), self.config.method
        params, constants = jax.device_put((stored["params"], stored["constants"]))
        head = HEADS[method.head](ConceptSpace.of(self.vocabulary), len(constants["class_shares"]), method.hidden)
        self.model = Classifier(params["head"], **constants, energy_weights=energy_weights, head=head)
        self._learned = params.get("features")
        self._scaling = stored.get("scaling")  # of a transformer's features

    @functools.cached_property
    def extractor(self) -> ConvolutionalExtractor | ImageEncoder:
        transformer = open_transformer(self._backbone_id, self._precision)
        resnet = None if transformer else open_resnet(self._backbone_id)
        pretrained, stored = transformer or resnet, self.run.backbone.get("fingerprint")
        found = pretrained and pretrained.record["fingerprint"]
        if not (Fingerprint(**stored).matches(Fingerprint(**found)) if stored and found else stored == found):
            raise InputError(f"This run was trained on {self.run.backbone['id']}, and {self._backbone_id} differs.")
        return transformer or ConvolutionalExtractor.of(resnet)

    def features(self, images: Sequence[ImageSource | Procedural], **batching: Any) -> Features:
        """`batching` goes to `in_batches`."""
        size, extractor = (self.config.data.image_size,) * 2, self.extractor
        if isinstance(extractor, ImageEncoder):
            return scaled(encoded(extractor, images, size[0], **batching), self._scaling or {})

        def one_batch(rows: np.ndarray) -> Features:
            pixels = np.stack([fit(open_picture(images[row]), size) for row in rows])
            return extractor(self._learned, to_values(pixels))

        return in_batches(one_batch, np.arange(len(images)), size=self._batch_size, **batching)

    def predict(
        self, features: Features, settings: Labels | None = None
    ) -> tuple[Float[np.ndarray, "images concepts"], Float[np.ndarray, "images classes"]]:
        """`settings` are one row for all images, or a row for each."""
        shape = (len(features), len(self.vocabulary.concepts))
        values, known = (np.broadcast_to(part, shape) for part in settings or self.vocabulary.settings())

        def one_batch(features: Features, values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return predict(self.model, features, Labels(values, known), self.config.method.search)

        concepts, classes = in_batches(one_batch, features, values, known, size=FEATURES_AT_ONCE)
        return concepts.clip(0, 1), classes.clip(0, 1)
