"""The test of one pair of a class and a concept, the smallest fault that it would catch, and what it needs to do so."""

import bisect
import dataclasses
import math
from collections.abc import Iterable, Sequence

from ecdm_jax.audit.statistics import TAIL, Evidence, Share
from ecdm_jax.readers.scoring import Interval

ABOVE, BELOW = 1, -1
BOTH = (BELOW, ABOVE)
POWER = 0.8  # a fault would have been caught if it is found at least this often
LARGEST_MISS = 0.5  # beyond the margin. A test that could miss a larger fault decides nothing
FEWEST_CHECKS, MOST_CHECKS = 8, 128  # of one concept in one class
SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # the numbers of pictures or checks that advice chooses from


@dataclasses.dataclass(frozen=True)
class Test:
    """Is a rate, or a change of rate, outside `expected` by more than `margin`? It can only lie within `possible`."""

    evidence: Evidence
    expected: Interval
    margin: float
    possible: Interval = Interval(0.0, 1.0)  # noqa: RUF009 - immutable
    can_be_checked: bool = True

    @property
    def share(self) -> Share:
        return self.evidence if isinstance(self.evidence, Share) else self.evidence.ours

    @property
    def suspected_side(self) -> int:
        """Where the estimate lies beyond the margin, or 0."""
        return self._side(Interval(self.evidence.estimate, self.evidence.estimate))

    def proven_side(self, tail: float) -> int:
        """Where the whole interval lies beyond the margin, or 0."""
        return self.suspected_side and self._side(self.evidence.interval(tail))

    @property
    def can_fail(self) -> bool:
        return bool(self._side(Interval(self.possible.low, self.possible.low))) or bool(
            self._side(Interval(self.possible.high, self.possible.high))
        )

    def smallest_fault(
        self, sides: Sequence[int], tail: float, size: tuple[float, float] | None = None
    ) -> float | None:
        """The distance from `expected` from which on any fault on these sides is caught. None if none is.

        `size` is the number of pictures and of checks, if not those of the evidence.
        """
        count, checks = size or (self.share.count, self.share.checks)
        rooms = [side * (self.possible[side > 0] - self.expected[side > 0]) for side in sides]
        caught = [self._caught_from(side, tail, count, checks) for side in sides]
        smallest = max(room + 1e-6 if gap is None else gap for gap, room in zip(caught, rooms, strict=True))
        return math.ceil(100 * smallest) / 100 if smallest <= max(rooms) else None

    def is_decisive(self, smallest_fault: float | None) -> bool:
        return smallest_fault is not None and smallest_fault <= self.margin + LARGEST_MISS

    def size_needed(self, sides: Sequence[int], tail: float) -> tuple[int, int] | None:
        """The pictures and checks that would make the test decisive, in all. Pictures alone are preferred."""
        count, checks = round(self.share.count), self.share.checks
        with_pictures = [(size, 0) for size in SIZES if size > count and not checks]
        with_checks = [(max(count, size), size) for size in SIZES if checks < size <= MOST_CHECKS]
        for sizes in (with_pictures, with_checks if self.can_be_checked else []):
            first = bisect.bisect(sizes, False, key=lambda x: self.is_decisive(self.smallest_fault(sides, tail, x)))
            if first < len(sizes):
                return sizes[first]
        return None

    def _side(self, interval: Interval) -> int:
        above = interval.low > self.expected.high + self.margin + 1e-9
        return ABOVE if above else BELOW if interval.high < self.expected.low - self.margin - 1e-9 else 0

    def _caught_from(self, side: int, tail: float, count: float, checks: float) -> float | None:
        """Finds the weakest evidence that proves a fault, and then the fault that gives at least that with `POWER`."""

        def proves(value: float) -> bool:
            return self._side(self.evidence.imagine(value, count, checks).interval(tail)) == side

        start, end = self.expected[side > 0], self.possible[side > 0]
        if not proves(end):
            return None
        near, far = start, end
        while abs(far - near) > 0.005:
            middle = (near + far) / 2
            near, far = (near, middle) if proves(middle) else (middle, far)
        fault = self.evidence.imagine(far, count, checks).interval(1 - POWER)[side > 0]
        return side * (fault - start) if side * (end - fault) > 0 else None


def tail_for(suspects: Iterable[int], more: int = 0) -> float:
    """The level of each test that keeps the chance of any false finding at 5%. `suspects` are their suspected sides.

    Bonferroni's correction need only count the pairs whose estimate lies beyond the margin, at half its usual level
    (Ellis, Pecanka and Goeman, 2020). `more` makes room for a fault that is only supposed.
    """
    return TAIL / max(sum(map(bool, suspects)) + more, 1)
