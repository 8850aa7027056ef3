"""The second stage of an audit: from readings and checks to the true rate of each concept, with a 95% interval."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Rate
from ecdm_jax.audit.statistics import FAULTLESS, Difference, Errors, ReadDifference, Share, design_effect
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import Labels
from ecdm_jax.readers.interface import ReaderSummary
from ecdm_jax.readers.scoring import ConfusionCounts, exact_interval

FEWEST_CHECKS, MOST_CHECKS = 8, 128  # of one concept in one class
ENOUGH = 16  # checked cases of a concept being present, or absent, to take the place of the reader's record


def estimate(readings: Readings, group: int, concept: str) -> Rate:
    share = share_of(readings, group, concept)
    basis = "record" if readings.reader.record(concept).basis == "labels" else "words"
    rate = _rate(readings, group, concept, share, "checks" if share.checked else basis)
    has_only_scores = readings.reader.record(concept).basis == "score" and not share.checked
    return dataclasses.replace(rate, estimate=None) if has_only_scores else rate


def _rate(readings: Readings, group: int, concept: str, share: Share, basis: str) -> Rate:
    low, high = share.interval(sequential=readings.plan.in_rounds)
    return Rate(
        class_name=readings.plan.groups[group].class_name,
        concept=concept,
        expected=None,
        observed=share.seen / share.count if share.count else None,
        count=int(share.count),
        estimate=share.estimate if share.count else None,
        low=low,
        high=high,
        basis=basis,
        checks=int(share.checks),
        verdict="measured",
    )


def share_of(readings: Readings, group: int, concept: str) -> Share:
    """Only the class's own checks count, as a reader errs differently in each class.

    A handful that agree with the reader would only widen the interval, and are left out.
    """
    rows = readings.rows(group)
    checks, seen = Errors.of(score_on_checks(readings, concept, rows)), _seen(readings, concept, rows)
    design = 1.0, 1.0
    if readings.plan.whole_prompts:
        answers = readings.answers(concept)[rows]
        answered = ~np.isnan(answers)
        design = shared_prompts(readings, rows, seen), shared_prompts(readings, rows[answered], answers[answered])
    if sum(checks) >= FEWEST_CHECKS or checks.misses or checks.false_alarms:
        return Share(int(seen.sum()), len(rows), checks, True, design)
    return Share(int(seen.sum()), len(rows), errors_on_record(readings.reader, concept), False, design)


def shared_prompts(readings: Readings, rows: Sequence[int] | np.ndarray, values: np.ndarray) -> float:
    """The design effect of these images' values."""
    return design_effect(values.astype(float), [readings.plan.entries[row].prompt for row in rows])


def is_measured(readings: Readings, group: int, concept: str, trust_reader: bool) -> bool:
    """A record on a model's labels shows only that two models agree."""
    share = share_of(readings, group, concept)
    if share.checked:
        return True
    basis = readings.reader.record(concept).basis
    has_record = basis == "labels" or (trust_reader and basis != "score")
    return has_record and not _belied_by_rivals(readings, group, concept, share.errors)


def _belied_by_rivals(readings: Readings, group: int, concept: str, record: Errors) -> bool:
    """Whether the reader sees it, more often than its record explains, where a check says yes to a rival.

    Such answers cannot correct the rate, since they are no random sample.
    """
    rivals, rows = rivals_of(readings.plan.vocabulary, concept), readings.rows(group)
    if readings.checks is None or not rivals:
        return False
    absent = rows[np.any([readings.answers(rival)[rows] == 1 for rival in rivals], axis=0)]
    false_alarms = int(_seen(readings, concept, absent).sum())
    return bool(false_alarms and exact_interval(false_alarms, len(absent), 0.025).low > record.rates[1])


def corrects_reader(rate: Rate, margin: float) -> bool:
    """Whether checks have moved the rate away from what the reader sees, by enough to matter."""
    return rate.basis == "checks" and abs((rate.estimate or 0) - (rate.observed or 0)) > margin / 2


def moved_by_copies(readings: Readings, group: int, concept: str) -> float:
    """How far the rate that is seen would move, if the copies that record no seed were samples of their own."""
    rows = readings.rows(group)
    weights, seen = [1 + readings.plan.entries[row].copies for row in rows], _seen(readings, concept, rows)
    return abs(float(np.average(seen, weights=weights) - seen.mean())) if len(rows) else 0.0


def none_of(readings: Readings, group: int, rivals: Sequence[str], name: str) -> Rate:
    """The images that show no concept of a group. Checks count where they answer for the whole group."""
    rows = readings.rows(group)
    seen = ~np.any([_seen(readings, concept, rows) for concept in rivals], axis=0)
    answers = np.sum([readings.answers(concept)[rows] for concept in rivals], axis=0)
    labels = Labels(answers[:, None] == 0, ~np.isnan(answers[:, None]))
    checks = Errors.of(ConfusionCounts.per_concept(seen[:, None].astype(float), labels)[0])
    if sum(checks) >= FEWEST_CHECKS:
        return _rate(readings, group, name, Share(int(seen.sum()), len(rows), checks, checked=True), "checks")
    return _rate(readings, group, name, Share(int(seen.sum()), len(rows)), "words")


def change_of(
    ours: Readings, group: int, theirs: Readings, their_group: int, concept: str
) -> Difference | ReadDifference:
    """Images are paired only if both sides drew them from the same seeds, and then dropped in pairs too.

    An audit in rounds may stop before it has drawn all the seeds of the other side.
    """
    after, before = share_of(ours, group, concept), share_of(theirs, their_group, concept)
    if after.checked and before.checked:
        return Difference(after, before)
    errors = errors_on_record(ours.reader, concept)
    for share in (after, before):
        errors = revised(errors, share.errors) if share.checked else errors
    rows, their_rows = ours.rows(group), theirs.rows(their_group)
    seeds, their_seeds = _seeds(ours, group), _seeds(theirs, their_group)
    used, offered = set(seeds.values()), set(their_seeds.values())
    if paired := bool(used) and (used == offered or (ours.plan.in_rounds and used < offered)):
        by_seed = {their_seeds[row]: row for row in their_rows}
        rows = np.array([row for row in rows if seeds[row] in by_seed], int)
        their_rows = np.array([by_seed[seeds[row]] for row in rows], int)
    new, old = _seen(ours, concept, rows), _seen(theirs, concept, their_rows)
    swaps = int(min((new & ~old).sum(), (old & ~new).sum())) if paired else None
    return ReadDifference(Share(int(new.sum()), len(new), errors), Share(int(old.sum()), len(old), errors), swaps)


def score_on_checks(readings: Readings, concept: str, rows: Int[np.ndarray, " rows"]) -> ConfusionCounts:
    if readings.checks is None:
        return ConfusionCounts(0, 0, 0, 0, None)
    answers = readings.answers(concept)[rows, None]
    labels = Labels(np.nan_to_num(answers), ~np.isnan(answers))
    return ConfusionCounts.per_concept(readings.probabilities(concept)[rows, None], labels)[0]


def revised(record: Errors, checked: Errors) -> Errors:
    """The present cases and the absent ones each come from the checked images, if those are enough or disagree.

    A model that always gets a concept wrong shows only one of the two, and a few cases that agree with the record are
    no reason to forget it.
    """

    def side(old: tuple[float, ...], new: tuple[float, ...]) -> tuple[float, ...]:
        known, seen = sum(old), sum(new)
        low, high = exact_interval(new[0], seen, 0.025)
        return old if seen < ENOUGH and known and low <= old[0] / known <= high else new

    return Errors(*side(record[:2], checked[:2]), *side(record[2:], checked[2:]))


def errors_on_record(reader: ReaderSummary, concept: str) -> Errors:
    record = reader.record(concept)
    return FAULTLESS if record.basis in ("words", "unmeasured") else Errors.of(record.score)


def _seen(readings: Readings, concept: str, rows: np.ndarray) -> np.ndarray:
    return readings.probabilities(concept)[rows] > 0.5


def _seeds(readings: Readings, group: int) -> dict[int, tuple[int, int]]:
    """By row. Empty unless each image has a noise of its own."""
    entries = {row: readings.plan.entries[row] for row in readings.plan.members[group]}
    seeds = {row: entry.noise for row, entry in entries.items() if entry.noise}
    return seeds if len(set(seeds.values())) == len(entries) else {}
