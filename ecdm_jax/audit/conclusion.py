"""From readings to an `Audit`, under the user's expectations, checks and policy. Nothing here draws or reads."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecdm_jax.audit.adherence import adherence_by_class
from ecdm_jax.audit.checks import Answers, CheckTable, doubts_about_sampling
from ecdm_jax.audit.decisions import Policy, compare, decide, reference_group
from ecdm_jax.audit.estimates import score_on_checks, share_of
from ecdm_jax.audit.expectations import Expectation, Expectations, expected_by, read_expectations
from ecdm_jax.audit.hypotheses import FEWEST_CHECKS
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit, Rate, ReaderAccuracy
from ecdm_jax.audit.store import Store
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Diagnosis, diagnose, interpretations
from ecdm_jax.runtime.outputs import check_folder, shareable_path

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Criteria:
    """All that can be changed without reading again. `expect` is a table, or a folder of reference pictures."""

    policy: Policy = Policy()  # noqa: RUF009 - frozen
    expect: Path | None = None
    verify: Path | None = None

    @classmethod
    def of(cls, expect: str | Path | None, verify: str | Path | None, margin: float, strict: bool) -> "Criteria":
        return cls(Policy(margin, strict), *(None if path is None else Path(path) for path in (expect, verify)))

    @property
    def reference(self) -> Path | None:
        return self.expect if self.expect and self.expect.is_dir() else None


def decide_again(folder: Path, criteria: Criteria) -> Audit:
    """From the readings that an audit saved. It needs no model and no reader."""
    if criteria.reference:
        raise InputError("Reference pictures have to be read. Add --expect to the audit's own command, with its --out.")
    audited, against = Store(folder).load()
    sides = [audited, against] if against else [audited]
    stated = read_expectations(criteria.expect, audited.plan) if criteria.expect else None
    table = CheckTable.read(criteria.verify, audited.plan.vocabulary) if criteria.verify else None
    audit = conclude(sides, criteria, stated, table.for_plans([side.plan for side in sides]) if table else ())
    Store(folder).save_decision(audit)
    return dataclasses.replace(audit, discovered=Store(folder).load_discoveries())


def load_audit(folder: Path) -> Audit:
    """As it was last decided. The tables that it was decided by need not be at hand."""
    store = Store(folder)
    (audited, against), decision = store.load(), store.load_decision()
    rates, groups = iter(decision["rates"]), range(len(audited.plan.groups))
    stated = [
        {
            rate.concept: Expectation(rate.expected_low, rate.expected_high, rate.expected_from)
            for rate in itertools.islice(rates, len(audited.plan.concepts_of(group)))
            if rate.expected_from in ("table", "reference") and not against
        }
        for group in groups
    ]
    audit = conclude([audited, against] if against else [audited], Criteria(), stated)
    return dataclasses.replace(audit, **decision, discovered=store.load_discoveries())


def stored_in(folder: Path, audit: Audit) -> Audit:
    """Give `folder` the audit's readings, and the pictures that it drew. Returns the audit with its pictures there."""
    store, sides = Store(folder), [*filter(None, (audit._readings, audit._against))]
    check_folder(folder)
    with store.exclusive(sides[0].plan):
        for side in sides:
            store.save_readings(side)
        ours, *theirs = moved = [dataclasses.replace(x, pictures=store.pictures(x.plan)) for x in sides]
        files = {entry.name: path for x in moved for entry, path in zip(x.plan.entries, x.pictures, strict=True)}
        discovered = audit.discovered and [
            dataclasses.replace(
                found,
                examples={name: files.get(name, x) for name, x in found.examples.items()},
                contrast={name: files.get(name, x) for name, x in found.contrast.items()},
            )
            for found in audit.discovered
        ]
        store.finish(ours, against := next(iter(theirs), None), discovered)
        store.save_decision(audit)
    samples = [dataclasses.replace(x, image=path) for x, path in zip(audit.samples, ours.pictures, strict=True)]
    return dataclasses.replace(audit, samples=samples, discovered=discovered, _readings=ours, _against=against)


def conclude(
    sides: Sequence[Readings],
    criteria: Criteria,
    stated: Expectations | None = None,
    checks: Sequence[Answers] = (),
    reference: Readings | None = None,
) -> Audit:
    """`sides` are the audited pictures and, in a comparison, the others. `checks` go with them."""
    read = [*sides, reference] if reference else sides
    notes = [f"{side.plan.source}: " * (len(read) > 1) + note for side in read for note in side.plan.notes]
    if checks:
        sides = [dataclasses.replace(side, checks=answers) for side, answers in zip(sides, checks, strict=True)]
        notes += [note for side in sides for note in doubts_about_sampling(side, criteria.verify or Path())]
    audited, against, policy = sides[0], sides[1] if len(sides) > 1 else None, criteria.policy
    plan = audited.plan
    expectations = expected_by(plan, _as_in(reference, audited) if reference else stated)
    if against:
        rates = compare(audited, against, expectations, policy)
    else:
        rates = decide(audited, expectations, policy, reference)
    notes += _unused_checks(audited, rates)
    for note in notes:
        log.warning(note)
    return Audit(
        model=plan.source,
        against=against.plan.source if against else None,
        method=audited.reader.method,
        variant=plan.settings.get("variant", "default"),
        adherence=plan.adherence,
        steps=plan.settings.get("steps"),
        guidance=plan.settings.get("guidance"),
        margin=policy.margin,
        strict=policy.strict,
        settings=_settings(audited, against, criteria),
        notes=notes,
        reader={concept: _accuracy(audited, concept) for concept in plan.vocabulary.concepts},
        rates=rates,
        samples=_samples(audited, expectations),
        set_aside=[each for side in read for each in side.plan.set_aside],
        as_asked=adherence_by_class(audited) if plan.adherence else [],
        _readings=audited,
        _against=against,
    )


def _as_in(reference: Readings, audited: Readings) -> Expectations:
    expectations: Expectations = []
    for index, group in enumerate(audited.plan.groups):
        if (theirs := reference_group(reference, group)) is None:
            log.warning("There are no reference pictures of %s.", group.class_name or "the pictures with no class")
            expectations.append({})
            continue
        if not len(reference.rows(theirs)):
            raise InputError(f"The reference pictures for {group.class_name} are all blank, noise or off-subject.")
        rates = {name: share_of(reference, theirs, name).estimate for name in audited.plan.concepts_of(index)}
        expectations.append({name: Expectation(rate, rate, "reference") for name, rate in rates.items()})
    return expectations


def _unused_checks(audited: Readings, rates: list[Rate]) -> list[str]:
    pairs = [(group, name) for group in range(len(audited.plan.groups)) for name in audited.plan.concepts_of(group)]
    unused = sum(
        not rate.checks and not np.isnan(audited.answers(name)[audited.rows(group)]).all()
        for (group, name), rate in zip(pairs, rates, strict=True)
    )
    note = f"{unused} rate(s) have fewer than {FEWEST_CHECKS} checks. These agree with the reader, and change nothing."
    return [note] if unused else []


def _accuracy(audited: Readings, concept: str) -> ReaderAccuracy:
    record, rows = audited.reader.record(concept), np.flatnonzero([not x for x in audited.reading.abstained])
    checked = score_on_checks(audited, concept, rows)
    return ReaderAccuracy.of(checked if checked.images else record.score, record.basis, verified=bool(checked.images))


def _settings(audited: Readings, against: Readings | None, criteria: Criteria) -> dict[str, Any]:
    def of(readings: Readings) -> dict[str, Any]:
        prompts = {group.class_name or group.asked: group.prompt for group in readings.plan.groups if group.prompt}
        return readings.plan.settings | {"prompts": prompts}

    files = {"expect": criteria.expect, "verify": criteria.verify}
    shared = {name: path and shareable_path(path) for name, path in files.items()}
    return of(audited) | shared | {"confidence": 0.95, "against": against and of(against)}


def _samples(audited: Readings, expectations: Expectations) -> list[Diagnosis]:
    """A picture is flagged for a concept only if every rate in the expected range makes what it shows unlikely."""
    plan, settings = audited.plan, audited.plan.settings
    classes = [plan.groups[entry.group].class_name for entry in plan.entries]
    variant, caveats = settings.get("variant", "default"), plan.caveats
    results = interpretations(audited.reader, audited.pictures, audited.reading, classes, variant, caveats)
    lenient = [{name: 0.5 - x.distance(0.5) for name, x in expected.items()} for expected in expectations]
    samples = []
    for entry, result in zip(plan.entries, results, strict=True):
        negative = settings.get("negative_prompt") if not entry.path else None
        result = dataclasses.replace(
            result, prompt=entry.prompt, negative_prompt=negative, seed=entry.seed, index=entry.index
        )
        samples.append(diagnose(result, {name: x for group in entry.groups for name, x in lenient[group].items()}))
    return samples
