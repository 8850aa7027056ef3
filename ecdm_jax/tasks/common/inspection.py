"""The model under inspection, and the reader that judges its pictures."""

import dataclasses
from collections.abc import Sequence

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Model, Sampling
from ecdm_jax.diffusion.sampler import Sampler, check_draws
from ecdm_jax.energy.matching import TIMESTEPS_AT_ONCE
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.interface import ConceptReader, Reading
from ecdm_jax.readers.matching import MatchingReader
from ecdm_jax.readers.results import Interpretation, Picture, interpretations
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.common.loaded_run import LoadedRun

METHODS = ("calibrated", "matching")


@dataclasses.dataclass(frozen=True)
class Inspection:
    """How images are read, and the model that they are drawn from or explained by."""

    trained: LoadedRun
    reader: ConceptReader
    model: Backbone
    sampling: Sampling
    prompt_template: str | None = None
    negative_prompt: str = ""
    given: Model = dataclasses.field(default_factory=Model)  # as the user named the model

    @classmethod
    def of(
        cls,
        trained: LoadedRun,
        sampling: Sampling,
        model: str | Model | None = None,
        method: str | None = None,
        null_text_steps: int | None = None,
        prompt_template: str | None = None,
        negative_prompt: str = "",
    ) -> "Inspection":
        defaults = trained.config.inference
        if null_text_steps is not None:
            defaults = dataclasses.replace(defaults, null_text_steps=null_text_steps)
        if (method := method or defaults.reader) not in METHODS:
            raise unknown_name("method", method, METHODS)
        if null_text_steps and method != "matching":
            raise InputError("Null-text optimisation is a part of energy matching: add --method matching.")
        given = model if isinstance(model, Model) else Model(model and str(model))
        inspected = trained.inspected(given)
        if method == "calibrated":
            return cls(trained, trained.reader, inspected, sampling, prompt_template, negative_prompt, given)
        instructions = [*map(Instruction, range(len(trained.vocabulary.classes))), Instruction()]
        matching = MatchingReader(
            vocabulary=trained.vocabulary,
            model=trained.model,
            backbone=trained.backbone,
            size=trained.size,
            plan=trained.plan(TIMESTEPS_AT_ONCE),
            inspected=inspected,
            class_prompts=[instruction.text(trained, prompt_template) for instruction in instructions],
            negative_prompt=negative_prompt,
            steps=sampling.steps,
            null_text_steps=defaults.null_text_steps,
            default=trained.reader if trained.run.finished else None,
        )
        return cls(trained, matching, inspected, sampling, prompt_template, negative_prompt, given)

    def prompt(self, instruction: Instruction) -> str:
        return instruction.text(self.trained, self.prompt_template)

    def read(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> Reading:
        return self.reader.read(images, [self.prompt(instruction) for instruction in instructions])

    def interpret(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> list[Interpretation]:
        trained, reading = self.trained, self.read(images, instructions)
        names = [instruction.class_name(trained) for instruction in instructions]
        return interpretations(self.reader, images, reading, names, trained.config.variant, trained.run.data["caveats"])

    def sampler(self, seed: int, size: tuple[int, int] | None = None) -> Sampler:
        """By default, the inspected model draws at its own size."""
        size = size or self.model.image_size()
        batch = self.trained.given_batch_size or self.model.batch_size(size)
        return Sampler(self.model, self.sampling, size, batch, seed, self.negative_prompt)

    def draw_and_interpret(self, instructions: Sequence[Instruction], seed: int) -> list[Interpretation]:
        """Each result holds what is needed to draw its image again."""
        check_draws(len(instructions), seed)
        prompts = [self.prompt(instruction) for instruction in instructions]
        results = self.interpret(self.sampler(seed).draw(prompts, range(len(prompts))), instructions)
        return [
            dataclasses.replace(result, prompt=prompt, negative_prompt=self.negative_prompt, seed=seed, index=index)
            for index, (prompt, result) in enumerate(zip(prompts, results, strict=True))
        ]
