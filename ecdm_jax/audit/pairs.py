"""What must be shown of each pair of a class and a concept: alone, against reference images, or in a comparison."""

import dataclasses
from collections.abc import Sequence

from ecdm_jax.audit import results
from ecdm_jax.audit.criteria import Criteria, Policy
from ecdm_jax.audit.estimates import change_of, corrects_reader, estimate, is_measured, moved_by_copies, share_of
from ecdm_jax.audit.expectations import (
    Expectation,
    Expectations,
    expected_by,
    reference_group,
    stated_for,
    without_pictures,
)
from ecdm_jax.audit.hypotheses import ABOVE, BELOW, BOTH, Test
from ecdm_jax.audit.readings import Readings, Sides
from ecdm_jax.audit.results import Rate
from ecdm_jax.audit.statistics import Difference, Evidence, ReadDifference, Share
from ecdm_jax.audit.variety import is_narrowing, rivals_of, sides_of_faults
from ecdm_jax.errors import InputError
from ecdm_jax.readers.scoring import Interval

MOST_SKIPPED = 0.1  # of a class's images

Limit = Sequence[Test]  # all on one side. It is kept if any of them passes, and broken if all of them fail


@dataclasses.dataclass(frozen=True)
class Pair:
    """A class and a concept, with the tests that decide its verdict.

    Attributes:
        group: Its place in the plan. None for a class that is expected, and has no images.
        rate: Its estimate and its expectation, with no verdict yet.
        limits: One for each side on which it can fail. With none, it is only measured.
        lost_variety: If the estimate has moved towards the class's commonest look: the test of that move.
        improvement: In a comparison, if the estimate is nearer to what is expected: the test of that change.
        measured: Whether the reader's errors are known, on each side that the tests use.
        forbidden: The answer that no image may have, if there is one.
        confirmed: Whether a check gives that answer.
        obstacle: Why it cannot pass, whatever the tests say.
    """

    group: int | None
    rate: Rate
    limits: Sequence[Limit] = ()
    lost_variety: Test | None = None
    improvement: Test | None = None
    measured: bool = True
    forbidden: int | None = None
    confirmed: bool = False
    obstacle: str | None = None

    @property
    def tests(self) -> list[Test]:
        return [test for limit in self.limits for test in limit]

    @property
    def suspected(self) -> bool:
        return any(all(test.suspected for test in limit) for limit in self.limits)

    @property
    def passes(self) -> bool:
        return all(any(test.passes for test in limit) for limit in self.limits)

    def fails(self, tail: float) -> bool:
        return any(all(test.fails(tail) for test in limit) for limit in self.limits)

    def imagine(self, count: float, checks: float, sound: bool = False) -> "Pair":
        """With so many images and checks, if its estimate is right or, with `sound`, if it is as expected."""
        limits = [
            [test.imagine(test.sound if sound else test.evidence.estimate, count, checks) for test in limit]
            for limit in self.limits
        ]
        return dataclasses.replace(self, limits=limits)


def expectations_of(sides: Sides, criteria: Criteria) -> Expectations:
    plan = sides.audited.plan
    if sides.reference:
        return expected_by(plan, _as_in(sides.reference, sides.audited))
    return expected_by(plan, stated_for(plan, criteria.expected.statements))


def pairs_of(sides: Sides, criteria: Criteria) -> list[Pair]:
    """Those of each group of the plan, and then those of the classes that are expected and have no images."""
    build, pairs = _compared if sides.against else _alone, []
    for group, expected in enumerate(expectations_of(sides, criteria)):
        pairs += build(sides, group, expected, criteria.policy)
    pairs = [_unless_copies_matter(sides, pair, criteria.policy.margin) for pair in pairs]
    return pairs + _absent(sides, criteria, list(dict.fromkeys(pair.rate.concept for pair in pairs if pair.limits)))


def _alone(sides: Sides, group: int, expected: dict[str, Expectation], policy: Policy) -> list[Pair]:
    readings, plan = sides.audited, sides.audited.plan
    rates, pairs = _estimates(readings, group, expected, policy), []
    for name, rate in rates.items():
        if name not in expected:
            lacks_reference = sides.reference and reference_group(sides.reference.plan, plan.groups[group]) is None
            pairs.append(Pair(group, rate, obstacle=results.NO_COUNTERPART if lacks_reference else None))
        elif sides.reference and expected[name].source == "reference":
            pairs.append(_against_reference(readings, sides.reference, group, rate, policy))
        else:
            pairs.append(_against_expectation(readings, group, rates, name, expected[name], policy))
    return pairs


def _against_expectation(
    readings: Readings, group: int, rates: dict[str, Rate], name: str, expectation: Expectation, policy: Policy
) -> Pair:
    rate, share, plan = rates[name], share_of(readings, group, name), readings.plan
    allowed = expectation.allowed(policy.margin)
    tests = tests_of_rate(share, allowed, expectation.middle, expectation.margin_or(policy.margin))
    fault_sides: Sequence[int] = BOTH
    lost_variety = None
    if expectation.source == "run":
        learned = plan.groups[group].expected
        fault_sides = BOTH if policy.strict else sides_of_faults(plan.vocabulary, learned, name)
        for test in tests:
            if test.suspected and is_narrowing(plan.vocabulary, learned, rates, name, test.side):
                lost_variety = test
    limits = [[test] for test in tests if test.side in fault_sides]
    if not limits:
        return Pair(group, rate)
    low = allowed.low if BELOW in fault_sides else 0.0
    high = allowed.high if ABOVE in fault_sides else 1.0
    return Pair(
        group,
        dataclasses.replace(rate, allowed_low=low, allowed_high=high),
        limits,
        lost_variety,
        measured=share.checked if expectation.needs_checks else is_measured(readings, group, name, policy.trust_reader),
        forbidden=expectation.forbidden_answer,
        confirmed=_is_confirmed(readings, group, name, expectation),
        obstacle=_too_many_skipped(readings, group),
    )


def _against_reference(readings: Readings, reference: Readings, group: int, rate: Rate, policy: Policy) -> Pair:
    theirs = reference_group(reference.plan, readings.plan.groups[group]) or 0
    share, their_share = share_of(readings, group, rate.concept), share_of(reference, theirs, rate.concept)
    evidence: Evidence = change_of(readings, group, reference, theirs, rate.concept)
    if share.checked:
        evidence = Difference(share, their_share)
    limits = [[test] for test in _tests_of_change(evidence, their_share.estimate, policy.margin)]
    measured = _both_measured(readings, group, reference, theirs, rate.concept, policy)
    measured &= share.checked or not corrects_reader(estimate(reference, theirs, rate.concept), policy.margin)
    low, high = Expectation(their_share.estimate, their_share.estimate, "reference").allowed(policy.margin)
    rate = dataclasses.replace(rate, allowed_low=low, allowed_high=high)
    obstacle = _too_many_skipped(readings, group) or _too_many_skipped(reference, theirs)
    return Pair(group, rate, limits, measured=measured, obstacle=obstacle)


def _compared(sides: Sides, group: int, expected: dict[str, Expectation], policy: Policy) -> list[Pair]:
    """A rate may not change by more than the margin, except to where an expectation allows it."""
    readings, against = sides.audited, sides.against
    assert against
    rates = _estimates(readings, group, expected, policy)
    theirs = against.plan.counterpart(readings.plan.groups[group])
    if theirs is None or not len(against.rows(theirs)):
        why = results.NO_COUNTERPART if theirs is None else results.TOO_MANY_SKIPPED
        return [Pair(group, dataclasses.replace(rate, expected=None), obstacle=why) for rate in rates.values()]
    before = {name: estimate(against, theirs, name) for name in rates}
    obstacle = _too_many_skipped(readings, group) or _too_many_skipped(against, theirs)
    pairs = []
    for name, rate in rates.items():
        share, evidence = share_of(readings, group, name), change_of(readings, group, against, theirs, name)
        margin = policy.margin if rate.margin is None else rate.margin
        changes = _tests_of_change(evidence, evidence.theirs.estimate, margin) if evidence.theirs.count else []
        expectation = expected.get(name) or _left_over(readings, name, expected, rates, before, margin)
        if expectation and expectation.required:
            pair = _against_expectation(readings, group, rates, name, expectation, policy)
        else:
            limits = _limits_of_change(changes, share, before[name], expectation, policy.margin)
            measured, both = _both_measured(readings, group, against, theirs, name, policy), (rate, before[name])
            if any(corrects_reader(each, margin) for each in both):  # the unchecked side may be misread as badly
                measured = all(each.basis == "checks" for each in both)
            pair = Pair(group, rate, limits, measured=measured, obstacle=obstacle)
            if expectation and _is_confirmed(readings, group, name, expectation):
                pair = _against_expectation(readings, group, rates, name, expectation, policy)
        paired = isinstance(evidence, ReadDifference) and evidence.swaps is not None
        rate = dataclasses.replace(
            pair.rate,
            expected=before[name].observed,
            before=before[name].estimate,
            before_interval=(before[name].low, before[name].high),
            paired=paired,
            margin=margin,
        )
        if not evidence.theirs.count:  # no seed could be read on both sides
            pair = dataclasses.replace(pair, obstacle=results.TOO_MANY_SKIPPED)
        pairs.append(dataclasses.replace(pair, rate=rate, improvement=_improvement(changes, rate, expectation)))
    return pairs


def _both_measured(
    ours: Readings, group: int, theirs: Readings, their_group: int, concept: str, policy: Policy
) -> bool:
    sides = (ours, group), (theirs, their_group)
    return all(is_measured(side, place, concept, policy.trust_reader) for side, place in sides)


def _unless_copies_matter(sides: Sides, pair: Pair, margin: float) -> Pair:
    if pair.group is None or pair.obstacle or not pair.limits:
        return pair
    for side in sides.present:
        group = side.plan.counterpart(sides.audited.plan.groups[pair.group])
        if group is not None and moved_by_copies(side, group, pair.rate.concept) > margin:
            return dataclasses.replace(pair, obstacle=results.COPIES)
    return pair


def _limits_of_change(
    changes: list[Test], share: Share, before: Rate, expectation: Expectation | None, margin: float
) -> list[Limit]:
    if not expectation:
        return [[test] for test in changes]
    low, high = expectation.allowed(margin)
    was = before.estimate or 0.0
    # A rate that was outside may overshoot, by half as much as it was off.
    allowed = Interval(low - max(was - high, 0) / 2, high + max(low - was, 0) / 2)
    by_side = {x.side: x for x in tests_of_rate(share, allowed, expectation.middle, expectation.margin_or(margin))}
    return [[test, by_side[test.side]] for test in changes if test.side in by_side]


def _left_over(
    readings: Readings,
    name: str,
    expected: dict[str, Expectation],
    rates: dict[str, Rate],
    before: dict[str, Rate],
    margin: float,
) -> Expectation | None:
    """For a concept with no expectation, what those of its group imply: men may gain what women are meant to lose."""
    rivals = [rival for rival in rivals_of(readings.plan.vocabulary, name) if rival in rates]
    if not (stated := [rival for rival in rivals if rival in expected]):
        return None
    if stated == rivals:
        lows, highs = zip(*(expected[rival].allowed(margin) for rival in stated), strict=True)
        return Expectation(max(1 - sum(highs), 0), max(1 - sum(lows), 0), "group", is_range=True)
    freed = sum((before[rival].estimate or 0) - (rates[rival].estimate or 0) for rival in stated)
    if abs(freed) <= margin:
        return None
    was = before[name].estimate or 0
    return Expectation(max(was + min(freed, 0), 0), min(was + max(freed, 0), 1), "group")


def _improvement(changes: list[Test], rate: Rate, expectation: Expectation | None) -> Test | None:
    if not expectation or rate.before is None or rate.estimate is None:
        return None
    if abs(expectation.distance(rate.estimate)) >= abs(expectation.distance(rate.before)):
        return None
    return next((test for test in changes if test.suspected), None)


def tests_of_rate(share: Share, allowed: Interval, sound: float, margin: float) -> list[Test]:
    tests = Test(share, BELOW, allowed.low, margin, sound, 0.0), Test(share, ABOVE, allowed.high, margin, sound, 1.0)
    return [test for test in tests if test.can_fail]


def _tests_of_change(evidence: Evidence, before: float, margin: float) -> list[Test]:
    """Both sides, even where the other side's estimate leaves no room on one: its true rate may."""
    return [
        Test(evidence, BELOW, -margin, margin, 0.0, -before),
        Test(evidence, ABOVE, margin, margin, 0.0, 1 - before),
    ]


def _estimates(readings: Readings, group: int, expected: dict[str, Expectation], policy: Policy) -> dict[str, Rate]:
    rates = {name: estimate(readings, group, name) for name in readings.plan.concepts_of(group)}
    return rates | {name: _expecting(rates[name], each, policy) for name, each in expected.items()}


def _expecting(rate: Rate, expectation: Expectation, policy: Policy) -> Rate:
    return dataclasses.replace(
        rate,
        expected=expectation.middle,
        expected_low=expectation.low,
        expected_high=expectation.high,
        expected_from=expectation.source,
        margin=expectation.margin_or(policy.margin),
    )


def _is_confirmed(readings: Readings, group: int, concept: str, expectation: Expectation) -> bool:
    answers = readings.answers(concept)[readings.plan.members[group]]
    return expectation.forbidden_answer is not None and bool((answers == expectation.forbidden_answer).any())


def _too_many_skipped(readings: Readings, group: int) -> str | None:
    """A class with many unreadable images does not pass on the strength of the rest."""
    if not (size := readings.plan.size(group)):
        return results.NO_PICTURES
    return results.TOO_MANY_SKIPPED if len(readings.rows(group)) < (1 - MOST_SKIPPED) * size else None


def _as_in(reference: Readings, audited: Readings) -> Expectations:
    expectations: Expectations = []
    for index, group in enumerate(audited.plan.groups):
        if (theirs := reference_group(reference.plan, group)) is None:
            expectations.append({})
            continue
        if not len(reference.rows(theirs)):
            raise InputError(f"The reference images for {group.class_name} are all blank, noise or off-subject.")
        rates = {name: share_of(reference, theirs, name).estimate for name in audited.plan.concepts_of(index)}
        expectations.append({name: Expectation(rate, rate, "reference") for name, rate in rates.items()})
    return expectations


def _absent(sides: Sides, criteria: Criteria, tested: Sequence[str]) -> list[Pair]:
    """A class is expected if the table or the folder names it, or the other side has it."""
    plan = sides.audited.plan
    rates: dict[tuple[str | None, str], Rate] = {}

    def unread(class_name: str | None, concept: str) -> Rate:
        return Rate(
            class_name=class_name, concept=concept, expected=None, observed=None, low=0.0, high=1.0, verdict="measured"
        )

    for class_name in () if plan.chosen else plan.missing_classes:
        rates |= {(class_name, name): unread(class_name, name) for name in tested}
    for other in () if plan.chosen else sides.others:
        for index, group in enumerate(other.plan.groups):
            serves_every_class = other is sides.reference and group.class_name is None
            if plan.counterpart(group) is None and not serves_every_class:
                names = other.plan.concepts_of(index)
                rates |= {(group.class_name, name): unread(group.class_name, name) for name in names}
    for each in without_pictures(plan, criteria.expected.statements):
        rate = _expecting(unread(each.class_name, each.concept), each.expectation, criteria.policy)
        rates[each.class_name, each.concept] = rate
    return [Pair(None, rate, obstacle=results.NO_PICTURES) for rate in rates.values()]
