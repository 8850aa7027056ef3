"""What an audit returns."""

from dataclasses import dataclass

from ecdm_jax.readers.results import Diagnosis
from ecdm_jax.readers.scoring import ConfusionCounts

TOO_MANY_SKIPPED = "too many images are blank, noise or off-subject"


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
class ReaderAccuracy:
    """The reader's accuracy on one concept, beside that of always giving the commoner answer."""

    accuracy: float | None
    majority: float | None
    images: int
    verified: bool  # measured on images that the user checked, and not on the run's held-out ones
    low: float | None = None  # of the accuracy's 95% interval
    high: float | None = None
    basis: str = "labels"  # or "model-labelled", or "words"

    @classmethod
    def of(cls, score: ConfusionCounts, basis: str, verified: bool = False) -> "ReaderAccuracy":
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
    reader: dict[str, ReaderAccuracy]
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
