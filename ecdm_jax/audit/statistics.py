"""Intervals for a true rate, and for a change of rate, from the answers of a reader that makes mistakes.

Each quantity is a weighted sum of a few binomial shares. Their intervals are joined by the method of variance
estimates recovery (MOVER; Zou and Donner, 2008): the distances from each share to its own bound add in quadrature.
Counts may be fractions, so that `imagine` can give the evidence that another true value would produce on average.

A `sequential` interval holds however often it is looked at while images are added. It is a little wider.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from ecdm_jax.audit.sequential import sequential_interval
from ecdm_jax.readers.scoring import ConfusionCounts, Interval, exact_interval

TAIL = 0.025  # on each side of a 95% interval

# A bound on a checked share supposes this much of one more case against it, where Jeffreys' interval supposes 0.5 and
# Clopper and Pearson's 1. The smaller one holds where enough checks have found no case. Together they keep the coverage
# at 93% for any number of checks, even with a reader that never says yes.
EXTRA_CASE, EXTRA_CASE_IF_NONE, ENOUGH_CHECKS = 0.99, 2 / 3, 12


class Errors(NamedTuple):
    """Images by their true label and by the reader's answer."""

    hits: float
    misses: float
    false_alarms: float
    rejections: float

    @classmethod
    def of(cls, score: ConfusionCounts) -> "Errors":
        return cls(score.hits, score.misses, score.false_alarms, score.rejections)

    @property
    def present(self) -> float:
        return self.hits + self.misses

    @property
    def absent(self) -> float:
        return self.false_alarms + self.rejections

    @property
    def rates(self) -> tuple[float, float]:
        """The true and the false positive rate. A case that was never seen counts as a coin toss."""
        return (
            self.hits / self.present if self.present else 0.5,
            self.false_alarms / self.absent if self.absent else 0.5,
        )

    @property
    def beats_chance(self) -> bool:
        return bool(self.present and self.absent) and self.rates[0] > self.rates[1]

    def negated(self) -> "Errors":
        """The same images, for the absence of the concept."""
        return Errors(*self[::-1])

    def smoothed(self) -> "Errors":
        return Errors(*(count + 0.5 for count in self))


FAULTLESS = Errors(1e9, 0, 0, 1e9)  # takes the reader at its word


@dataclasses.dataclass(frozen=True)
class Share:
    """The reader saw a concept in `seen` of `count` images.

    If `checked`, its `errors` were counted on a random sample of these very images. Otherwise they are its record
    on other images. Where images share prompts, `design` has the design effect of all of them, and of the checks.
    """

    seen: float
    count: float
    errors: Errors = FAULTLESS
    checked: bool = False
    design: tuple[float, float] = (1.0, 1.0)

    @property
    def checks(self) -> float:
        return float(sum(self.errors)) if self.checked else 0

    @property
    def estimate(self) -> float:
        said, errors = self.seen / max(self.count, 1), self.errors
        if self.checked:
            return said * self.truth_by_answer[0] + (1 - said) * self.truth_by_answer[1]
        hits, alarms = errors.rates
        return _clip((said - alarms) / (hits - alarms)) if errors.beats_chance else said

    @property
    def truth_by_answer(self) -> tuple[float, float]:
        """By the checks: how often the concept is there where the reader says yes, and where it says no."""
        yes, no = self.errors.hits + self.errors.false_alarms, self.errors.misses + self.errors.rejections
        return self.errors.hits / yes if yes else 1, self.errors.misses / no if no else 0

    @property
    def error_of_checks(self) -> float:
        """The standard error that those two leave in the estimate."""
        said, errors = self.seen / max(self.count, 1), self.errors.smoothed()
        parts = (said, errors.hits, errors.false_alarms), (1 - said, errors.misses, errors.rejections)
        return math.sqrt(self.design[1] * sum(weight**2 * a * b / (a + b) ** 3 for weight, a, b in parts))

    def interval(self, tail: float = TAIL, sequential: bool = False) -> Interval:
        return _interval(self, tail, sequential)

    def imagine(self, rate: float, count: float, checks: float) -> "Share":
        hits, alarms = (self.errors.smoothed() if checks else self.errors).rates
        seen = count * _clip(alarms + rate * (hits - alarms))
        if not checks:
            return Share(seen, count, self.errors, design=self.design)
        cells = rate * hits, rate * (1 - hits), (1 - rate) * alarms, (1 - rate) * (1 - alarms)
        return Share(seen, count, Errors(*(checks * cell for cell in cells)), True, self.design)


@functools.lru_cache(maxsize=100_000)  # each round asks again about the classes that did not grow
def _interval(share: Share, tail: float, sequential: bool) -> Interval:
    if not (share.count and (share.checked or share.errors.beats_chance)):
        return Interval(0.0, 1.0)
    seen, count = share.seen / share.design[0], share.count / share.design[0]
    errors = Errors(*(cell / share.design[1] for cell in share.errors)) if share.checked else share.errors
    if errors == FAULTLESS:
        return _binomial(seen, count, tail, sequential)
    if share.checks >= share.count - 1e-9:  # every image was checked, so the reader plays no part
        return _binomial(errors.present, sum(errors), tail, sequential)
    highest = _highest_by_checks if share.checked else _highest_by_record
    low = 1 - highest(count - seen, count, errors.negated(), tail, sequential)
    high = highest(seen, count, errors, tail, sequential)
    return Interval(min(low, share.estimate), max(high, share.estimate))


def design_effect(values: np.ndarray, clusters: Sequence[Hashable]) -> float:
    """How many of these images tell as much as one of an unrelated prompt would (Kish). Values are from 0 to 1.

    Half a prompt whose images all pass and half of one whose images all fail are added. Then a few prompts that happen
    to agree do not pass for many. With only one prompt, the rate is that prompt's own.
    """
    places = {cluster: place for place, cluster in enumerate(dict.fromkeys(clusters))}
    if len(places) in (0, 1, len(values)):
        return 1.0
    indices = [places[cluster] for cluster in clusters]
    sizes, totals = np.bincount(indices), np.bincount(indices, values)
    count = len(values) + sizes.mean()
    rate = (totals.sum() + sizes.mean() / 2) / count
    variance = np.sum((totals - rate * sizes) ** 2) + sizes.mean() ** 2 * (rate**2 + (1 - rate) ** 2) / 2
    return max(float(variance / (count * rate * (1 - rate))), 1.0)


def _binomial(seen: float, count: float, tail: float, sequential: bool) -> Interval:
    return sequential_interval(seen, count, tail) if sequential else exact_interval(seen, count, tail)


def _highest_by_record(seen: float, count: float, errors: Errors, tail: float, sequential: bool) -> float:
    """Rogan and Gladen: at the true rate r, a reader with true and false positive rates s and f sees r s + (1 - r) f.

    The bound is the highest r that this equation allows, given the uncertainty of all three shares.
    """
    hits, alarms = errors.rates
    said = _clip(seen / count, alarms, hits)
    said_slack = _binomial(said * count, count, tail, sequential).high - said
    hits_slack = hits - exact_interval(errors.hits, errors.present, tail).low
    alarms_slack = alarms - exact_interval(errors.false_alarms, errors.absent, tail).low

    def excess(rate: float) -> float:
        slack = math.hypot(said_slack, rate * hits_slack, (1 - rate) * alarms_slack)
        return rate * hits + (1 - rate) * alarms - said - slack

    return 1.0 if excess(1) <= 0 else float(brentq(excess, 0, 1, xtol=1e-9))


def _highest_by_checks(seen: float, count: float, errors: Errors, tail: float, sequential: bool) -> float:
    """The rate is q a + (1 - q) b. The reader says yes to a share q; a of those show the concept, and b of the rest."""
    if not errors.absent:
        return 1.0
    said = seen / count
    a, a_high = _median_and_bound(errors.hits, errors.false_alarms, sum(errors), tail)
    b, b_high = _median_and_bound(errors.misses, errors.rejections, sum(errors), tail)
    if sequential:
        ends = sequential_interval(seen, count, tail)
    else:
        ends = Interval(*betaincinv(seen + 0.5, count - seen + 0.5, [tail, 1 - tail]))  # Jeffreys'
    said_slack = max((end - said) * (a - b) for end in ends)
    return _clip(said * a + (1 - said) * b + math.hypot(said * (a_high - a), (1 - said) * (b_high - b), said_slack))


def _median_and_bound(yes: float, no: float, checks: float, tail: float) -> tuple[float, float]:
    """Of the beta distribution that bounds a share from above. The bound is 1 until a check rules that out."""
    if not (yes or no):
        return 1.0, 1.0
    extra = EXTRA_CASE if yes or checks < ENOUGH_CHECKS else EXTRA_CASE_IF_NONE
    median, bound = betaincinv(yes + extra, no + 1 - extra, [0.5, 1 - tail])
    return float(median), float(bound) if no else 1.0


@dataclasses.dataclass(frozen=True)
class Difference:
    """Our true rate less theirs, where each has been estimated on its own."""

    ours: Share
    theirs: Share

    @property
    def estimate(self) -> float:
        return self.ours.estimate - self.theirs.estimate

    def interval(self, tail: float = TAIL, sequential: bool = False) -> Interval:
        return _difference(self.ours, self.theirs, tail, sequential)

    def imagine(self, change: float, count: float, checks: float) -> "Difference":
        before, their_count = self.theirs.estimate, self.theirs.count * count / self.ours.count
        theirs = self.theirs.imagine(before, their_count, checks if self.theirs.checked else 0)
        return Difference(self.ours.imagine(_clip(before + change), count, checks), theirs)


@dataclasses.dataclass(frozen=True)
class ReadDifference:
    """Our true rate less theirs, where one reader makes the same errors on both sides.

    Its false alarms then cancel, and it shrinks any change by s - f. If the images are paired by seed, `swaps` is
    the number of seeds that lost the concept or the number that gained it, whichever is smaller.
    """

    ours: Share
    theirs: Share
    swaps: float | None = None

    @property
    def estimate(self) -> float:
        return self.ours.estimate - self.theirs.estimate

    def interval(self, tail: float = TAIL, sequential: bool = False) -> Interval:
        ours, theirs, errors = self.ours, self.theirs, self.ours.errors
        shrinking = _difference(Share(errors.hits, errors.present), Share(errors.false_alarms, errors.absent), tail)
        if shrinking.low <= 0:
            return Interval(-1.0, 1.0)
        if self.swaps is None:
            read = _difference(Share(ours.seen, ours.count), Share(theirs.seen, theirs.count), tail, sequential)
        else:
            gained, lost = (self.swaps + max(sign * (ours.seen - theirs.seen), 0) for sign in (1, -1))
            correlation = -math.sqrt(gained * lost / max((ours.count - gained) * (ours.count - lost), 1e-9))
            read = _difference(Share(gained, ours.count), Share(lost, ours.count), tail, sequential, correlation)
        ends = [end / factor for end in read for factor in shrinking]
        return Interval(max(min(ends), -1.0), min(max(ends), 1.0))

    def imagine(self, change: float, count: float, checks: float) -> "ReadDifference | Difference":
        before, growth = self.theirs.estimate, count / self.ours.count
        ours = self.ours.imagine(_clip(before + change), count, checks)
        theirs = self.theirs.imagine(before, self.theirs.count * growth, checks)
        if checks:
            return Difference(ours, theirs)
        most = min(ours.seen, theirs.seen, count - ours.seen, count - theirs.seen)
        return ReadDifference(ours, theirs, self.swaps and min(self.swaps * growth, most))


Evidence = Share | Difference | ReadDifference


def _difference(first: Share, second: Share, tail: float, sequential: bool = False, correlation: float = 0) -> Interval:
    def slack(a: float, b: float) -> float:
        return math.sqrt(a**2 + b**2 - 2 * correlation * a * b)

    a, (a_low, a_high) = first.estimate, first.interval(tail, sequential)
    b, (b_low, b_high) = second.estimate, second.interval(tail, sequential)
    return Interval(a - b - slack(a - a_low, b_high - b), a - b + slack(a_high - a, b - b_low))


def _clip(value: float, low: float = 0.0, high: float = 1.0) -> float:
    return float(min(max(value, low), high))
