"""What a repair's LoRA learns from: the steps by which the right images are drawn, and those of the other prompts.

The examples lie on the sampler's own guided paths. A student that predicts the teachers' mean at those points follows
their mixture at the same guidance, so rare looks keep their rates.
"""

from typing import Protocol, runtime_checkable

import jax
import numpy as np
from flax import struct
from jaxtyping import Float

from ecdm_jax.diffusion.paths import Paths
from ecdm_jax.repair.correcting import Measurement
from ecdm_jax.repair.targets import Target


class TeacherImages(struct.PyTreeNode):
    """One target's images: the concepts that were asked for, what the reader saw, and how they were drawn."""

    asked: Float[np.ndarray, "pictures concepts"]
    seen: Float[np.ndarray, "pictures concepts"]
    paths: Paths
    prompts: np.ndarray  # under which the LoRA is to draw them
    indices: np.ndarray  # of their noise

    def rows(self, indices: np.ndarray) -> "TeacherImages":
        return jax.tree.map(lambda x: x[indices], self)

    @classmethod
    def joined(cls, *drawn_sets: "TeacherImages") -> "TeacherImages":
        return jax.tree.map(lambda *parts: np.concatenate(parts), *drawn_sets)


@runtime_checkable
class TrainingSet(Protocol):
    """The images that teach one target: `Edited` for stated shares, or `Redrawn` for a run's whole class."""

    @property
    def target(self) -> Target: ...

    @property
    def obstacles(self) -> dict[str, str]:
        """By concept, why it cannot be taught."""
        ...

    @property
    def can_teach(self) -> bool:
        """Whether anything is left, beside those."""
        ...

    @property
    def asking(self) -> list[str]:
        """The teacher's own prompts, which must go on drawing what they say."""
        ...

    @property
    def thresholds(self) -> dict[str, float]:
        """By concept, the reader's probability from which it counts, where that is not 0.5."""
        ...

    def images(self) -> TeacherImages: ...

    def indices_to_measure(self) -> np.ndarray:
        """Of new noise."""
        ...

    def is_worth_correcting(self, measurement: Measurement) -> bool: ...

    def corrected(
        self, measurement: Measurement | None, turn: int
    ) -> tuple[TeacherImages, Float[np.ndarray, " pictures"]]:
        """Images, and how far the LoRA is to move from its own predictions to the teacher's on each."""
        ...
