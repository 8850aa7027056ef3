"""The settings of a repair's training."""

import math
from dataclasses import dataclass
from typing import Annotated

from ecdm_jax.config.options import NO_FLAG, Flag
from ecdm_jax.config.training import Optimiser
from ecdm_jax.errors import InputError, require_range, unknown_name

METHODS = ("distillation", "closed-form")


@dataclass(frozen=True)
class RepairConfig:
    """How a repair's LoRA is trained."""

    method: Annotated[str, Flag("NAME")] = "distillation"
    """distillation, or closed-form, which takes seconds but mends less and restores no variety."""
    rank: int = 16
    """The LoRA's rank, which is also its alpha."""
    steps: Annotated[int, Flag("N", "--train-steps")] = 600
    """Training steps. Each correction takes a quarter as many again."""
    batch_size: Annotated[int, NO_FLAG] = 16
    """Rows in a step, over all devices and hosts. Half of them teach, and half hold the other prompts."""
    accumulate: int | None = None
    """Split each batch into at least this many pieces. By default, into as few as fit the device's memory."""
    pictures: int = 64
    """Training images for each mended prompt, and twice as many for a share that is neither near 0 nor near 1."""
    hold_weight: Annotated[float, NO_FLAG] = 3.0
    """The weight of holding the other prompts. Four times as much for shares that are far from 0 and 1."""
    checkpoint_every: Annotated[int, NO_FLAG] = 200
    """Steps between two checkpoints."""
    optimiser: Annotated[Optimiser, NO_FLAG] = Optimiser(learning_rate=0.01, weight_decay=0)  # noqa: RUF009 - frozen
    corrections: int = 4
    """At most this many times, the rates are measured and those that miss are corrected. It ends sooner once they
    hold, or come no nearer."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown_name("method", self.method, METHODS)
        require_range(self, 1, math.inf, "steps", "checkpoint_every")
        require_range(self, 1, 256, "rank")
        require_range(self, 2, 4096, "batch_size")
        require_range(self, 8, 4096, "pictures")
        require_range(self, 0, math.inf, "hold_weight", "corrections")
        if self.accumulate is not None and (self.accumulate < 1 or self.batch_size % self.accumulate):
            raise InputError(f"accumulate is {self.accumulate}, but must divide the batch size, {self.batch_size}.")
