"""What the jobs know of a reader."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.readers.scoring import ConfusionCounts, ProbabilityArray

# "unmeasured" is another program's answer. A "score" only puts images in order, so that no rate can rest on it.
Basis = Literal["labels", "model-labelled", "words", "unmeasured", "score"]

REASONS = (None, "blank", "noise", "off-subject", "unanswered")  # for abstaining. Arrays hold their indices
READABLE, BLANK, NOISE, OFF_SUBJECT, UNANSWERED = range(len(REASONS))
WHAT_IT_SHOWS = "Which concepts does this image show?"
WHOLE_PROMPT = "the whole prompt"  # the one concept of a reader that holds each image against its own prompt
WHOLE_PROMPTS = Vocabulary((WHOLE_PROMPT,))


class Reading(NamedTuple):
    """Where the reader abstains, the probabilities are still filled in, but mean nothing.

    A reader that takes prompts apart gives `parts`: for each image, the probability of each part of its prompt.
    """

    probabilities: ProbabilityArray
    abstained: list[str | None]
    parts: list[dict[str, float]] | None = None

    def rows(self, rows: Sequence[int]) -> "Reading":
        parts = self.parts and [self.parts[row] for row in rows]
        return Reading(self.probabilities[list(rows)], [self.abstained[row] for row in rows], parts)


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

    @property
    def key(self) -> str:
        """Changes whenever it would read an image differently."""
        ...

    def records(self, measure: bool = False) -> list[Record]:
        """One for each concept. A score that takes long to compute is left empty, unless `measure` asks for it."""
        ...

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        """`prompts` are those that the images were drawn from. Energy matching and whole prompts need them."""
        ...


@dataclasses.dataclass(frozen=True)
class ReaderSummary:
    """All that results need to know of a reader once it has read. It can be saved."""

    vocabulary: Vocabulary
    method: str
    question: str
    scores: list[Record]

    @classmethod
    def of(cls, reader: ConceptReader) -> "ReaderSummary":
        return cls(reader.vocabulary, reader.method, reader.question, reader.records(measure=True))

    def records(self) -> list[Record]:
        return self.scores

    def record(self, concept: str) -> Record:
        return self.scores[self.vocabulary.concepts.index(concept)]
