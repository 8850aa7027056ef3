"""Which of several audits is nearest to what is expected, by paired tests. Nothing here draws or reads.

A candidate's loss is the mean distance of its rates from what is expected, and an image that is blank, noise or
off-subject misses in full. On one side of the expected range a distance is linear, so it is a sum over images, and two
candidates can be tested by the differences of their images of the same prompt and seed.
"""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ecdm_jax.audit.criteria import Criteria
from ecdm_jax.audit.estimates import corrects_reader, errors_on_record, estimate, is_measured, moved_by_copies, share_of
from ecdm_jax.audit.expectations import Expectation, reference_group
from ecdm_jax.audit.pairs import MOST_SKIPPED, expectations_of
from ecdm_jax.audit.readings import Group, Plan, Readings, Sides
from ecdm_jax.audit.results import COPIES, Rate
from ecdm_jax.audit.statistics import TAIL, Errors
from ecdm_jax.concepts import fold
from ecdm_jax.readers.interface import REASONS, UNANSWERED
from ecdm_jax.readers.scoring import Interval, exact_interval

ERROR = 0.05  # the chance of calling any candidate worse that is as good as the best
MANY_PROMPTS = 20  # from so many on, a ranking by adherence is shown to hold for other such prompts too
MANY_CANDIDATES = 12  # drawing stops at the level for so many, so that adding one does not undo it

Cell = tuple[Group, str | None]  # a group of images, and one of its prompts
Cells = dict[tuple[tuple[str, str], str | None], dict[Hashable, int]]  # for each: the rows, by what pairs them


class Goal(NamedTuple):
    """Where reference images give the expectation, `reference` has its estimate."""

    group: Group
    concept: str
    expectation: Expectation
    reference: Rate | None = None


@dataclasses.dataclass(frozen=True)
class Look:
    """The tests on the first `count` images of each prompt, or on all, with their share of the error."""

    count: int | None
    share: float


class Score(NamedTuple):
    """1 less the loss, with its 95% interval."""

    value: float
    low: float
    high: float


def looks_up_to(round_size: int, most: int) -> list[Look]:
    """The last has half of the error, and the others share the rest."""
    rounds = [1, 2, 4, *(step * 2**power for power in range(16) for step in (8, 12))]
    counts = [each * round_size for each in rounds if each * round_size < most]
    return [*(Look(count, 0.5 / len(counts)) for count in counts), Look(most, 0.5 if counts else 1.0)]


def cells_of(plans: Sequence[Plan]) -> list[Cells]:
    """Each plan's images of the classes and prompts that all of them have. Prompts count only if all record some."""
    by_prompt = all(any(entry.prompt for entry in plan.entries) for plan in plans)
    every: list[Cells] = []
    for plan in plans:
        cells: Cells = {}
        repeats: Counter[Hashable] = Counter()
        for group, rows in zip(plan.groups, plan.members, strict=True):
            for row in rows:
                entry = plan.entries[row]
                cell = group.key, fold(entry.prompt) if by_prompt and entry.prompt else None
                twin = entry.noise or entry.name
                repeats[cell, twin] += 1
                cells.setdefault(cell, {})[twin, repeats[cell, twin]] = row
        every.append(cells)
    return [{cell: rows for cell, rows in cells.items() if all(cell in x for x in every)} for cells in every]


def goals_of(sides: Sides, criteria: Criteria, cells: Cells) -> list[Goal]:
    shared, groups = {group for group, _ in cells}, sides.audited.plan.groups

    def in_reference(group: Group, concept: str) -> Rate | None:
        if not sides.reference or (theirs := reference_group(sides.reference.plan, group)) is None:
            return None
        return estimate(sides.reference, theirs, concept)

    return [
        Goal(group, concept, expectation, in_reference(group, concept))
        for group, expected in zip(groups, expectations_of(sides, criteria), strict=True)
        for concept, expectation in expected.items()
        if group.key in shared and (expectation.low, expectation.high) != (0, 1)
    ]


@dataclasses.dataclass(frozen=True)
class Ranking:
    """`candidates` have their checks. Candidates are known by their places in that list."""

    candidates: Sequence[Readings]
    goals: Sequence[Goal]

    @functools.cached_property
    def cells(self) -> list[Cells]:
        return cells_of([each.plan for each in self.candidates])

    @property
    def prompts(self) -> int:
        return len({prompt for _, prompt in self.cells[0] if prompt})

    @property
    def allows_for_prompts(self) -> bool:
        """Whether the tests take a prompt's images together, as one sample of all such prompts."""
        return self.candidates[0].plan.adherence and self.prompts >= MANY_PROMPTS

    def is_measured(self, trust_reader: bool, margin: float) -> bool:
        """Whether the reader's errors are known. Where checks correct one side, all of them need checks."""

        def is_known(goal: Goal) -> bool:
            rates = [estimate(side, _group(side, goal), goal.concept) for side in self.candidates]
            rates += filter(None, [goal.reference])
            if all(rate.basis == "checks" for rate in rates):
                return True
            record = self.candidates[0].reader.record(goal.concept)
            has_record = record.basis == "labels" or trust_reader
            return (
                has_record
                and _is_shown_to_read(errors_on_record(self.candidates[0].reader, goal.concept))
                and all(is_measured(side, _group(side, goal), goal.concept, trust_reader) for side in self.candidates)
                and not any(corrects_reader(rate, margin) for rate in rates)
            )

        return all(map(is_known, self.goals))

    def obstacle(self, candidate: int, margin: float) -> str | None:
        """Why its images do not stand for what it draws, if they do not."""
        side = self.candidates[candidate]
        for goal in self.goals:
            group = _group(side, goal)
            if (~self._silent[candidate][side.plan.members[group]]).sum() < (1 - MOST_SKIPPED) * side.plan.size(group):
                return "over a tenth of its images are damaged, or got no answer from the reader"
            if moved_by_copies(side, group, goal.concept) > margin:
                return COPIES
        return None

    def beaten(self, looks: Sequence[Look]) -> dict[int, int]:
        """Each that is shown to be worse, with one that is better. Those that are left share the error (Holm)."""
        beaten = self.out(looks)
        for look in looks:
            while len(left := [x for x in range(len(self.candidates)) if x not in beaten]) > 1:
                if not (found := self._worse(left, look, ERROR * look.share / (len(left) * (len(left) - 1)))):
                    break
                beaten |= found
        return beaten

    def out(self, looks: Sequence[Look]) -> dict[int, int]:
        """Those of them that need no more images."""
        everyone, out = range(len(self.candidates)), dict[int, int]()
        count = max(len(everyone), MANY_CANDIDATES)
        for look in looks:
            out = self._worse(everyone, look, ERROR * look.share / (count * (count - 1))) | out
        return out

    def score(self, candidate: int) -> Score:
        """The ends of its rates' intervals are averaged, which holds however the rates depend on each other."""
        side, ends = self._balanced(candidate), []
        for goal in self.goals:
            group = _group(side, goal)
            rate, distance = estimate(side, group, goal.concept), goal.expectation.distance
            slack = (goal.reference.high - goal.reference.low) / 2 if goal.reference else 0
            nearest = max(distance(rate.low) - slack, -distance(rate.high) - slack, 0)
            farthest = min(max(abs(distance(rate.low)), abs(distance(rate.high))) + slack, 1)
            value = share_of(side, group, goal.concept).estimate
            drawn = sum(side.reading.abstained[row] != REASONS[UNANSWERED] for row in side.plan.members[group])
            usable = exact_interval(rate.count, drawn, TAIL) if rate.count < drawn else Interval(1, 1)
            share = rate.count / max(drawn, 1)
            ends.append([share * (1 - abs(distance(value))), usable.low * (1 - farthest), usable.high * (1 - nearest)])
        return Score(*np.mean(ends, axis=0).tolist())

    def twins(self, first: int, second: int, count: int | None = None) -> dict[tuple[str, str], list[tuple[int, int]]]:
        """By group: the rows of the same seeds or names, and then of the other images, as far as both have some."""
        twins: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for cell, ours in self.cells[first].items():
            theirs = self.cells[second][cell]
            if count:
                ours, theirs = (dict(list(rows.items())[:count]) for rows in (ours, theirs))
            # The first names of a larger folder are no random sample of it, as its first seeds are.
            has_seeds = self.candidates[first].plan.entries[next(iter(ours.values()))].noise is not None
            both = ours.keys() & theirs.keys() if has_seeds or len(ours) == len(theirs) else set()
            alone = ([row for twin, row in rows.items() if twin not in both] for rows in (ours, theirs))
            pairs = [(row, theirs[twin]) for twin, row in ours.items() if twin in both]
            twins.setdefault(cell[0], []).extend([*pairs, *zip(*alone, strict=False)])
        return twins

    def _worse(self, among: Collection[int], look: Look, tail: float) -> dict[int, int]:
        present = [x for x in among if min(map(len, self.cells[x].values())) >= (look.count or 0)]
        worse = {}
        for ours in present:
            excess = {theirs: self._excess(ours, theirs, look.count) for theirs in present if theirs != ours}
            if excess and ndtr(-max(excess.values())) < tail:
                worse[ours] = max(excess, key=excess.__getitem__)
        return worse

    def _excess(self, ours: int, theirs: int, count: int | None) -> float:
        if ours > theirs:
            return -self._excess(theirs, ours, count)
        if (ours, theirs, count) not in self._tested:
            self._tested[ours, theirs, count] = self._test(ours, theirs, count)
        return self._tested[ours, theirs, count]

    @functools.cached_property
    def _tested(self) -> dict[tuple[int, int, int | None], float]:
        return {}

    def _test(self, ours: int, theirs: int, count: int | None) -> float:
        """Our loss less theirs, in standard errors.

        As in McNemar's test, the differences are not centred. Half an image is taken off, and one adds to the spread.
        """
        sides, twins = (self.candidates[ours], self.candidates[theirs]), self.twins(ours, theirs, count)
        differences = np.zeros(len(sides[0].pictures))
        errors: dict[Hashable, float] = defaultdict(float)  # beside sampling. Those of one class may go together
        heaviest = 0.0
        for goal in self.goals:
            pairs = np.array(twins[goal.group.key], int)
            pairs = pairs[~(self._silent[ours][pairs[:, 0]] | self._silent[theirs][pairs[:, 1]])]
            if not len(pairs):
                continue
            means = []
            for side, rows, sign in zip(sides, pairs.T, (1, -1), strict=True):
                losses, rate, error = _losses(side, goal, rows, goal in self._checked)
                means.append(rate)
                np.add.at(differences, self._units[ours][pairs[:, 0]], sign * losses / len(pairs))
                errors[sign, goal.group.key] += error
            errors[0, goal.group.key] += self._shared_error(goal, *means)
            heaviest = max(heaviest, 1 / len(pairs))
        spread = math.hypot(np.linalg.norm(differences), *errors.values(), heaviest)
        total = float(differences.sum())
        return math.copysign(max(abs(total) - heaviest / 2, 0), total) / spread if spread else 0.0

    def _shared_error(self, goal: Goal, *rates: float) -> float:
        """The errors of a reference and of a record cancel only if both rates are clearly on one side of it."""
        error, (low, high) = 0.0, (goal.expectation.low, goal.expectation.high)
        if goal.reference:
            error = (goal.reference.high - goal.reference.low) / 4
        elif (
            goal not in self._checked
            and (record := errors_on_record(self.candidates[0].reader, goal.concept)).beats_chance
        ):
            hits, alarms = record.smoothed().rates
            variances = hits * (1 - hits) / record.present, alarms * (1 - alarms) / record.absent
            error = math.sqrt(max(variances)) / max(hits - alarms, 0.01)
        all_below, all_above = max(rates) < low - 2 * error or low == 1, min(rates) > high + 2 * error or high == 0
        return 0.0 if all_below or all_above else error * ((low > 0) + (high < 1))

    @functools.cached_property
    def _silent(self) -> list[np.ndarray]:
        """Where the reader gave no answer. That is not the generator's fault."""
        return [np.array(side.reading.abstained) == REASONS[UNANSWERED] for side in self.candidates]

    @functools.cached_property
    def _units(self) -> list[np.ndarray]:
        """For each image, a number that it shares with those that are not independent of it."""
        if not self.allows_for_prompts:
            return [np.arange(len(side.pictures)) for side in self.candidates]
        prompts = ([entry.prompt or "" for entry in side.plan.entries] for side in self.candidates)
        return [np.unique(each, return_inverse=True)[1] for each in prompts]

    @functools.cached_property
    def _checked(self) -> list[Goal]:
        if any(side.checks is None for side in self.candidates):
            return []
        sides = self.candidates
        return [x for x in self.goals if all(share_of(side, _group(side, x), x.concept).checked for side in sides)]

    def _balanced(self, candidate: int) -> Readings:
        """With the shared prompts only. Where a class has several, every folder has them in the same proportions."""
        side, kept = self.candidates[candidate], set()
        prompts_in = Counter(group for group, _ in self.cells[candidate])
        for cell, rows in self.cells[candidate].items():
            is_mixed = prompts_in[cell[0]] > 1 and not side.plan.in_rounds
            kept.update(list(rows.values())[: min(len(cells[cell]) for cells in self.cells) if is_mixed else None])
        abstained = [why if row in kept else REASONS[UNANSWERED] for row, why in enumerate(side.reading.abstained)]
        return dataclasses.replace(side, reading=side.reading._replace(abstained=abstained))


def _group(side: Readings, goal: Goal) -> int:
    return side.plan.counterpart(goal.group) or 0


def _is_shown_to_read(record: Errors) -> bool:
    """Better than chance. A handful of labels cannot show that."""
    return (
        exact_interval(record.hits, record.present, 0.1).low
        > exact_interval(record.false_alarms, record.absent, 0.1).high
    )


def _losses(side: Readings, goal: Goal, rows: np.ndarray, by_checks: bool) -> tuple[np.ndarray, float, float]:
    """What each image adds to the distance; their rate; and the standard error that the checks leave in it."""
    seen, error = side.probabilities(goal.concept)[rows] > 0.5, 0.0
    usable = np.isin(rows, side.rows(_group(side, goal)))
    if by_checks:
        share = share_of(side, _group(side, goal), goal.concept)
        values, error = np.where(seen, *share.truth_by_answer), share.error_of_checks
    else:
        record = errors_on_record(side.reader, goal.concept)
        hits, alarms = record.rates if record.beats_chance else (1, 0)
        values = (seen - alarms) / (hits - alarms)
    rate = values[usable].mean() if usable.any() else goal.expectation.middle
    # At an end of the range, the slope is the one that a rate outside would have, so that it is seen to vary.
    if rate <= goal.expectation.low and goal.expectation.low > 0:
        distances = goal.expectation.low - values
    elif rate >= goal.expectation.high and goal.expectation.high < 1:
        distances = values - goal.expectation.high
    else:
        distances = np.zeros(len(rows))
    return np.where(usable, distances, 1.0), float(rate), error
