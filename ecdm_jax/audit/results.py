"""What an audit returns."""

from dataclasses import dataclass

from ecdm_jax.readers.results import Diagnosis
from ecdm_jax.readers.scoring import ConfusionCounts

TOO_MANY_SKIPPED = "too many images are blank, noise or off-subject"


@dataclass(frozen=True, kw_only=True)
class Rate:
    """How often one concept appears in one class's pictures.

    Attributes:
        class_name: The class.
        concept: The concept.
        expected: The rate that it should have, or the other model's rate. None if nothing was expected.
        observed: The share of the pictures in which the reader sees it. None if none could be read.
        count: How many pictures were read.
        estimate: The true rate, estimated by correcting `observed` for the reader's errors.
        low: The low end of the true rate's interval. With a verdict, it allows for the number of pairs tested.
        high: The high end.
        basis: "record" if the reader's errors were measured on held-out labels. "words" if they are not known.
        verdict: "finding", "no finding", "cannot tell", "varies" (no clear expectation) or "measured" (none at all).
        reason: Why the audit cannot tell.
        instead: The concept of the same group that is drawn in its place.
    """

    class_name: str | None
    concept: str
    expected: float | None
    observed: float | None
    count: int = 0
    estimate: float | None = None
    low: float
    high: float
    basis: str = "record"
    verdict: str
    reason: str | None = None
    instead: str | None = None

    @property
    def gap(self) -> float:
        """Observed less expected, or 0 without either."""
        return 0.0 if self.observed is None or self.expected is None else self.observed - self.expected


@dataclass(frozen=True)
class ReaderAccuracy:
    """How well the reader reads one concept.

    Attributes:
        accuracy: The share of labelled images that it read rightly.
        majority: The accuracy of always giving the commoner answer.
        images: How many images that was measured on.
        verified: Whether those are images that you checked, and not the run's held-out ones.
        low: The low end of the accuracy's 95% interval.
        high: The high end.
        basis: What the concept was learned from: "labels", "model-labelled" or "words".
    """

    accuracy: float | None
    majority: float | None
    images: int
    verified: bool
    low: float | None = None
    high: float | None = None
    basis: str = "labels"

    @classmethod
    def of(cls, score: ConfusionCounts, basis: str, verified: bool = False) -> "ReaderAccuracy":
        low, high = score.accuracy_interval or (None, None)
        return cls(score.accuracy, score.majority, score.images, verified, low, high, basis)


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The result of an audit.

    Attributes:
        model: The model or the folder that was audited.
        against: The model that it was compared with, if any.
        method: The reader.
        variant: The version of the method.
        adherence: Whether the prompts named concepts, and not classes.
        steps: The number of denoising steps. None with no run.
        guidance: The guidance scale. None with no run.
        reader: The reader's accuracy on each concept.
        rates: One for each pair of a class and a concept.
        samples: Every picture, with what the reader saw in it.
    """

    model: str
    against: str | None
    method: str
    variant: str
    adherence: bool
    steps: int | None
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
        """One of "passed", "failed" and "undecided"; or "measured", where nothing was expected."""
        verdicts = {rate.verdict for rate in self.rates}
        if verdicts == {"measured"}:
            return "measured"
        if "finding" in verdicts:
            return "failed"
        unread = any(rate.reason == TOO_MANY_SKIPPED for rate in self.rates)
        return "passed" if "no finding" in verdicts and not unread else "undecided"

    @property
    def findings(self) -> list[Rate]:
        """The rates that are wrong, worst first."""
        found = (rate for rate in self.rates if rate.verdict == "finding")
        return sorted(found, key=lambda rate: -abs(rate.gap))

    def example(self, rate: Rate) -> Diagnosis:
        """The image that is farthest from what a rate expects."""
        drawn = [s for s in self.samples if s.class_name == rate.class_name]
        drawn, side = [s for s in drawn if rate.concept in s.expected or not s.expected], -1 if rate.gap < 0 else 1
        return max(drawn, key=lambda sample: (not sample.abstained, side * sample.concepts[rate.concept]))

    @property
    def cannot_tell(self) -> list[Rate]:
        """The rates for which even a fault in every picture would have gone unnoticed."""
        return [rate for rate in self.rates if rate.verdict == "cannot tell"]
