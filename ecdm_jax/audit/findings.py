"""From the readings of many images to a verdict on each (class, concept) pair."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ecdm_jax.audit.estimates import from_record
from ecdm_jax.audit.statistics import Test, blind_to_change, paired_interval
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.scoring import Score
from ecdm_jax.tasks.results import TOO_MANY_SKIPPED, Interpretation, Probabilities, Rate

Group = tuple[str | None, Probabilities, Sequence[Interpretation]]  # a class, what is expected of it, and its images

MOST_SKIPPED = 0.1  # of a class's images
CLEAR = 0.15  # an expectation is clear if it is at least this far from 0.5, and a change if it is this large


def assess(
    vocabulary: Vocabulary,
    scores: Sequence[Score],
    groups: Sequence[Group],
    bar: float,
) -> list[Rate]:
    """A verdict on each expectation."""
    pairs = sum(abs(value - 0.5) >= CLEAR for _, expected, _ in groups for value in expected.values())
    record, rates = dict(zip(vocabulary.concepts, scores, strict=True)), []
    for class_name, expected, drawn in groups:
        readings = [reading for reading in drawn if not reading.abstained]
        seen = {name: int(_shown(readings, name).sum()) for name in vocabulary.concepts}
        for name, value in expected.items():
            test = Test(record[name], len(readings), max(pairs, 1), bar, should_be_above=value > 0.5)
            rate = _rate(test, class_name, name, value, seen[name])
            rates.append(_with_rival(vocabulary, _unless_skipped(rate, len(drawn)), seen))
    return rates


def compare(
    vocabulary: Vocabulary, scores: Sequence[Score], groups: Sequence[Group], others: Sequence[Group]
) -> list[Rate]:
    """A verdict on each change from another model's images, seed by seed. The reader's errors fall on both alike."""
    pairs, rates = sum(len(expected) for _, expected, _ in groups), []
    for (class_name, expected, drawn), (_, _, other) in zip(groups, others, strict=True):
        both = [i for i in range(len(drawn)) if not (drawn[i].abstained or other[i].abstained)]
        ours, theirs = [drawn[i] for i in both], [other[i] for i in both]
        seen = {name: int(_shown(ours, name).sum()) for name in vocabulary.concepts}
        for name in expected:
            new, old, count = _shown(ours, name), _shown(theirs, name), len(ours)
            low, high = paired_interval(int((new & ~old).sum()), int((old & ~new).sum()), count, pairs)
            before, after = old.sum() / max(count, 1), new.sum() / max(count, 1)
            changed = (low > 0 or high < 0) and abs(after - before) >= CLEAR
            reason = None if changed else blind_to_change(scores[vocabulary.concept_index(name)], count, pairs)
            rate = Rate(
                class_name=class_name,
                concept=name,
                expected=float(before),
                observed=float(after) if count else None,
                count=count,
                estimate=float(after) if count else None,
                low=max(float(before) + low, 0.0),
                high=min(float(before) + high, 1.0),
                verdict="finding" if changed else "cannot tell" if reason else "no finding",
                reason=reason,
            )
            rates.append(_with_rival(vocabulary, _unless_skipped(rate, len(drawn)), seen))
    return rates


def _shown(readings: Sequence[Interpretation], concept: str) -> np.ndarray:
    return np.array([reading.concepts[concept] > 0.5 for reading in readings], bool)


def _unless_skipped(rate: Rate, drawn: int) -> Rate:
    """A class with many unreadable images does not pass on the strength of the rest."""
    if rate.verdict != "finding" and rate.count < (1 - MOST_SKIPPED) * drawn:
        return dataclasses.replace(rate, verdict="cannot tell", reason=TOO_MANY_SKIPPED)
    return rate


def _with_rival(vocabulary: Vocabulary, rate: Rate, seen: dict[str, int]) -> Rate:
    rivals = [c for group in vocabulary.groups if rate.concept in group for c in group if c != rate.concept and seen[c]]
    if rate.verdict == "finding" and rate.gap < 0 and rivals:
        return dataclasses.replace(rate, instead=max(rivals, key=seen.__getitem__))
    return rate


def _rate(test: Test, class_name: str | None, concept: str, expected: float, count: int) -> Rate:
    reason = None
    clear = abs(expected - 0.5) >= CLEAR
    if clear and test.fails(count):
        verdict = "finding"
    elif reason := test.blind_because():
        verdict = "cannot tell"
    else:
        verdict = "no finding" if clear else "varies"
    low, high = test.interval(count)
    return Rate(
        class_name=class_name,
        concept=concept,
        expected=expected,
        observed=count / test.images if test.images else None,
        count=test.images,
        estimate=from_record(count, test.images, test.score).estimate,
        low=low,
        high=high,
        verdict=verdict,
        reason=reason,
    )
