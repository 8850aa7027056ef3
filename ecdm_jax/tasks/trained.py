"""A run, opened for inference. Each part loads when a job first needs it."""

import dataclasses
import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.weights import Fingerprint
from ecdm_jax.config import Sampling
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.energy.reader import Reader
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.metrics import Score
from ecdm_jax.runs import READER, Run


class Trained:
    def __init__(
        self,
        run: str | Path,
        backbone: str | None = None,
        networks: Collection[str] = (),
        preset: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        if preset not in (None, "paper"):
            raise unknown_name("preset", str(preset), ["paper"])
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size is {batch_size}, but must be at least 1.")
        self.run = Run.open(run)
        self.config = self.run.config.with_paper_inference() if preset else self.run.config
        self.vocabulary = self.run.vocabulary
        self._backbone_id, self._batch_size = backbone or self.run.backbone["id"], batch_size
        stored = self.run.load()
        params, constants = jax.device_put((stored["params"], stored["constants"]))
        self.model = ConceptModel.assemble(
            params, Constants(**constants), self.vocabulary, self.config.method, networks
        )
        if backbone:
            _ = self.backbone  # a wrong one is refused at once, even by a job that does not use it

    @functools.cached_property
    def backbone(self) -> Backbone:
        try:
            backbone = Backbone(self._backbone_id, self.config.precision)
        except InputError as error:
            if self._backbone_id == self.run.backbone["id"] and "\n" not in str(error):
                raise InputError(f"{error}\nIf the run's backbone has moved, name it with --backbone.") from error
            raise
        if not backbone.fingerprint.matches(Fingerprint(**self.run.backbone["fingerprint"])):
            raise InputError(
                f"This run was trained on another backbone, {self.run.backbone['id']}: the weights now at "
                f"{backbone.id} differ.\nTo inspect another model, use --model."
            )
        return backbone

    @functools.cached_property
    def diffusion(self) -> Diffusion:
        return Diffusion.of(self.backbone)

    @functools.cached_property
    def reader(self) -> Reader:
        if not self.run.finished:
            raise InputError(f"{self.run.folder} has not finished training. Run its train command again to finish it.")
        return Reader.from_arrays(self.run.load(READER))

    @functools.cached_property
    def scores(self) -> list[Score]:
        """The default reader's record on the test split."""
        return Score.per_concept(self.reader.test_readings, self.reader.test_labels)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of the training images."""
        return self.backbone.image_size(self.config.data.image_size)

    def batch_size(self, size: tuple[int, int] | None = None) -> int:
        return self._batch_size or self.backbone.batch_size(size or self.size)

    def sampling(self, **overrides: Any) -> Sampling:
        """The run's sampler settings, with the overrides that are not None."""
        return dataclasses.replace(self.config.sampling, **{k: v for k, v in overrides.items() if v is not None})

    def inspected(self, model: str | None) -> Backbone:
        """The model under inspection: by default, the run's own backbone."""
        return self.backbone if model is None else Backbone(model, self.config.precision)
