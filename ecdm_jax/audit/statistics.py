"""From counts of readings to intervals for a model's true rate, and to a verdict."""

import dataclasses

from ecdm_jax.readers.scoring import ConfusionCounts, Interval, exact_interval

FALSE_ALARM_RATE = 0.05  # for a whole audit
MANY = 256  # images. If even this many would not show a fault, the reader is to blame
UNTESTED = "the reader was never tested on both cases"
TOO_FEW = "too few images"
UNREADABLE = "the reader cannot read it well enough"


@dataclasses.dataclass(frozen=True)
class Test:
    """Is a concept's true rate on the wrong side of `threshold`? One of `pairs` such tests, each on `images` images."""

    score: ConfusionCounts
    images: int
    pairs: int
    threshold: float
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
        return high < self.threshold if self.should_be_above else low > self.threshold

    def undetectable_because(self) -> str | None:
        """Why even a model that always got the concept wrong would pass, or None if it would be caught."""
        score = self.score
        present, absent = score.hits + score.misses, score.false_alarms + score.rejections
        if not (present and absent):
            return UNTESTED
        rate = score.false_alarms / absent if self.should_be_above else score.hits / present
        if self.fails(rate * self.images):
            return None
        more = dataclasses.replace(self, images=max(MANY, self.images))
        return TOO_FEW if more.fails(rate * more.images) else UNREADABLE


def paired_interval(gained: int, lost: int, images: int, pairs: int) -> Interval:
    """For a change of rate, from the seeds on which two models differ. It excludes 0 when McNemar's exact test does.

    The change is the share of seeds that differ, times how far those lean one way. Both have exact intervals.
    """
    tail = FALSE_ALARM_RATE / (2 * pairs)
    leans = [2 * end - 1 for end in exact_interval(gained, gained + lost, tail)]
    changes = [lean * share for lean in leans for share in exact_interval(gained + lost, images, tail)]
    return Interval(min(changes), max(changes))


def change_undetectable_because(score: ConfusionCounts, images: int, pairs: int) -> str | None:
    """Why even a change from never to always would pass, or None if it would be caught."""
    present, absent = score.hits + score.misses, score.false_alarms + score.rejections
    if not (present and absent):
        return UNTESTED
    hits, alarms = score.hits / present, score.false_alarms / absent

    def caught(count: int) -> bool:
        gained, lost = round(count * hits * (1 - alarms)), round(count * alarms * (1 - hits))
        return paired_interval(gained, lost, count, pairs).low > 0

    return None if caught(images) else TOO_FEW if caught(max(MANY, images)) else UNREADABLE
