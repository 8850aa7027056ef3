"""What a reader says about a picture, with every concept named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ecdm_jax.readers.interface import ConceptReader, Reading

Probabilities = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Result:
    class_name: str | None
    concepts: Probabilities
    variant: str


@dataclass(frozen=True, kw_only=True)
class Interpretation(Result):
    """p(c | x). `image` is the file that was read, or else the picture itself."""

    image: Path | Image.Image
    abstained: str | None = None  # "blank", "noise" or "off-subject". The probabilities then mean nothing
    method: str
    question: str
    calibrated: bool
    accuracy: dict[str, float | None]  # on held-out labels; None where it was not measured
    accuracy_intervals: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)  # at 95%
    basis: dict[str, str] = field(default_factory=dict)  # what the reader rests on: labels, model-labelled or words
    caveats: dict[str, str]  # concepts that the training data does not tell apart
    prompt: str | None = None  # set where the image was drawn from the inspected model, with the fields below
    negative_prompt: str | None = None
    seed: int | None = None
    index: int | None = None
    heat_maps: dict[str, np.ndarray] | None = None  # on request: each latent cell's evidence for each reading


@dataclass(frozen=True)
class Disagreement:
    concept: str
    observed: float  # p(c | x)
    expected: float  # p(c | y)

    @property
    def chance(self) -> float:
        """How often the class shows what the image shows."""
        return self.expected if self.observed > 0.5 else 1 - self.expected

    @property
    def gap(self) -> float:
        return abs(self.observed - self.expected)


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Interpretation):
    """p(c | x) beside p(c | y). `disagreements` holds what the class makes unlikely, worst first."""

    expected: Probabilities
    disagreements: list[Disagreement]

    @property
    def wrong(self) -> list[str]:
        return [disagreement.concept for disagreement in self.disagreements]


Picture = Path | Image.Image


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


UNLIKELY = 0.15  # a class that shows something more often than this merely varies


def disagreements(observed: Probabilities, expected: Probabilities, unlikely: float = UNLIKELY) -> list[Disagreement]:
    pairs = (Disagreement(name, observed[name], expected[name]) for name in expected)
    return sorted((pair for pair in pairs if pair.chance < unlikely), key=lambda pair: -pair.gap)


def diagnose(reading: Interpretation, expected: Probabilities, unlikely: float = UNLIKELY) -> Diagnosis:
    """Nothing is flagged in an image on which the reader abstained."""
    flagged = [] if reading.abstained else disagreements(reading.concepts, expected, unlikely)
    return Diagnosis(**vars(reading), expected=expected, disagreements=flagged)
