"""What the jobs return. Concepts are always named, and `variant` says which version of the method made a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ecdm_jax.readers.scoring import Score

Probabilities = dict[str, float]

TOO_MANY_SKIPPED = "too many images are blank, noise or off-subject"
SWEEP = (0.0, 0.25, 0.5, 0.75, 1.0)  # the values of a swept concept, each of which gives one result


@dataclass(frozen=True, kw_only=True)
class Result:
    class_name: str | None
    concepts: Probabilities
    variant: str


@dataclass(frozen=True, kw_only=True)
class Generated(Result):
    """An image, and the concept vector that made it. It is example `index` under `seed`."""

    image: Image.Image
    seed: int
    index: int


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


@dataclass(frozen=True, kw_only=True)
class Prediction(Result):
    """ECBM's p(c, y | x). `class_name` is the likeliest of `classes`."""

    image: Path | Image.Image
    classes: Probabilities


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


@dataclass(frozen=True, kw_only=True)
class Intervention(Result):
    """`concepts` is the corrected vector. `before` and `after` are the readings of `source` and of `image`."""

    image: Image.Image
    source: Path | Image.Image
    changes: Probabilities  # what was asked for, with what the groups imply
    before: Probabilities
    after: Probabilities
    caveats: dict[str, str]

    @property
    def missed(self) -> list[str]:
        """The changes that do not read back. A slider between 0.25 and 0.75 asks for neither side."""
        decided = {name: value > 0.5 for name, value in self.changes.items() if abs(value - 0.5) >= 0.25}
        return [name for name, present in decided.items() if (self.after[name] > 0.5) != present]

    @property
    def took(self) -> bool:
        return not self.missed


@dataclass(frozen=True, kw_only=True)
class Imputation(Result):
    """`concepts` is the vector that filled the mask: one draw from the distribution whose marginals are `marginals`."""

    image: Image.Image
    source: Path | Image.Image
    marginals: Probabilities


@dataclass(frozen=True, kw_only=True)
class Rate:
    """How often a model draws a concept. `low` and `high` allow for the number of pairs and the reader's errors."""

    class_name: str | None
    concept: str
    expected: float | None
    observed: float | None  # the share of the images in which the reader sees it; None if none could be read
    count: int = 0  # images that were read
    estimate: float | None = None  # of the true rate: `observed`, corrected for the reader's errors
    low: float
    high: float
    basis: str = "record"  # of that correction: the reader's "record" on held-out labels, or none, for "words"

    verdict: str  # "finding", "no finding", "cannot tell", "varies" (no clear expectation) or "measured" (none)
    reason: str | None = None  # why it cannot tell
    instead: str | None = None  # the concept of the same group that is drawn in its place

    @property
    def gap(self) -> float:
        """Observed less expected, or 0 without either."""
        return 0.0 if self.observed is None or self.expected is None else self.observed - self.expected


@dataclass(frozen=True)
class Trust:
    """The reader's accuracy on one concept, beside that of always giving the commoner answer."""

    accuracy: float | None
    majority: float | None
    images: int
    verified: bool  # measured on images that the user checked, and not on the run's held-out ones
    low: float | None = None  # of the accuracy's 95% interval
    high: float | None = None
    basis: str = "labels"  # or "model-labelled", or "words"

    @classmethod
    def of(cls, score: Score, basis: str, verified: bool = False) -> "Trust":
        low, high = score.accuracy_interval or (None, None)
        return cls(score.accuracy, score.majority, score.images, verified, low, high, basis)


@dataclass(frozen=True, kw_only=True)
class Audit:
    model: str
    against: str | None  # the model whose rates are the expected ones
    method: str
    variant: str
    adherence: bool
    steps: int | None  # None where the pictures were read with no run
    guidance: float | None
    reader: dict[str, Trust]
    rates: list[Rate]
    samples: list[Diagnosis]

    @property
    def skipped(self) -> list[Diagnosis]:
        """The images on which the reader abstained. They count in no rate."""
        return [sample for sample in self.samples if sample.abstained]

    @property
    def status(self) -> str:
        """ "failed", "undecided" or "passed"; or "measured", where nothing was expected."""
        verdicts = {rate.verdict for rate in self.rates}
        if verdicts == {"measured"}:
            return "measured"
        if "finding" in verdicts:
            return "failed"
        unread = any(rate.reason == TOO_MANY_SKIPPED for rate in self.rates)
        return "passed" if "no finding" in verdicts and not unread else "undecided"

    @property
    def findings(self) -> list[Rate]:
        """Worst first."""
        found = (rate for rate in self.rates if rate.verdict == "finding")
        return sorted(found, key=lambda rate: -abs(rate.gap))

    def example(self, rate: Rate) -> Diagnosis:
        """The image that is farthest from what a rate expects."""
        drawn = [s for s in self.samples if s.class_name == rate.class_name]
        drawn, side = [s for s in drawn if rate.concept in s.expected or not s.expected], -1 if rate.gap < 0 else 1
        return max(drawn, key=lambda sample: (not sample.abstained, side * sample.concepts[rate.concept]))

    @property
    def cannot_tell(self) -> list[Rate]:
        return [rate for rate in self.rates if rate.verdict == "cannot tell"]
