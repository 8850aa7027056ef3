"""What the jobs know of a reader."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.encoders.cache import Pictures
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.runtime.batching import in_batches

Probabilities = Float[np.ndarray, "pictures concepts"]
Basis = Literal["labels", "model-labelled", "words"]

REASONS = (None, "blank", "noise", "off-subject")  # for abstaining. Arrays hold their indices
READABLE, BLANK, NOISE, OFF_SUBJECT = range(len(REASONS))
WHAT_IT_SHOWS = "Which concepts does this image show?"


class Reading(NamedTuple):
    """Where the reader abstains, the probabilities are still filled in, but mean nothing."""

    probabilities: Probabilities
    abstained: list[str | None]


@dataclasses.dataclass(frozen=True)
class Record:
    """How far one concept's probability can be trusted: what it was fitted to, and its score on held-out labels."""

    basis: Basis
    score: ConfusionCounts = ConfusionCounts(0, 0, 0, 0, None)  # noqa: RUF009 - frozen
    calibrated: bool = False


@runtime_checkable
class ConceptReader(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def method(self) -> str:
        """Its name in results."""
        ...

    @property
    def question(self) -> str:
        """The question that its probabilities answer."""
        ...

    def records(self, measure: bool = False) -> list[Record]:
        """One for each concept. A score that takes long to compute is left empty, unless `measure` asks for it."""
        ...

    def read(self, pictures: Pictures, prompts: Sequence[str] | None = None) -> Reading:
        """`prompts` are those that the pictures were drawn from. Only energy matching needs them."""
        ...


def with_off_subject(reasons: np.ndarray, off_subject: np.ndarray) -> np.ndarray:
    """A blank picture is off-subject too, but is reported as blank."""
    return np.where((reasons == READABLE) & off_subject, OFF_SUBJECT, reasons)


def read_in_batches(read: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], count: int, size: int) -> Reading:
    """`read` takes the indices of some pictures, and returns their probabilities and their indices into `REASONS`."""
    probabilities, reasons = in_batches(read, np.arange(count), size=size, label="Reading", across_hosts=True)
    return Reading(probabilities, [REASONS[reason] for reason in reasons])
