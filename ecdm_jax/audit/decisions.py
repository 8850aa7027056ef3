"""The third stage of an audit: a verdict on each pair of a class and a concept. Nothing here draws or reads."""

import dataclasses
from collections.abc import Sequence

from ecdm_jax.audit import advice, results
from ecdm_jax.audit.criteria import Policy
from ecdm_jax.audit.hypotheses import spent_at, tail_for
from ecdm_jax.audit.pairs import Pair
from ecdm_jax.audit.readings import Plan, Readings
from ecdm_jax.audit.results import Rate
from ecdm_jax.audit.variety import with_rivals


@dataclasses.dataclass(frozen=True)
class ErrorBudget:
    """The 5% chance of any false finding, which all of an audit's tests share.

    What fails nothing has a budget of its own: lost variety, unless the audit is strict, and improvements.
    """

    plan: Plan
    suspects: int
    other_suspects: int

    @classmethod
    def of(cls, plan: Plan, pairs: Sequence[Pair], policy: Policy) -> "ErrorBudget":
        suspects = sum(_can_fail(pair, policy) and pair.suspected for pair in pairs)
        others = sum(bool(pair.improvement or (pair.lost_variety and not policy.strict)) for pair in pairs)
        return cls(plan, suspects, others)

    def tail(self, pair: Pair, more_suspects: int = 0, more_pictures: float = 0) -> float:
        """For a test that can fail the audit."""
        return tail_for(self.suspects + more_suspects) * self._spent(pair, more_pictures)

    def other_tail(self, pair: Pair) -> float:
        return tail_for(self.other_suspects) * self._spent(pair, 0)

    def _spent(self, pair: Pair, more_pictures: float) -> float:
        if not self.plan.in_rounds or pair.group is None:
            return 1.0
        return spent_at(len(self.plan.members[pair.group]) + more_pictures)


def decide(readings: Readings, pairs: Sequence[Pair], policy: Policy) -> list[Rate]:
    """Each pair's verdict, with the smallest fault that would be caught, and what would settle an undecided one."""
    budget = ErrorBudget.of(readings.plan, pairs, policy)
    rates = [verdict(pair, budget, policy) for pair in pairs]
    failed = {pair.group for pair, rate in zip(pairs, rates, strict=True) if rate.fails(policy.strict)}
    by_group: dict[int, dict[str, Rate]] = {}
    absent = []
    for pair, rate in zip(pairs, rates, strict=True):
        if pair.group is None:
            absent.append(rate)
            continue
        if readings.plan.in_rounds and pair.group in failed and rate.reason == results.TOO_FEW:
            rate = dataclasses.replace(rate, reason=results.STOPPED)
        by_group.setdefault(pair.group, {})[rate.concept] = _advised(pair, rate, budget)
    return [rate for group, own in by_group.items() for rate in with_rivals(readings, group, own)] + absent


def verdict(pair: Pair, budget: ErrorBudget, policy: Policy) -> Rate:
    """A finding is shown to lie outside what is allowed, and a pass inside it, to within the margin."""
    rate = pair.rate
    if pair.measured and pair.improvement and pair.improvement.fails(budget.other_tail(pair)):
        rate = dataclasses.replace(rate, nearer=True)
    if pair.confirmed:
        return _finding(rate)
    if not (pair.limits and rate.count):
        return _undecided(rate, pair.obstacle) if pair.obstacle else rate
    if not pair.measured:
        is_suspected = rate.estimate is not None and _can_fail(pair, policy) and pair.suspected
        return _undecided(rate, results.UNMEASURED, suspected=is_suspected)
    if not pair.lost_variety and pair.fails(budget.tail(pair)):
        return _finding(rate)
    if pair.obstacle:
        return _undecided(rate, pair.obstacle)
    if pair.lost_variety and pair.lost_variety.fails(budget.tail(pair) if policy.strict else budget.other_tail(pair)):
        return dataclasses.replace(rate, verdict="narrowed")
    if _reader_is_useless(pair) or not pair.passes:
        return _undecided(rate, _why_undecided(pair), suspected=_can_fail(pair, policy) and pair.suspected)
    if rate.nearer:
        return dataclasses.replace(rate, verdict="finding", change="improved")
    return dataclasses.replace(rate, verdict="no finding")


def _can_fail(pair: Pair, policy: Policy) -> bool:
    return policy.strict or not pair.lost_variety


def _undecided(rate: Rate, reason: str, suspected: bool = False) -> Rate:
    return dataclasses.replace(rate, verdict="cannot tell", reason=reason, suspected=suspected)


def _finding(rate: Rate) -> Rate:
    """In a comparison it has regressed if it is farther from what is expected, by more than the margin."""
    if rate.before is None or rate.estimate is None:
        return dataclasses.replace(rate, verdict="finding")
    if abs(rate.distance(rate.estimate)) - abs(rate.distance(rate.before)) > (rate.margin or 0):
        return dataclasses.replace(rate, verdict="finding", change="regressed")
    is_of_change = rate.allowed_low is None
    return dataclasses.replace(rate, verdict="finding", change="changed" if is_of_change else None)


def _reader_is_useless(pair: Pair) -> bool:
    return any(not (test.share.checked or test.share.errors.beats_chance) for test in pair.tests)


def _why_undecided(pair: Pair) -> str:
    share = pair.tests[0].share
    if share.checked:
        return results.TOO_FEW_CHECKS if share.checks < share.count else results.TOO_FEW
    if not (share.errors.present and share.errors.absent):
        return results.UNTESTED
    return results.UNREADABLE if _reader_is_useless(pair) else results.TOO_FEW


def _advised(pair: Pair, rate: Rate, budget: ErrorBudget) -> Rate:
    if not (pair.limits and rate.count):
        return rate
    if pair.measured:  # one wrong colour moves two concepts
        rate = dataclasses.replace(rate, smallest_fault=advice.smallest_fault(pair, budget.tail(pair, 2)))
    if rate.verdict != "cannot tell" or rate.reason in (results.STOPPED, pair.obstacle):
        return rate
    needed = advice.size_needed(pair, lambda count: budget.tail(pair, more_pictures=count - rate.count))
    if needed is None:
        return dataclasses.replace(rate, reason=results.UNREADABLE if rate.reason == results.TOO_FEW else rate.reason)
    more_pictures, more_checks = needed.pictures - rate.count, max(needed.checks - rate.checks, 0)
    reason = rate.reason
    if needed.at_edge and pair.measured:
        reason = results.AT_EDGE
    elif reason == results.TOO_FEW and more_checks and not rate.checks:
        reason = results.UNREADABLE
    elif reason == results.TOO_FEW_CHECKS and not more_checks:
        reason = results.TOO_FEW
    return dataclasses.replace(rate, reason=reason, more_pictures=more_pictures, more_checks=more_checks)
