"""The third stage of an audit: a verdict on each pair of a class and a concept. Nothing here draws or reads."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import replace

from ecdm_jax.audit import results
from ecdm_jax.audit.estimates import change_of, estimate, share_of
from ecdm_jax.audit.expectations import Expectation, Expectations
from ecdm_jax.audit.hypotheses import ABOVE, BELOW, BOTH, Test, tail_for
from ecdm_jax.audit.readings import Group, Readings
from ecdm_jax.audit.results import Rate
from ecdm_jax.audit.statistics import Difference, Evidence, ReadDifference
from ecdm_jax.audit.variety import is_narrowing, sides_of_faults, with_rivals
from ecdm_jax.errors import InputError
from ecdm_jax.readers.scoring import Interval

MARGIN = 0.1
MOST_SKIPPED = 0.1  # of a class's images


@dataclasses.dataclass(frozen=True)
class Policy:
    margin: float = MARGIN
    strict: bool = False

    def __post_init__(self) -> None:
        if not (math.isfinite(self.margin) and 0 <= self.margin < 0.5):
            raise InputError(f"The margin is {self.margin:g}, but must be at least 0 and below 0.5.")


@dataclasses.dataclass(frozen=True)
class _Pair:
    group: int
    rate: Rate
    test: Test | None = None
    fault_sides: Sequence[int] = BOTH  # a rate that is off on another side has only narrowed
    narrowing: bool = False  # on the side where its estimate lies
    obstacle: str | None = None  # to a pass, whatever the test says


def decide(
    readings: Readings, expectations: Expectations, policy: Policy, reference: Readings | None = None
) -> list[Rate]:
    """A finding is a rate that lies beyond what is expected by more than the margin."""
    vocabulary, pairs = readings.plan.vocabulary, []
    for group, expected in enumerate(expectations):
        rates = _estimates(readings, group, expected)
        for name, rate in rates.items():
            if not (expectation := expected.get(name)):
                pairs.append(_Pair(group, rate))
                continue
            test = Test(share_of(readings, group, name), Interval(expectation.low, expectation.high), policy.margin)
            obstacle = _too_many_skipped(readings, group)
            if reference and expectation.source == "reference":
                theirs = reference_group(reference, readings.plan.groups[group]) or 0
                evidence: Evidence = change_of(readings, group, reference, theirs, name)
                if test.share.checked:
                    evidence = Difference(test.share, share_of(reference, theirs, name))
                test = _test_of_change(evidence, expectation.low, policy, can_be_checked=test.share.checked)
            if expectation.source == "run":
                learned = readings.plan.groups[group].expected
                narrowing = is_narrowing(vocabulary, learned, rates, name, test.suspected_side)
                sides = BOTH if policy.strict else sides_of_faults(vocabulary, learned, name)
                pairs.append(_Pair(group, rate, test, sides, narrowing, obstacle))
            else:
                pairs.append(_Pair(group, rate, test, obstacle=obstacle) if test.can_fail else _Pair(group, rate))
    return _verdicts(readings, pairs)


def compare(readings: Readings, against: Readings, expectations: Expectations, policy: Policy) -> list[Rate]:
    """A finding is a rate that has changed by more than the margin. The expectations say whether for the better."""
    pairs = []
    for group, expected in enumerate(expectations):
        theirs = against.plan.counterpart(readings.plan.groups[group])
        for name, rate in _estimates(readings, group, expected).items():
            if theirs is None:
                pairs.append(_Pair(group, replace(rate, expected=None), obstacle=results.NO_COUNTERPART))
                continue
            evidence, before = change_of(readings, group, against, theirs, name), estimate(against, theirs, name)
            paired = isinstance(evidence, ReadDifference) and evidence.swaps is not None
            rate = replace(rate, expected=before.observed, before=before.estimate, paired=paired)
            obstacle = _too_many_skipped(readings, group) or _too_many_skipped(against, theirs)
            test = _test_of_change(evidence, evidence.theirs.estimate, policy) if evidence.theirs.count else None
            pairs.append(_Pair(group, rate, test, obstacle=obstacle))
    return [
        replace(rate, change=_change(rate, expectations[pair.group].get(rate.concept), policy))
        for pair, rate in zip(pairs, _verdicts(readings, pairs), strict=True)
    ]


def reference_group(reference: Readings, group: Group) -> int | None:
    """The class's own reference pictures, or else those that are in no class's folder."""
    own = reference.plan.counterpart(group)
    return reference.plan.counterpart(Group(None)) if own is None else own


def _estimates(readings: Readings, group: int, expected: dict[str, Expectation]) -> dict[str, Rate]:
    rates = {name: estimate(readings, group, name) for name in readings.plan.concepts_of(group)}
    for name, x in expected.items():
        rates[name] = replace(
            rates[name], expected=(x.low + x.high) / 2, expected_low=x.low, expected_high=x.high, expected_from=x.source
        )
    return rates


def _test_of_change(evidence: Evidence, before: float, policy: Policy, can_be_checked: bool = True) -> Test:
    return Test(evidence, Interval(0.0, 0.0), policy.margin, Interval(-before, 1 - before), can_be_checked)


def _too_many_skipped(readings: Readings, group: int) -> str | None:
    """A class with many unreadable images does not pass on the strength of the rest."""
    enough = (1 - MOST_SKIPPED) * readings.plan.size(group)
    return results.TOO_MANY_SKIPPED if len(readings.rows(group)) < enough else None


def _verdicts(readings: Readings, pairs: list[_Pair]) -> list[Rate]:
    """Findings and lost variety are two families of tests, each with its own 5% chance of a false one."""
    suspects = {
        narrowing: [x.test.suspected_side for x in pairs if x.test and x.narrowing == narrowing]
        for narrowing in (False, True)
    }
    tails = {narrowing: tail_for(sides) for narrowing, sides in suspects.items()}
    tail_with_a_fault = tail_for(suspects[False], more=2)  # one wrong colour moves two concepts
    by_group: list[dict[str, Rate]] = [{} for _ in readings.plan.groups]
    for pair in pairs:
        by_group[pair.group][pair.rate.concept] = _verdict(pair, tails[pair.narrowing], tail_with_a_fault)
    return [rate for group, rates in enumerate(by_group) for rate in with_rivals(readings, group, rates)]


def _verdict(pair: _Pair, tail: float, tail_with_a_fault: float) -> Rate:
    rate, test = pair.rate, pair.test
    if not (test and test.share.count):
        return replace(rate, verdict="cannot tell", reason=pair.obstacle) if pair.obstacle else rate
    rate = replace(rate, smallest_fault=test.smallest_fault(pair.fault_sides, tail_with_a_fault))
    proven = test.proven_side(tail) in (ABOVE, BELOW)
    if proven and not pair.narrowing:
        return replace(rate, verdict="finding")
    if pair.obstacle:
        return replace(rate, verdict="cannot tell", reason=pair.obstacle)
    if proven or test.is_decisive(rate.smallest_fault):
        return replace(rate, verdict="narrowed" if proven else "no finding")
    share, needed = test.share, test.size_needed(pair.fault_sides, tail_with_a_fault)
    if needed:
        rate = replace(rate, more_pictures=needed[0] - int(share.count), more_checks=max(needed[1] - rate.checks, 0))
    if share.checked:
        reason = results.TOO_FEW_CHECKS
    elif needed and not needed[1]:
        reason = results.TOO_FEW
    else:
        reason = results.UNREADABLE if share.errors.present and share.errors.absent else results.UNTESTED
    return replace(rate, verdict="cannot tell", reason=reason)


def _change(rate: Rate, expectation: Expectation | None, policy: Policy) -> str | None:
    """Improved or regressed if the rate is nearer to what is expected, or farther from it, by more than the margin."""
    if rate.verdict != "finding" or rate.before is None or rate.estimate is None:
        return None
    gain = abs(expectation.distance(rate.before)) - abs(expectation.distance(rate.estimate)) if expectation else 0
    return "improved" if gain > policy.margin else "regressed" if gain < -policy.margin else "changed"
