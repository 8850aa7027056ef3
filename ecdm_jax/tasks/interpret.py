"""p(c | x): which concepts an image shows, or which ones a model used to draw it (Sec. 3.4)."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.batching import in_batches
from ecdm_jax.config import Model, Sampling
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.matching import read_by_matching
from ecdm_jax.energy.reader import gather_clues
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.images import fit, read_image, to_values
from ecdm_jax.tasks.concepts import Instruction
from ecdm_jax.tasks.drawing import check_draws, inspected_painter
from ecdm_jax.tasks.results import Interpretation
from ecdm_jax.tasks.trained import Trained

Picture = Path | Image.Image
Read = TypeVar("Read", bound=Interpretation)
Readings = Float[np.ndarray, "images concepts"]

QUESTIONS = {"calibrated": "Which concepts does this image show?", "matching": "Which concepts did the model use?"}


@dataclasses.dataclass(frozen=True)
class Inspection:
    """How images are read, and the model that they are drawn from or explained by."""

    trained: Trained
    model: Backbone
    sampling: Sampling
    method: str
    null_text_steps: int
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
        if (method := method or defaults.reader) not in QUESTIONS:
            raise unknown_name("method", method, QUESTIONS)
        if null_text_steps and method != "matching":
            raise InputError("Null-text optimisation is a part of energy matching: add --method matching.")
        inspected = trained.inspected(model)
        if method == "matching" and inspected is not trained.backbone:
            _require_same_latents(trained.backbone, inspected)
        return cls(trained, inspected, sampling, method, defaults.null_text_steps, prompt_template, negative_prompt)

    def prompt(self, instruction: Instruction) -> str:
        return instruction.text(self.trained, self.prompt_template)

    def read(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> Readings:
        """Images are opened one batch at a time. Only energy matching looks at the instructions."""
        trained = self.trained
        read_latents = self.latent_reader(instructions)

        def read_batch(rows: np.ndarray) -> Readings:
            return read_latents(encode(trained, [images[row] for row in rows]), rows)

        return in_batches(read_batch, np.arange(len(images)), size=trained.batch_size(), label="Reading")

    def latent_reader(self, instructions: Sequence[Instruction]) -> Callable[[np.ndarray, np.ndarray], Readings]:
        """A function from latents, and the places of their instructions, to readings."""
        trained, model = self.trained, self.trained.model
        if self.method == "calibrated":
            reader = trained.reader
            return lambda latents, _: reader.calibrator(model.space, gather_clues(trained.gauge, reader.probe, latents))
        prompts, choices = np.unique([self.prompt(y) for y in instructions], return_inverse=True)
        contexts = self.model.embed([*map(str, prompts), self.negative_prompt])
        inspected, path = Diffusion.of(self.model), trained.diffusion.schedule.path(self.sampling.steps)

        def match(latents: np.ndarray, rows: np.ndarray) -> Readings:
            texts = contexts[choices[rows]], contexts[-1:]
            return read_by_matching(model, trained.diffusion, inspected, latents, *texts, path, self.null_text_steps)

        return match

    def interpret(self, images: Sequence[Picture], instructions: Sequence[Instruction]) -> list[Interpretation]:
        trained, names = self.trained, self.trained.vocabulary.concepts
        measured = self.method == "calibrated"
        accuracy = {name: trained.scores[k].accuracy if measured else None for k, name in enumerate(names)}
        return [
            Interpretation(
                image=image,
                class_name=instruction.class_name(trained),
                concepts=trained.vocabulary.named(reading),
                method=self.method,
                question=QUESTIONS[self.method],
                calibrated=measured and trained.reader.calibrated,
                accuracy=accuracy,
                caveats=trained.run.data["caveats"],
                variant=trained.config.variant,
            )
            for image, instruction, reading in zip(images, instructions, self.read(images, instructions), strict=True)
        ]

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
    return trained.backbone.encode(to_values(np.stack([fit(read_image(image), trained.size) for image in images])))


def with_heat_maps(trained: Trained, result: Read) -> Read:
    """Add where the evidence for each reading lies, over the centre crop that was read."""
    maps = trained.gauge.evidence(encode(trained, [result.image])[0], np.array([*result.concepts.values()]))
    return dataclasses.replace(result, heat_maps=dict(zip(result.concepts, maps, strict=True)))


def _require_same_latents(ours: Backbone, theirs: Backbone) -> None:
    """Energy matching compares noise predictions, so both models must mean the same by a latent and a timestep."""
    ramp = np.linspace(-1, 1, 8 * ours.stride, dtype=np.float32)
    card = np.stack([*np.meshgrid(ramp, ramp), np.sign(np.outer(ramp, ramp))], axis=-1)[None]
    if ours.latent_shape(card.shape[1:3]) == theirs.latent_shape(card.shape[1:3]):
        latents = ours.encode(card)
        levels = [Diffusion.of(model).schedule.alphas[:-1] for model in (ours, theirs)]
        same_noise = levels[0].shape == levels[1].shape and np.allclose(levels[0], levels[1], atol=1e-3)
        if same_noise and np.linalg.norm(theirs.encode(card) - latents) < 0.1 * np.linalg.norm(latents):
            return
    raise InputError(
        f"{theirs.id} has another latent space or noise schedule than the run's backbone, so their energies cannot "
        "be matched.\nUse --method calibrated, which reads its images through pixels."
    )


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
