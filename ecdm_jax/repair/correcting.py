"""How far a repaired prompt's rates miss their aims, and how to make up for that.

A LoRA fits the mixture of its teachers only roughly, and guidance multiplies what it gets wrong. So its rates are
measured, and the teachers' own rates are moved by what is missing.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.repair.targets import LEEWAY, RARE, Target, inside

Rates = Float[np.ndarray, " concepts"]

INSET = 0.1  # from the ends of a wide range
NEAR, STANDARD_ERRORS = 0.075, 2.0  # a clear miss is larger than both
FAR = 0.15  # in place of NEAR, outside the mended groups. The proof asks only that those rates get no worse
RIDGE = 0.02  # added to each concept's variance, so that no great weight falls on the few images of a rare one


@dataclasses.dataclass(frozen=True)
class Aims:
    """The range in which each concept should be seen. It is 0 to 1 for a concept that is left to itself."""

    low: Rates
    high: Rates
    tolerated: Rates | float = NEAR

    @classmethod
    def of(cls, reader: ConceptReader, target: Target) -> "Aims":
        """Well inside a stated range, or the 0 or 1 that is taught. A reader's known errors widen an aim."""
        vocabulary, wanted = reader.vocabulary, target.shares
        if not target.only_shares:
            wanted = target.rates | taught_shares(vocabulary, target)
        ranges = {name: (share, share) for name, share in wanted.items()}
        for goal in target.goals:
            has_rival = any(rival in wanted for rival in rivals_of(vocabulary, goal.concept))  # it may have to give way
            is_absolute = target.only_shares and wanted.get(goal.concept) in (0, 1) and not has_rival
            if goal.expectation.low < goal.expectation.high and not is_absolute:
                ranges[goal.concept] = inside(goal.expectation, 1 / 4, INSET)
        low, high = np.array([ranges.get(name, (0.0, 1.0)) for name in vocabulary.concepts]).T
        scores = [record.score for record in reader.records()]
        missed = np.array([x.misses / max(x.hits + x.misses, 1) for x in scores])
        imagined = np.array([x.false_alarms / max(x.false_alarms + x.rejections, 1) for x in scores])
        low_seen, high_seen = (rate * (1 - missed) + (1 - rate) * imagined for rate in (low, high))
        goals = {goal.concept for goal in target.goals} | target.shares.keys()
        mended = goals.union(*(group for group in vocabulary.groups if goals & set(group)))
        tolerated = np.array([NEAR if name in mended else FAR for name in vocabulary.concepts])
        return cls(np.minimum(low, low_seen), np.maximum(high, high_seen), tolerated)

    @property
    def stated(self) -> Bool[np.ndarray, " concepts"]:
        return (self.low > 0) | (self.high < 1)


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The rates that the reader saw in `count` images of a repaired prompt."""

    aims: Aims
    rates: Rates
    count: int

    @property
    def nearest(self) -> Rates:
        """The rates that would have met the aims."""
        return self.rates.clip(self.aims.low, self.aims.high)

    @property
    def missing(self) -> Rates:
        return self.nearest - self.rates

    @property
    def noise(self) -> Rates:
        """How far chance alone may carry each rate from its aim."""
        return STANDARD_ERRORS * np.sqrt(self.nearest * (1 - self.nearest) / max(self.count, 1))

    @property
    def clear_misses(self) -> Bool[np.ndarray, " concepts"]:
        return np.abs(self.missing) > np.maximum(self.noise, self.aims.tolerated)

    @property
    def worst_miss(self) -> float:
        """Beyond what is tolerated outside the mended groups."""
        return float((np.abs(self.missing) - (self.aims.tolerated - NEAR)).max(initial=0))

    def pooled(self, other: "Measurement") -> "Measurement":
        count = self.count + other.count
        return Measurement(self.aims, self.rates + (other.rates - self.rates) * other.count / max(count, 1), count)

    def shift(self, turn: int) -> Rates:
        """How far to move each rate. What may be noise counts 1 / `turn`, which averages it over the turns.

        A rare look is made commoner only if it clearly misses, as weight on its few images easily overshoots.
        """
        maybe_noise = self.missing.clip(-self.noise, self.noise)
        lacks_rare_look = np.where(self.missing > 0, self.nearest, 1 - self.nearest) < RARE
        return np.where(lacks_rare_look & ~self.clear_misses, 0, self.missing - maybe_noise + maybe_noise / turn)


def taught_shares(vocabulary: Vocabulary, target: Target) -> dict[str, float]:
    """A finding's own shares. A faulty look that the data has only now and then is taught a little rarer than that."""
    grouped = {name for group in vocabulary.groups for name in group}
    shares = {}
    for goal in target.goals:
        rate = goal.expectation.low
        if goal.expectation.source != "run":
            continue
        if goal.side < 0 and rate <= RARE:
            shares[goal.concept] = max(rate - LEEWAY, 0.0)
        elif goal.side > 0 and rate >= 1 - RARE and goal.concept not in grouped:  # in a group, a rival is the fault
            shares[goal.concept] = min(rate + LEEWAY, 1.0)
    return shares | target.shares


def weight_changes(
    seen: Float[np.ndarray, "pictures concepts"], shift: Float[np.ndarray, " concepts"]
) -> Float[np.ndarray, " pictures"]:
    """The least that must be added to the images' weights of 1, to move their mean by `shift`.

    The changes sum to 0. They are scaled down if their root mean square would pass 1.
    """
    centred = seen - seen.mean(0)
    covariance = centred.T @ centred / len(centred)
    changes = centred @ np.linalg.solve(covariance + RIDGE * np.eye(len(shift)), shift)
    return changes / max(np.sqrt(np.mean(changes**2)), 1)
