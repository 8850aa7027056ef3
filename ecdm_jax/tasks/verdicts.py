"""From counts of readings to intervals for a model's true rate, and to a verdict."""

import dataclasses
from typing import NamedTuple

from scipy.stats import beta

from ecdm_jax.metrics import Score

FALSE_ALARM_RATE = 0.05  # for a whole audit


class Interval(NamedTuple):
    low: float
    high: float


def exact_interval(count: float, total: int, tail: float) -> Interval:
    """Clopper and Pearson's, with the probability `tail` on each side."""
    low = beta.ppf(tail, count, total - count + 1) if count > 0 else 0
    high = beta.ppf(1 - tail, count + 1, total - count) if count < total else 1
    return Interval(float(low), float(high))


@dataclasses.dataclass(frozen=True)
class Test:
    """Is a concept's true rate on the wrong side of `bar`? One of `pairs` such tests, each on `images` images."""

    score: Score
    images: int
    pairs: int
    bar: float
    should_be_above: bool

    def interval(self, count: float) -> Interval:
        """The exact interval of the readings at a Bonferroni level, corrected for the reader's errors.

        A reader with hit rate s and false alarm rate f says yes to a share f + r (s - f) of the images, where r is
        the true rate. Each end takes the least favourable s and f within their own one-sided 95% bounds.
        """
        score = self.score
        seen = exact_interval(count, self.images, FALSE_ALARM_RATE / self.pairs)
        hits = exact_interval(score.hits, score.hits + score.misses, 0.05)
        alarms = exact_interval(score.false_alarms, score.false_alarms + score.rejections, 0.05)
        if hits.low <= alarms.high:
            return Interval(0, 1)
        low, high = (min(max((q - f) / (s - f), 0), 1) for q, s, f in zip(seen, hits[::-1], alarms[::-1], strict=True))
        return Interval(low, high)

    def fails(self, count: float) -> bool:
        low, high = self.interval(count)
        return high < self.bar if self.should_be_above else low > self.bar

    def blind_because(self) -> str | None:
        """Why even a model that always got the concept wrong would pass, or None if it would be caught."""
        score = self.score
        present, absent = score.hits + score.misses, score.false_alarms + score.rejections
        if not (present and absent):
            return "the reader was never tested on both cases"
        rate = score.false_alarms / absent if self.should_be_above else score.hits / present
        if self.fails(rate * self.images):
            return None
        more = dataclasses.replace(self, images=max(256, self.images))
        return "too few images" if more.fails(rate * more.images) else "the reader cannot read it well enough"
