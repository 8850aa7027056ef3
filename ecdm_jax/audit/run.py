"""The run of an audit. The user's tables are read first, so that a mistake in one costs no drawing."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.checks import CheckTable, OtherPictures, added_to, merged, places_of
from ecdm_jax.audit.collecting import Collector
from ecdm_jax.audit.conclusion import conclude, verified_sides
from ecdm_jax.audit.criteria import Criteria, Expected, Request, Verified
from ecdm_jax.audit.discovery import discover, require_two_sets
from ecdm_jax.audit.expectation_table import read_expectations
from ecdm_jax.audit.expectations import expected_by, stated_for
from ecdm_jax.audit.hypotheses import ROUND
from ecdm_jax.audit.readings import Plan, Sides
from ecdm_jax.audit.rounds import open_groups, pictures_expected
from ecdm_jax.audit.sources import Source, Sources
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import Labels, fold
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError
from ecdm_jax.readers.external import prepare
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.runtime.outputs import check_folder, shareable_path
from ecdm_jax.runtime.progress import progress

log = logging.getLogger(__name__)

FEWEST_TO_DISCOVER = 48  # images of a class, in an audit that draws in rounds
NOT_THIS_AUDIT = (
    "The checked images are not this audit's. They only update the reader's record, which is then taken to hold in "
    "every class. For rates that rest on checks, answer this audit's verify.csv."
)


def run_audit(sources: Sources, request: Request, out: Path | None, siglip: ImageEncoder | None = None) -> Audit:
    """With `siglip`, the audit also discovers differences."""
    source, against, store = sources.audited, sources.against, Store(out) if out else None
    if store:
        check_folder(store.folder)
        store.require_room(source.plan)
    if siglip:
        require_two_sets(source, against)
    given = [each for each in sources if each]
    table = CheckTable.read(request.verify, source.plan.vocabulary) if request.verify else None
    criteria = criteria_of(sources, request, store, table)

    with store.exclusive(source.plan) if store else contextlib.nullcontext():
        for each in given:
            each.require_unchanged()
        collectors = {role: Collector(each, store) for role, each in sources._asdict().items() if each}
        sides = collect(collectors, criteria, FEWEST_TO_DISCOVER if siglip else 0)
        if table and criteria.verified.checks:  # a function's images can be told apart only now
            _verified(table, given, criteria, store)
        discovered = discover(siglip, sides.audited, sides.against, source.rest) if siglip else None
        stored = conclude(sides, criteria, discovered)
        if store:
            store.save(stored)
    return dataclasses.replace(Audit.of(stored), model=source.name, against=against.name if against else None)


def criteria_of(sources: Sources, request: Request, store: Store | None, table: CheckTable | None) -> Criteria:
    """With the checks of the table, and those that the folder and the other sides have. None is ever dropped."""
    given, vocabulary = [each for each in sources if each], sources.audited.plan.vocabulary
    criteria, verified = Criteria(request.policy, _expected(request, sources.audited.plan)), _kept(store)
    brought = [check for each in given for check in each.checks]
    verified = dataclasses.replace(verified, checks=merged(brought, verified.checks, vocabulary))
    if table:
        verified = added_to(verified, _verified(table, given, criteria, store), vocabulary)
    return dataclasses.replace(criteria, verified=verified)


def collect(collectors: dict[str, Collector], criteria: Criteria, fewest: int) -> Sides:
    """All the images of each side or, in rounds, those that it takes to decide."""
    ours, theirs = collectors["audited"], collectors.get("against")
    drawn = [each for each in collectors.values() if each.plan.in_rounds]
    most = list(map(len, ours.source.plan.members))
    total = sum(len(each.plan.entries) for each in collectors.values())
    if ours.plan.in_rounds:
        expected = len(drawn) * pictures_expected(ours.plan, ours.reader, criteria, most, bool(theirs))
        limit = sum(len(each.source.plan.entries) for each in drawn)
        log.info(
            "Drawing %d images of a class at a time, until it is decided: about %s in all if they are sound, and at "
            "most %s.",
            min(ROUND, max(most)),
            f"{min(expected, limit):,}",
            f"{limit:,}",
        )
        total += max(expected - sum(len(each.plan.entries) for each in drawn), 0)
    done = sum(each.done for each in collectors.values())
    if any(each.waiting for each in collectors.values()):
        prepare(ours.source.reader, [prompt for each in collectors.values() for prompt in each.prompts_to_read])
    label = "Drawing and reading" if ours.source.generator else "Reading"
    with progress(label if done < total else None, total, done) as advance:
        sides = read_waiting(collectors, advance)
        while ours.plan.in_rounds:
            more, more_of_theirs = open_groups(verified_sides(sides, criteria), criteria, most, fewest)
            ours.add_round(more)
            if theirs and theirs.plan.in_rounds:
                _catch_up(theirs, ours.plan, more_of_theirs)
            if not any(each.waiting for each in drawn):
                break
            sides = read_waiting(collectors, advance)
    return sides


def read_waiting(collectors: dict[str, Collector], advance: Callable[[int], None]) -> Sides:
    for each in collectors.values():
        each.save_plan()
    return Sides(**{role: each.read(advance) for role, each in collectors.items()})


def _catch_up(theirs: Collector, ours: Plan, groups: set[int]) -> None:
    """Until the other side has drawn as many of these groups as we have. Both sides have the same groups."""
    while behind := {x for x in groups if len(theirs.plan.members[x]) < _reachable(theirs, ours, x)}:
        theirs.add_round(behind)


def _reachable(theirs: Collector, ours: Plan, group: int) -> int:
    return min(len(ours.members[group]), len(theirs.source.plan.members[group]))


def _expected(request: Request, plan: Plan) -> Expected:
    if request.reference:
        return Expected(shareable_path(request.reference))
    if isinstance(request.expect, Path):
        return read_expectations(request.expect, plan)
    return request.expect or Expected()


def _kept(store: Store | None) -> Verified:
    if not (store and store.holds_audit):
        return Verified()
    verified = store.load().criteria.verified
    if verified.lost:
        return Verified(notes=[f"The checks in {verified.file} were not stored. Give them again with `verify`."])
    return verified


def _verified(table: CheckTable, sources: Sequence[Source], criteria: Criteria, store: Store | None) -> Verified:
    """The answers for the sources' images. With a run, a table of any other images scores the reader instead."""
    plan, reader, places = sources[0].plan, sources[0].reader, []
    for each in (source.plan for source in sources):
        places += places_of(each, store.pictures(each) if store else [entry.path for entry in each.entries])
    try:
        return table.verified(places, expected_by(plan, stated_for(plan, criteria.expected.statements)))
    except OtherPictures as refusal:
        if not plan.known_classes:
            raise
        try:
            answered, files, labels = table.as_labels()
        except InputError:
            raise refusal from None
    rows, classes = list(files.values()), answered.find("class")
    by_class = {fold(group.class_name or ""): group.prompt or "" for group in plan.groups}
    prompts = [by_class.get(fold(answered.columns[classes][row]), "") for row in rows] if classes else None
    probabilities = reader.read(list(files), prompts).probabilities
    counts = ConfusionCounts.per_concept(probabilities, Labels(labels.values[rows], labels.known[rows]))
    scores = {name: score for name, score in zip(plan.vocabulary.concepts, counts, strict=True) if score.images}
    return Verified(shareable_path(table.table.path), scores=scores, notes=[*table.notes, NOT_THIS_AUDIT])
