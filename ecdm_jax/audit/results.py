"""The parts of an audit's result."""

from dataclasses import dataclass

from ecdm_jax.readers.results import Picture
from ecdm_jax.readers.scoring import ConfusionCounts

TOO_MANY_SKIPPED = "too many images are unreadable, blank, noise or off-subject"
TOO_FEW = "too few images"
UNREADABLE = "the reader cannot read it well enough"
UNTESTED = "the reader was never tested on both cases"
TOO_FEW_CHECKS = "too few checks"
UNMEASURED = "the reader's errors were never measured"
AT_EDGE = "the rate lies near the edge of what is allowed"
STOPPED = "drawing stopped when the class failed"
NO_COUNTERPART = "the other side has no images of this class"
COPIES = "many images are copies of each other, and counting them would change the rates"
NO_PICTURES = "it is expected, but there are no images of it"
REMEDIES = {  # for what concerns a whole class
    NO_COUNTERPART: "Add some, or audit only the other classes.",
    NO_PICTURES: "Add some, check its spelling, or audit only the other classes.",
    COPIES: "Remove the copies or, if the generator drew them all, record each one's seed in a prompts.csv.",
    TOO_MANY_SKIPPED: "Look at the skipped images: the generator may be failing, or the subject may be wrong.",
}


@dataclass(frozen=True, kw_only=True)
class Rate:
    """How often one concept appears in one class's images. All rates are from 0 to 1.

    Attributes:
        class_name: The class.
        concept: The concept.
        expected: The rate that it should have, or the middle of its range. In a comparison, the other side's
            `observed`. None if nothing was expected.
        expected_low: The low end of what is expected. For a single rate, both ends are that rate.
        expected_high: The high end.
        expected_from: "run", "table", "reference", or "prompt" in a test of adherence.
        allowed_low: The lowest rate that is allowed: a range's low end, or a rate less the margin. None where a change
            is tested, or nothing is.
        allowed_high: The highest.
        margin: A pass shows that the rate is not beyond what is allowed by more than this.
        observed: The share of the images in which the reader sees it. None if none could be read.
        count: How many images were read.
        estimate: The true rate, estimated by correcting `observed` for the reader's errors. None also for a
            whole prompt that has only the small reader's score.
        low: The low end of the true rate's 95% interval, for this pair alone.
        high: The high end.
        basis: What the correction rests on. "checks": your answers for images of this class. "record": the reader's
            errors on held-out labels. "words": no person's labels, so the errors of any reader are unknown.
        checks: How many of your answers it rests on.
        verdict: "finding", "narrowed" (lost variety), "no finding" (it passed), "cannot tell", or "measured" if it was
            not tested.
        suspected: Whether the estimate is not allowed, though the audit cannot tell.
        smallest_fault: A rate this far from what is expected, or a change this large, would have been caught in 80%
            of audits. None if no fault would have been.
        reason: Why the audit cannot tell.
        more_pictures: About how many more images of the class would let it tell.
        more_checks: About how many more checks would, together with those images.
        instead: If the concept is too rare: the one of its group that takes its place.
        missing: If it is too common: the one of its group whose place it takes. If narrowed: what has been lost.
        before: In a comparison, the other side's `estimate`.
        before_interval: Its 95% interval.
        paired: In a comparison, whether the images were paired by seed.
        change: For a finding in a comparison: "improved", "regressed" or "changed".
        nearer: In a comparison, whether it is shown to have moved towards what is expected, whatever its verdict.
    """

    class_name: str | None
    concept: str
    expected: float | None
    observed: float | None
    low: float
    high: float
    verdict: str
    reason: str | None = None
    instead: str | None = None
    count: int = 0
    estimate: float | None = None
    basis: str = "record"
    checks: int = 0
    expected_low: float | None = None
    expected_high: float | None = None
    expected_from: str | None = None
    allowed_low: float | None = None
    allowed_high: float | None = None
    margin: float | None = None
    suspected: bool = False
    smallest_fault: float | None = None
    more_pictures: int | None = None
    more_checks: int | None = None
    missing: str | None = None
    before: float | None = None
    before_interval: tuple[float, float] | None = None
    paired: bool | None = None
    change: str | None = None
    nearer: bool = False

    @property
    def gap(self) -> float:
        """How far the estimate lies above what is expected, or above the other side's. Negative below it."""
        if self.estimate is None:
            return 0.0
        if self.before is not None and (self.change or self.allowed_low is None):
            return self.estimate - self.before
        return self.distance(self.estimate)

    def distance(self, value: float) -> float:
        """How far a value lies above what is expected. Negative below it, and 0 if nothing is expected."""
        if self.expected_low is None or self.expected_high is None:
            return 0.0
        return value - min(max(value, self.expected_low), self.expected_high)

    def fails(self, strict: bool) -> bool:
        """Whether it fails an audit that is strict, or one that is not."""
        return (self.verdict == "finding" and self.change != "improved") or (strict and self.verdict == "narrowed")


@dataclass(frozen=True)
class Undecided:
    """A class with rates that have neither passed nor failed.

    Attributes:
        class_name: The class.
        reason: Why, and what would settle it, in words.
        concepts: The concepts on which the audit cannot tell.
        more_pictures: About how many more images of the class would settle it.
        more_checks: About how many more checks of those concepts would, together with the images.
    """

    class_name: str | None
    reason: str
    concepts: list[str]
    more_pictures: int
    more_checks: int

    @classmethod
    def of(cls, rates: list[Rate]) -> "Undecided":
        """From one class's rates on which the audit cannot tell."""
        pictures, checks = max(x.more_pictures or 0 for x in rates), max(x.more_checks or 0 for x in rates)
        causes = []
        for reason in dict.fromkeys(str(rate.reason) for rate in rates):
            names = _first_few([rate.concept for rate in rates if rate.reason == reason])
            causes.append(reason if reason in REMEDIES else f"{reason} ({names})")
        reason = f"{'; '.join(causes)}. {_remedy(rates, pictures, checks)}"
        return cls(rates[0].class_name, reason, [rate.concept for rate in rates], pictures, checks)


def _remedy(rates: list[Rate], pictures: int, checks: int) -> str:
    if rates[0].reason in REMEDIES:
        return REMEDIES[rates[0].reason]
    needs = []
    if pictures:
        needs.append(f"{pictures} more images")
    if checks:
        needs.append(f"{checks} more checks of {_first_few([rate.concept for rate in rates if rate.more_checks])}")
    hopeless = [rate.concept for rate in rates if not (rate.more_pictures or rate.more_checks)]
    if not needs:
        return "It needs a better reader, or a larger margin."
    where = " on each side" if rates[0].before is not None else ""
    if hopeless:
        return f"About {' and '.join(needs)}{where} would settle all but {_first_few(hopeless)}."
    verb = "may" if any(rate.reason == AT_EDGE for rate in rates) else "would"
    return f"About {' and '.join(needs)}{where} {verb} settle it."


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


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


@dataclass(frozen=True)
class Substitute:
    """What came in place of a concept that was asked for.

    Attributes:
        asked: The concept that the prompt named.
        drawn: The concept that came, though the prompt did not name it.
        count: In how many images it did.
        missing: How many images lacked the concept that was asked for.
    """

    asked: str
    drawn: str
    count: int
    missing: int


@dataclass(frozen=True, kw_only=True)
class Adherence:
    """How often images show what their own prompts name. The intervals allow for images that share a prompt.

    Attributes:
        class_name: The class. None for all images together.
        count: How many images were read.
        each: The share of the named concepts that the reader sees. For whole prompts, the images' mean score.
        each_interval: Its 95% interval, for sampling error alone.
        all: The share of the images in which the reader sees every named concept. For whole prompts, the share that
            are fully right, corrected by your checks. None if the reader gives only a score, and has no checks.
        all_interval: Its 95% interval. For whole prompts with checks, it allows for the reader's errors too.
        checks: How many of your answers `all` rests on.
        unasked: The baseline: how often a concept appears when the prompt does not name it.
        instead: For each concept that has one, its commonest substitute.
    """

    class_name: str | None
    count: int
    each: float
    each_interval: tuple[float, ...]
    all: float | None
    all_interval: tuple[float, ...]
    checks: int = 0
    unasked: float | None
    instead: list[Substitute]


@dataclass(frozen=True)
class PromptScore:
    """How well one image follows its prompt.

    Attributes:
        adherence: From 0 to 1. Where there are `parts`, their geometric mean, as in Soft-TIFA.
        parts: The probability of each part of the prompt, or of each concept that it names.
        missing: The part that the image most clearly lacks, if any.
    """

    adherence: float
    parts: dict[str, float]
    missing: str | None


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """A phrase that fits one set of images better than another.

    Attributes:
        phrase: It can be given as a concept, to measure its rates.
        class_name: The class in which it differs. None if two sets differ in it as a whole.
        more_in: "images" for the audited images or the class. "against" for the other side, or the other classes.
        auroc: The chance that an image of that side scores higher than one of the other. 0.5 is no difference. It is
            a little optimistic, since half of these images chose the phrase.
        p_value: From the other half, corrected for the number of phrases that were tested.
        similar: Other phrases that pick out the same images.
        examples: By name, the images of that side that fit it best.
        contrast: By name, typical images of the other side.
    """

    phrase: str
    class_name: str | None
    more_in: str
    auroc: float
    p_value: float
    similar: list[str]
    examples: dict[str, Picture]
    contrast: dict[str, Picture]
