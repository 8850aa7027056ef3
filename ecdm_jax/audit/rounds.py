"""Drawing until it is decided: which classes get another round, and how many images that is likely to take."""

import dataclasses

from ecdm_jax.audit.advice import POWER
from ecdm_jax.audit.criteria import Criteria
from ecdm_jax.audit.decisions import ErrorBudget, verdict
from ecdm_jax.audit.estimates import errors_on_record
from ecdm_jax.audit.expectations import Expectation, expected_by, stated_for
from ecdm_jax.audit.hypotheses import ROUND
from ecdm_jax.audit.pairs import MOST_SKIPPED, Pair, pairs_of, tests_of_rate
from ecdm_jax.audit.readings import Plan, Sides
from ecdm_jax.audit.statistics import Share
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import ReaderSummary
from ecdm_jax.readers.scoring import exact_interval

MAX_COUNT = 256  # images of a class, by default
MOST_PICTURES = 1_000_000  # of one side of an audit
UNTESTED_COUNT = 32  # images of a class that cannot be decided, or of which nothing is expected


@dataclasses.dataclass(frozen=True)
class SampleSize:
    """Exactly `count` images of each prompt or, `in_rounds`, as many as it takes up to `count`."""

    count: int
    in_rounds: bool = False

    @classmethod
    def of(cls, count: int | None, max_count: int | None) -> "SampleSize":
        if count is not None and max_count is not None:
            raise InputError("`count` draws exactly that many, and `max_count` up to that many. Give only one of them.")
        if count is not None:
            size, name = cls(count), "`count`"
        else:
            size, name = cls(MAX_COUNT if max_count is None else max_count, in_rounds=True), "`max_count`"
        if size.count < 1:
            raise InputError(f"{name} is {size.count}, but must be at least 1.")
        return size

    @property
    def at_first(self) -> int:
        return min(self.count, ROUND) if self.in_rounds else self.count

    def require_within_limit(self, prompts: int) -> None:
        if (most := prompts * self.count) <= MOST_PICTURES:
            return
        cost = f"from {prompts * self.at_first:,} to {most:,}" if self.in_rounds else f"{most:,}"
        raise InputError(
            f"{prompts:,} prompts would take {cost} images, and the limit is {MOST_PICTURES:,}. "
            f"Give fewer prompts, or a lower {'`max_count`' if self.in_rounds else '`count`'}."
        )

    def index(self, place: int, places: int, number: int) -> int:
        """Of a prompt's image among all prompts'. In rounds it does not depend on `count`, which may be raised."""
        return number * places + place if self.in_rounds else place * self.count + number


def open_groups(sides: Sides, criteria: Criteria, most: list[int], fewest: int) -> tuple[set[int], set[int]]:
    """The groups that need more images, and those of them whose other side does too.

    `most` is the size that each group can reach. A reader that is not measured yet is taken at its word here, so that
    there are enough images to check.
    """
    plan, policy = sides.audited.plan, dataclasses.replace(criteria.policy, trust_reader=True)
    pairs = pairs_of(sides, dataclasses.replace(criteria, policy=policy))
    budget, by_group = ErrorBudget.of(plan, pairs, policy), dict[int, list[Pair]]()
    for pair in pairs:
        if pair.group is not None:
            by_group.setdefault(pair.group, []).append(pair)
    ours, theirs = set(), set()
    for group, own in by_group.items():
        size, rates = len(plan.members[group]), [verdict(pair, budget, policy) for pair in own]
        undecided = [pair for pair, rate in zip(own, rates, strict=True) if rate.verdict == "cannot tell"]
        if any(rate.fails(policy.strict) for rate in rates):
            is_open = size < fewest
        elif undecided:
            is_open = size < max(fewest, UNTESTED_COUNT) or _can_be_decided(undecided, budget, size, most[group])
        elif any(pair.limits for pair in own):
            is_open = size < fewest
        else:
            is_open = size < max(fewest, UNTESTED_COUNT)
        if is_open and size < most[group]:
            ours.add(group)
            if not _passes_alone(own, undecided):
                theirs.add(group)
    return ours, theirs


def _can_be_decided(undecided: list[Pair], budget: ErrorBudget, size: int, most: int) -> bool:
    """With the most images: could the class pass if it is sound, or fail if its estimates are right?"""
    readable, more = [pair for pair in undecided if pair.limits and pair.rate.count], most - size

    def imagined(pair: Pair, sound: bool) -> Pair:
        return pair.imagine(pair.rate.count + more, pair.rate.checks, sound)

    if any(pair.suspected and imagined(pair, False).fails(budget.tail(pair, more_pictures=more)) for pair in readable):
        return True
    if len(readable) < len(undecided):
        return False
    skipped = size - readable[0].rate.count
    if exact_interval(skipped, size, 1 - POWER).low > MOST_SKIPPED:  # a few among the first images may be chance
        return False
    return all(imagined(pair, True).passes for pair in readable)


def _passes_alone(pairs: list[Pair], undecided: list[Pair]) -> bool:
    """A class that a repair has mended is meant to change, so it is quicker to show that it is as expected."""
    if not any(pair.limits and not pair.tests[0].is_of_change for pair in pairs):
        return False
    limits = [limit for pair in undecided for limit in pair.limits]
    return all(any(not (test.is_of_change or test.suspected) for test in limit) for limit in limits)


def pictures_expected(plan: Plan, reader: ReaderSummary, criteria: Criteria, most: list[int], compared: bool) -> int:
    """About how many it takes until every group has passed, if they are sound. A comparison is quick, being paired."""

    def passes(name: str, expectation: Expectation, count: int) -> bool:
        margin = expectation.margin_or(criteria.policy.margin)
        share, allowed = Share(0, 1, errors_on_record(reader, name)), expectation.allowed(criteria.policy.margin)
        tests = tests_of_rate(share, allowed, expectation.middle, margin)
        # By chance, a class's worst rate is off by about a third of the margin.
        values = [(2 * test.sound + test.edge) / 3 for test in tests]
        return all(test.imagine(value, count, 0).passes for test, value in zip(tests, values, strict=True))

    total = 0
    for expected, limit in zip(expected_by(plan, stated_for(plan, criteria.expected.statements)), most, strict=True):
        count = UNTESTED_COUNT + ROUND if compared else UNTESTED_COUNT
        for name, expectation in () if compared else expected.items():
            while count < limit and not passes(name, expectation, count):
                count += ROUND
        total += min(count, limit)
    return total
