"""p(c | x): which concepts an image shows, or which ones a model used to draw it (Sec. 3.4)."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.readers.energy import encode_and_screen
from ecdm_jax.readers.results import Interpretation, Picture
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.common.loaded_run import LoadedRun

Read = TypeVar("Read", bound=Interpretation)


def encode(trained: LoadedRun, images: Sequence[Picture]) -> Float[np.ndarray, "images height width channels"]:
    return encode_and_screen(trained.backbone, trained.size, images)[0]


def with_heat_maps(trained: LoadedRun, result: Read) -> Read:
    """Add where the evidence for each reading lies, over the centre crop that was read."""
    maps = trained.energy_features.evidence(encode(trained, [result.image])[0], np.array([*result.concepts.values()]))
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
