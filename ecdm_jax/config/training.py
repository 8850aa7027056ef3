"""What every kind of run has in common: its data, its budget and its optimiser."""

import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ecdm_jax.config.data import SOURCES, Data
from ecdm_jax.config.former_names import CURRENT_NAMES, FORMER_NAMES
from ecdm_jax.errors import InputError, require_range

Precision = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Optimiser:
    """AdamW."""

    learning_rate: float = 0.006
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        require_range(self, 0, math.inf, "learning_rate", "weight_decay")


@dataclass(frozen=True)
class Training:
    kind: ClassVar[str]
    data: Data
    steps: int = 2000
    """Training steps."""
    batch_size: int = 16
    """Images in a step, over all devices and hosts."""
    accumulate: int = 1
    """Gradient accumulation: split each batch into this many pieces. The result is the same, in less memory. ECDM
    takes more pieces where the device's memory needs them."""
    checkpoint_every: int = 200
    """Steps between two checkpoints."""
    seed: int = 0
    tensorboard: bool = False
    """Also log to RUN/tensorboard. Needs pip install ".[tensorboard]"."""
    optimiser: Optimiser = Optimiser()

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "steps", "batch_size", "accumulate", "checkpoint_every")
        require_range(self, 0, 2**31 - 1, "seed")
        if self.batch_size % self.accumulate:
            raise InputError(f"accumulate is {self.accumulate}, but must divide the batch size, {self.batch_size}.")

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self, dict_factory=lambda pairs: {FORMER_NAMES.get(k, k): x for k, x in pairs})
        return fields | {"data": {"source": self.data.source} | fields["data"]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Any:
        """Fields that `stored` lacks take their defaults, so that older runs keep loading."""
        data = dict(stored["data"])
        kinds: dict[str, Any] = typing.get_type_hints(cls) | {"data": SOURCES[data.pop("source")]}

        def restored(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return kinds[name](**{key: restored(key, inner) for key, inner in value.items()})
            return tuple(value) if isinstance(value, list) else value

        return cls(**{name: restored(name, value) for name, value in {**stored, "data": data}.items()})


@dataclass(frozen=True)
class Budget:
    """All that the training loop reads of a config, for what trains on no data set."""

    steps: int
    batch_size: int
    accumulate: int
    checkpoint_every: int
    seed: int
    tensorboard: bool
    optimiser: Optimiser


class Difference(NamedTuple):
    field: str  # with dots, as in its flag
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.field} was {self.before!r} and is now {self.after!r}"


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Difference]:
    """The fields in which two configs' `to_json` differ."""
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from differences(before, after, f"{prefix}{name}.")
        elif before != after:
            yield Difference(prefix + CURRENT_NAMES.get(name, name), before, after)
