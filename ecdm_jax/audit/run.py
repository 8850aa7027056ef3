"""The run of an audit. The user's tables are read first, so that a mistake in one costs no drawing."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from ecdm_jax.audit.checks import Answers, CheckTable, OtherPictures
from ecdm_jax.audit.collecting import collect
from ecdm_jax.audit.conclusion import Criteria, conclude
from ecdm_jax.audit.discovery import discover, require_two_sets
from ecdm_jax.audit.estimates import revised
from ecdm_jax.audit.expectations import read_expectations
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit, ReaderAccuracy
from ecdm_jax.audit.sources import Source, other_pictures
from ecdm_jax.audit.statistics import Errors
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import Labels, fold
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.runtime.outputs import check_folder

log = logging.getLogger(__name__)

NOT_THIS_AUDIT = (
    "The checked pictures are not this audit's. They only update the reader's record, which is then taken to hold in "
    "every class. For rates that rest on checks, answer this audit's verify.csv."
)


def run_audit(
    source: Source,
    against: Source | Path | None,
    criteria: Criteria,
    out: Path | None,
    siglip: ImageEncoder | None = None,
) -> Audit:
    """`against` is another model's pictures, or a folder that holds pictures or an earlier audit.

    With `siglip`, the audit also discovers differences.
    """
    store = Store(out) if out else None
    if store:
        check_folder(store.folder)
        store.require_room(source.plan)
    if isinstance(against, Path):
        against = other_pictures(source, against, "against", out)
    sources = [source, against] if against else [source]
    if siglip:
        require_two_sets(source, against)
    reference = other_pictures(source, criteria.reference, "reference", out) if criteria.reference else None
    stated = read_expectations(criteria.expect, source.plan) if criteria.expect and not reference else None
    checks, scores = _read_checks(criteria.verify, sources) if criteria.verify else ([], {})

    with store.exclusive(source.plan) if store else contextlib.nullcontext():
        sides = [collect(each, store) for each in sources]
        theirs = sides[1] if against else None
        discovered = discover(siglip, sides[0], theirs, source.rest) if siglip else None
        if store:
            store.finish(sides[0], theirs, discovered)
    sides = [_with_record_revised(side, scores) for side in sides]
    audit = conclude(sides, criteria, stated, checks, collect(reference, store) if reference else None)
    verified = {name: ReaderAccuracy.of(score, audit.reader[name].basis, True) for name, score in scores.items()}
    audit = dataclasses.replace(
        audit,
        model=source.name,
        against=against.name if against else None,
        reader=audit.reader | verified,
        notes=audit.notes + [NOT_THIS_AUDIT] * bool(scores),
        discovered=discovered,
    )
    if store:
        store.save_decision(audit)
    return audit


def _read_checks(path: Path, sources: list[Source]) -> tuple[list[Answers], dict[str, ConfusionCounts]]:
    """The answers for each source's pictures. With a run, a table of any other pictures scores the reader instead."""
    plan, reader = sources[0].plan, sources[0].reader
    table = CheckTable.read(path, plan.vocabulary)
    try:
        return table.for_plans([source.plan for source in sources]), {}
    except OtherPictures as refusal:
        if "run" not in plan.settings:
            raise
        try:
            files, labels = table.as_labels(plan.vocabulary)
        except InputError:
            raise refusal from None
    log.warning(NOT_THIS_AUDIT)
    rows, classes = list(files.values()), table.table.find("class")
    by_class = {fold(group.class_name or ""): group.prompt or "" for group in plan.groups}
    prompts = [by_class.get(fold(table.table.columns[classes][row]), "") for row in rows] if classes else None
    probabilities = reader.read(list(files), prompts).probabilities
    scores = ConfusionCounts.per_concept(probabilities, Labels(labels.values[rows], labels.known[rows]))
    return [], {name: score for name, score in zip(plan.vocabulary.concepts, scores, strict=True) if score.images}


def _with_record_revised(readings: Readings, scores: dict[str, ConfusionCounts]) -> Readings:
    def updated(record: Record, score: ConfusionCounts | None) -> Record:
        if not score:
            return record
        hits, misses, false_alarms, rejections = map(int, revised(Errors.of(record.score), Errors.of(score)))
        return Record("labels", ConfusionCounts(hits, misses, false_alarms, rejections, score.auroc), record.calibrated)

    records = [updated(readings.reader.record(name), scores.get(name)) for name in readings.plan.vocabulary.concepts]
    return dataclasses.replace(readings, reader=dataclasses.replace(readings.reader, scores=records))
