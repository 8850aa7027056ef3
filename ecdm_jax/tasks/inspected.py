"""The model under inspection, which draws from plain prompts."""

import dataclasses
from pathlib import Path

from ecdm_jax.audit.drawn import SeededModel
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Model, Sampling
from ecdm_jax.config.jobs import PromptOptions, SamplerOptions
from ecdm_jax.config.loading import require_batch_size
from ecdm_jax.diffusion.sampler import Sampler
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.weights.files import canonical_id
from ecdm_jax.weights.lora_files import Lora


def open_backbone(
    model: Model, precision: str, like: Backbone | None = None, gradient_checkpointing: bool = False
) -> Backbone:
    return Backbone(
        str(model.name),
        precision,
        config=model.config,
        like=like,
        loras=model.loras,
        embeddings=model.embeddings,
        gradient_checkpointing=gradient_checkpointing,
        prediction_type=model.prediction_type,
        clip_skip=model.clip_skip,
    )


@dataclasses.dataclass(frozen=True)
class InspectedModel:
    backbone: Backbone
    sampling: Sampling
    prompt_template: str
    negative_prompt: str = ""
    given: Model = dataclasses.field(default_factory=Model)  # as the user named it
    given_batch_size: int | None = None

    @classmethod
    def open(
        cls, model: Model, precision: str | None, batch_size: int | None, like: Backbone | None = None
    ) -> "InspectedModel":
        """With no run. A single file takes the configs of `like`, if they fit it."""
        if not model.name:
            raise InputError("Name the model to draw with: give `model`.")
        require_batch_size(batch_size)
        backbone = open_backbone(model, precision or "auto", like)
        return cls(backbone, backbone.usual_sampling, "{}", given=model, given_batch_size=batch_size)

    def sampled_with(
        self, options: SamplerOptions, eta: float | None = None, sampler: str | None = None
    ) -> "InspectedModel":
        """With the settings that are given in place of its own."""
        sampling = self.sampling.overridden(options.steps, options.guidance, eta, sampler)
        return dataclasses.replace(self, sampling=sampling)

    def prompted_with(self, options: PromptOptions) -> "InspectedModel":
        negative = self.negative_prompt if options.negative_prompt is None else options.negative_prompt
        template = options.prompt_template or self.prompt_template
        return dataclasses.replace(self, prompt_template=template, negative_prompt=negative)

    @property
    def title(self) -> str:
        """With no absolute path."""
        files = [self.backbone.id, *map(str, self.backbone.loras)]
        return " + ".join([*map(shareable_path, files), *self.backbone.added])

    def sampler(self, seed: int, size: tuple[int, int] | None = None) -> Sampler:
        """By default, it draws at its own size."""
        size = size or self.backbone.image_size()
        batch = self.given_batch_size or self.backbone.batch_size(size)
        return Sampler(self.backbone, self.sampling, size, batch, seed, self.negative_prompt)

    def with_lora_file(self, path: Path) -> "InspectedModel":
        given = dataclasses.replace(self.given, loras=(*self.given.loras, str(path)))
        return dataclasses.replace(self, backbone=self.backbone.with_lora_file(path), given=given)

    def seeded(self, seed: int) -> SeededModel:
        """As an audit takes it. Its files are named so that they are found from any folder."""
        sampler, given = self.sampler(seed), self.given
        found = dataclasses.replace(
            given,
            name=given.name and self.backbone.id,
            config=given.config and canonical_id(given.config),
            loras=tuple(str(Lora.parse(text)) for text in given.loras),
            embeddings=tuple(str(Path(text).expanduser().resolve()) for text in given.embeddings),
        )
        return SeededModel(
            name=self.backbone.name,
            title=self.title,
            key=self.backbone.key,
            generator=sampler,
            batch_size=sampler.batch_size,
            model=found,
            sampling=self.sampling,
            seed=seed,
            size=sampler.size,
            negative_prompt=self.negative_prompt,
        )
