"""From readings and criteria to verdicts. Nothing here draws or reads."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.audit.changed_files import notes_on_files, of_unchanged_files
from ecdm_jax.audit.check_sampling import doubts_about_sampling, note_on_flagged_first, only_random
from ecdm_jax.audit.checks import CheckTable, added_to, places_of, with_checks
from ecdm_jax.audit.criteria import Criteria, Verified
from ecdm_jax.audit.decisions import decide
from ecdm_jax.audit.estimates import FEWEST_CHECKS, revised, score_on_checks
from ecdm_jax.audit.expectation_table import read_expectations
from ecdm_jax.audit.expectations import stated_for
from ecdm_jax.audit.pairs import expectations_of, pairs_of
from ecdm_jax.audit.readings import Readings, Sides
from ecdm_jax.audit.results import Discovery, Rate, ReaderAccuracy
from ecdm_jax.audit.statistics import Errors
from ecdm_jax.audit.stored import Stored, Verdicts
from ecdm_jax.config.auditing import CriteriaOptions
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.scoring import ConfusionCounts

log = logging.getLogger(__name__)

FEW_PROMPTS = 20


def conclude(
    sides: Sides, criteria: Criteria, discovered: list[Discovery] | None = None, on_files: Sequence[str] = ()
) -> Stored:
    """Estimate and decide. `on_files` are notes on images that have changed since they were read."""
    checked = verified_sides(sides, criteria)
    audited, expectations = checked.audited, expectations_of(checked, criteria)
    notes = [
        *on_files,
        *_notes_of_plans(sides),
        *criteria.expected.notes,
        *criteria.verified.notes,
        *_notes_of_reading(sides.audited),
    ]
    for side in checked.present if criteria.verified.checks else ():
        notes += doubts_about_sampling(side, criteria.verified.file, expectations if side is audited else [])
    if criteria.verified.checks:
        notes += note_on_flagged_first(with_checks(sides.audited, criteria.verified.checks), audited)
    rates = decide(audited, pairs_of(checked, criteria), criteria.policy)
    notes += _unused_checks(checked, criteria.verified, rates)
    for note in notes:
        log.warning(note)
    reader = {name: _accuracy(sides.audited, audited, name, criteria) for name in audited.plan.vocabulary.concepts}
    against = sides.against.plan.source if sides.against else None
    return Stored(sides, criteria, Verdicts(rates, reader, notes, against), discovered)


def verified_sides(sides: Sides, criteria: Criteria) -> Sides:
    """With the checks of their images, and with the reader's record revised by any checks of other images."""
    verified = criteria.verified

    def updated(record: Record, score: ConfusionCounts | None) -> Record:
        if not score:
            return record
        known = Errors.of(record.score) if record.basis == "labels" else Errors(0, 0, 0, 0)
        hits, misses, false_alarms, rejections = map(int, revised(known, Errors.of(score)))
        return Record("labels", ConfusionCounts(hits, misses, false_alarms, rejections, score.auroc), record.calibrated)

    def changed(side: Readings) -> Readings:
        records = [updated(side.reader.record(x), verified.scores.get(x)) for x in side.plan.vocabulary.concepts]
        revised_side = dataclasses.replace(side, reader=dataclasses.replace(side.reader, scores=records))
        return with_checks(revised_side, verified.checks)

    sides = sides.map(changed)
    stated = stated_for(sides.audited.plan, criteria.expected.statements)
    return sides._replace(audited=only_random(sides.audited, stated))


def decide_again(stored: Stored, options: CriteriaOptions) -> Stored:
    """What the options do not give stays as it was."""
    sides, criteria, expect, verify = stored.sides, stored.criteria, options.expect, options.verify
    if stored.verdicts.against and not sides.against:
        raise InputError("This comparison did not store the other side's readings, so it cannot be decided again.")
    if criteria.verified.lost and verify is None:
        raise InputError(f"This audit did not store its checks. Give them again: `verify` {criteria.verified.file}")
    criteria = dataclasses.replace(criteria, policy=criteria.policy.overridden(options))
    if expect is not None:
        if Path(expect).is_dir():
            raise InputError("Reference images have to be read. Add `expect` to the audit's own call, with its `out`.")
        sides = sides._replace(reference=None)
        criteria = dataclasses.replace(criteria, expected=read_expectations(Path(expect), sides.audited.plan))
    if verify is not None:
        table = CheckTable.read(Path(verify), sides.audited.plan.vocabulary)
        places = [place for side in sides.present for place in places_of(side.plan, side.pictures)]
        given = of_unchanged_files(sides, table.verified(places, expectations_of(sides, criteria)), criteria.verified)
        criteria = dataclasses.replace(criteria, verified=added_to(criteria.verified, given, table.vocabulary))
    return conclude(sides, criteria, stored.discovered, notes_on_files(sides))


def _notes_of_plans(sides: Sides) -> list[str]:
    if not sides.others:
        return sides.audited.plan.notes
    return [f"{side.plan.source}: {note}" for side in sides.present for note in side.plan.notes]


def _notes_of_reading(audited: Readings) -> list[str]:
    notes, read = [], [not reason for reason in audited.reading.abstained]
    if audited.reader.method == "server" and np.isin(audited.reading.probabilities[read], (0, 1)).any():
        notes.append("The server gave no probabilities, so its answers were taken as they are: 1 or 0.")
    if audited.plan.whole_prompts and 1 < (prompts := len({x.prompt for x in audited.plan.entries})) < FEW_PROMPTS:
        notes.append(
            f"The intervals allow for other prompts than these {prompts}. More prompts would narrow them most."
        )
    return notes


def _unused_checks(sides: Sides, verified: Verified, rates: Sequence[Rate]) -> list[str]:
    audited, notes = sides.audited, []
    pairs = [(group, name) for group in range(len(audited.plan.groups)) for name in audited.plan.concepts_of(group)]
    too_few = sum(
        not rate.checks and rate.verdict != "finding" and not np.isnan(audited.answers(name)[audited.rows(group)]).all()
        for (group, name), rate in zip(pairs, rates, strict=False)  # the rates of absent classes come last
    )
    if too_few:
        notes.append(
            f"{too_few} rate(s) have fewer than {FEWEST_CHECKS} checks. They agree with the reader, and go unused."
        )
    read = {
        (entry.name, entry.id)
        for side in sides.present
        for entry, abstained in zip(side.plan.entries, side.reading.abstained, strict=True)
        if not abstained
    }
    if unread := [check.name for check in verified.checks if (check.name, check.id) not in read]:
        notes.append(f"{len(unread)} checked image(s) were not read, and count in no rate, such as {unread[0]}.")
    return notes


def _accuracy(unchecked: Readings, audited: Readings, concept: str, criteria: Criteria) -> ReaderAccuracy:
    record, rows = unchecked.reader.record(concept), np.flatnonzero([not x for x in audited.reading.abstained])
    checked = criteria.verified.scores.get(concept) or score_on_checks(audited, concept, rows)
    return ReaderAccuracy.of(checked if checked.images else record.score, record.basis, verified=bool(checked.images))
