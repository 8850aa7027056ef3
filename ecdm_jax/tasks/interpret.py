"""p(c | x): which concepts an image shows, or which ones a model used to draw it (Sec. 3.4)."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Model, Sampling
from ecdm_jax.diffusion.sampler import check_draws, inspected_painter
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.energy import encode_and_screen
from ecdm_jax.readers.interface import ConceptReader, Reading
from ecdm_jax.readers.matching import MatchingReader
from ecdm_jax.tasks.common.loaded_run import Trained
from ecdm_jax.tasks.concepts import Instruction
from ecdm_jax.tasks.results import Interpretation

Picture = Path | Image.Image
Read = TypeVar("Read", bound=Interpretation)

METHODS = ("calibrated", "matching")


def interpretations(
    reader: ConceptReader,
    images: Sequence[Picture],
    reading: Reading,
    class_names: Sequence[str | None],
    variant: str = "default",
    caveats: dict[str, str] | None = None,
) -> list[Interpretation]:
    """A result for each image that `reader` has read."""
    records = dict(zip(reader.vocabulary.concepts, reader.records(), strict=True))
    calibrated = all(record.calibrated for record in records.values())
    accuracy = {name: record.score.accuracy for name, record in records.items()}
    intervals = {name: record.score.accuracy_interval for name, record in records.items()}
    basis: dict[str, str] = {name: record.basis for name, record in records.items()}
    return [
        Interpretation(
            image=image,
            class_name=class_name,
            concepts=reader.vocabulary.named(probabilities),
            abstained=abstained,
            method=reader.method,
            question=reader.question,
            calibrated=calibrated and not abstained,
            accuracy=accuracy,
            accuracy_intervals=intervals,
            basis=basis,
            caveats=caveats or {},
            variant=variant,
        )
        for image, class_name, probabilities, abstained in zip(images, class_names, *reading, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class Inspection:
    """How images are read, and the model that they are drawn from or explained by."""

    trained: Trained
    reader: ConceptReader
    model: Backbone
    sampling: Sampling
    prompt_template: str | None = None
    negative_prompt: str = ""

    @classmethod
    def of(
        cls,
        trained: Trained,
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
        inspected = trained.inspected(model)
        if method == "calibrated":
            return cls(trained, trained.reader, inspected, sampling, prompt_template, negative_prompt)
        instructions = [*map(Instruction, range(len(trained.vocabulary.classes))), Instruction()]
        matching = MatchingReader(
            vocabulary=trained.vocabulary,
            model=trained.model,
            backbone=trained.backbone,
            size=trained.size,
            batch_size=trained.batch_size(),
            inspected=inspected,
            class_prompts=[instruction.text(trained, prompt_template) for instruction in instructions],
            negative_prompt=negative_prompt,
            steps=sampling.steps,
            null_text_steps=defaults.null_text_steps,
            default=trained.reader if trained.run.finished else None,
        )
        return cls(trained, matching, inspected, sampling, prompt_template, negative_prompt)

    def prompt(self, instruction: Instruction) -> str:
        return instruction.text(self.trained, self.prompt_template)

    def read(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> Reading:
        return self.reader.read(images, [self.prompt(instruction) for instruction in instructions])

    def interpret(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> list[Interpretation]:
        trained, reading = self.trained, self.read(images, instructions)
        names = [instruction.class_name(trained) for instruction in instructions]
        return interpretations(self.reader, images, reading, names, trained.config.variant, trained.run.data["caveats"])

    def draw_and_interpret(self, instructions: Sequence[Instruction], seed: int) -> list[Interpretation]:
        """One image from the inspected model for each instruction, with what is needed to draw it again."""
        check_draws(len(instructions), seed)
        prompts = [self.prompt(instruction) for instruction in instructions]
        painter = inspected_painter(self.trained, self.model, self.sampling, seed)
        results = self.interpret(painter.from_prompts(prompts, self.negative_prompt), instructions)
        return [
            dataclasses.replace(result, prompt=prompts[i], negative_prompt=self.negative_prompt, seed=seed, index=i)
            for i, result in enumerate(results)
        ]


def encode(trained: Trained, images: Sequence[Picture]) -> Float[np.ndarray, "images height width channels"]:
    return encode_and_screen(trained.backbone, trained.size, images)[0]


def with_heat_maps(trained: Trained, result: Read) -> Read:
    """Add where the evidence for each reading lies, over the centre crop that was read."""
    maps = trained.gauge.evidence(encode(trained, [result.image])[0], np.array([*result.concepts.values()]))
    return dataclasses.replace(result, heat_maps=dict(zip(result.concepts, maps, strict=True)))


def interpret(
    inspection: Inspection, images: Sequence[Picture] | None, instruction: Instruction, count: int, seed: int
) -> list[Interpretation]:
    """With no images, `count` are drawn first: of the instruction, or else of each class in turn."""
    if images is not None:
        return inspection.interpret(images, [instruction] * len(images)) if images else []
    check_draws(count, seed)
    classes = len(inspection.trained.vocabulary.classes)
    in_turn = instruction == Instruction() and classes
    return inspection.draw_and_interpret(
        [Instruction(i % classes) if in_turn else instruction for i in range(count)], seed
    )
