"""The third stage of an audit: a verdict on each (class, concept) pair. Nothing here draws or reads a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ecdm_jax.audit.estimates import estimate
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import TOO_MANY_SKIPPED, Rate
from ecdm_jax.audit.statistics import Test, change_undetectable_because, paired_interval
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.results import Probabilities

MOST_SKIPPED = 0.1  # of a class's images
CLEAR = 0.15  # an expectation is clear if it is at least this far from 0.5, and a change if it is this large


def decide(
    vocabulary: Vocabulary,
    records: Mapping[str, Record],
    groups: Sequence[Readings],
    expectations: Sequence[Probabilities],
    threshold: float,
) -> list[Rate]:
    """A finding is a rate on the other side of `threshold` than its expectation. Each group has its own of those."""
    pairs, rates = sum(abs(value - 0.5) >= CLEAR for each in expectations for value in each.values()), []
    for readings, expected in zip(groups, expectations, strict=True):
        for name, value in expected.items():
            test = Test(records[name].score, readings.count, max(pairs, 1), threshold, should_be_above=value > 0.5)
            rate = replace(estimate(readings, name, records[name]), expected=value)
            rate = _tested(rate, test, int(readings.shown(name).sum()), clear=abs(value - 0.5) >= CLEAR)
            rates.append(_with_rival(vocabulary, _unless_skipped(rate, len(readings.results)), readings))
    return rates


def compare(
    vocabulary: Vocabulary,
    records: Mapping[str, Record],
    groups: Sequence[Readings],
    others: Sequence[Readings],
    expectations: Sequence[Probabilities],
) -> list[Rate]:
    """A verdict on each change from another model's images, seed by seed. The reader's errors fall on both alike."""
    pairs, rates = sum(map(len, expectations)), []
    for drawn, other, concepts in zip(groups, others, expectations, strict=True):
        ours, theirs = drawn.paired_with(other), other.paired_with(drawn)
        for name in concepts:
            new, old, count = ours.shown(name), theirs.shown(name), ours.count
            low, high = paired_interval(int((new & ~old).sum()), int((old & ~new).sum()), count, pairs)
            before, after = float(old.sum() / max(count, 1)), float(new.sum() / max(count, 1))
            changed = (low > 0 or high < 0) and abs(after - before) >= CLEAR
            reason = None if changed else change_undetectable_because(records[name].score, count, pairs)
            rate = replace(
                estimate(ours, name, records[name]),
                expected=before,
                estimate=after if count else None,
                low=max(before + low, 0.0),
                high=min(before + high, 1.0),
                verdict="finding" if changed else "cannot tell" if reason else "no finding",
                reason=reason,
            )
            rates.append(_with_rival(vocabulary, _unless_skipped(rate, len(drawn.results)), ours))
    return rates


def _tested(rate: Rate, test: Test, seen: int, clear: bool) -> Rate:
    reason = None
    if clear and test.fails(seen):
        verdict = "finding"
    elif reason := test.undetectable_because():
        verdict = "cannot tell"
    else:
        verdict = "no finding" if clear else "varies"
    low, high = test.interval(seen)
    return replace(rate, low=low, high=high, verdict=verdict, reason=reason)


def _unless_skipped(rate: Rate, drawn: int) -> Rate:
    """A class with many unreadable images does not pass on the strength of the rest."""
    if rate.verdict != "finding" and rate.count < (1 - MOST_SKIPPED) * drawn:
        return replace(rate, verdict="cannot tell", reason=TOO_MANY_SKIPPED)
    return rate


def _with_rival(vocabulary: Vocabulary, rate: Rate, readings: Readings) -> Rate:
    """Where a concept is missing, name the one of its group that is drawn most often."""
    rivals = [name for group in vocabulary.groups if rate.concept in group for name in group if name != rate.concept]
    if rate.verdict == "finding" and rate.gap < 0 and any(readings.shown(name).any() for name in rivals):
        return replace(rate, instead=max(rivals, key=lambda name: readings.shown(name).sum()))
    return rate
