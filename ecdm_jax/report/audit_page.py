"""audit.html: the answer, each finding with its images, the map, and how it was all measured."""

import itertools
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.readings import Group, Readings
from ecdm_jax.audit.results import Discovery, PromptScore, Rate
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.readers.results import Picture
from ecdm_jax.report import audit_tables, checks, headlines, pages, sentences
from ecdm_jax.report.corrections import Correction
from ecdm_jax.report.previews import Previews

ILLUSTRATED, PICTURES = 24, 4  # findings that get images, and how many on each side
LISTED, MAPPED = 600, 400  # rates in the page's table, and classes in its map. audit.csv has them all
DISCOVERIES = 48  # that a page shows


class Figure(NamedTuple):
    picture: Picture
    caption: str
    name: str


def render(audit: Audit, corrections: list[Correction], folder: Path | None = None) -> bytes:
    """`folder` is the audit's, which keeps small copies of the images that are shown."""
    lines = sentences.finding_lines(audit)
    findings = [(line, _sides(audit, line.lead) if place < ILLUSTRATED else {}) for place, line in enumerate(lines)]
    suspected = [(line, _sides(audit, line.lead)) for line in sentences.suspected_lines(audit)[:ILLUSTRATED]]
    by_class = {sentences.class_title(audit, name): own for name, own in audit_tables.by_class(audit).items()}
    content: dict[str, Any] = {"note": None, "examples": {}, "skipped": audit.skipped}
    if not audit.provenance.run and audit.rates:
        content = checks.page_content(audit.samples, checks.checked_concepts(audit)) | (
            {"examples": {}} if audit.readings.plan.whole_prompts else {}
        )
    return pages.render(
        "audit",
        Previews(audit.sides.present, folder).shown,
        audit=audit,
        source=audit.readings.plan.source,
        say=sentences,
        bases=sentences.bases(audit),
        by_score=_by_score(audit) if audit.readings.plan.whole_prompts else [],
        headline=headlines.headline(audit),
        scope=headlines.scope(audit),
        suspected=suspected,
        shares_title=audit_tables.shares_title(audit),
        columns=audit_tables.columns(audit),
        findings=[each for each in findings if each[0].lead.change != "improved"],
        improvements=[each for each in findings if each[0].lead.change == "improved"],
        by_class=dict(itertools.islice(by_class.items(), MAPPED)),
        unmapped=max(len(by_class) - MAPPED, 0),
        discoveries=[_illustrated(audit, found) for found in (audit.discovered or [])[:DISCOVERIES]],
        adherence=audit_tables.adherence(audit),
        corrections=corrections,
        rates=audit_tables.every_rate(audit) if 0 < len(audit.rates) <= LISTED else None,
        reader=audit_tables.reader_accuracy(audit),
        settings=audit_tables.settings(audit),
        **{name: content[name] for name in ("note", "examples", "skipped")},
    )


def _by_score(audit: Audit) -> list[tuple[sentences.Line, Mapping[str, list[Figure]]]]:
    scored = [(row, score) for row, score in enumerate(audit.prompt_scores) if score]
    scored.sort(key=lambda pair: pair[1].adherence)

    def figure(row: int, score: PromptScore) -> Figure:
        entry, missing = audit.readings.plan.entries[row], f" Missing: {score.missing}." if score.missing else ""
        caption = f"{score.adherence:.0%}: {textwrap.shorten(entry.prompt or '', 120)}{missing}"
        return Figure(audit.readings.pictures[row], caption, entry.name)

    ends = {"The lowest scores": scored[: 2 * PICTURES], "The highest": scored[: -2 * PICTURES - 1 : -1]}
    return [(sentences.Line([], title), {"": [figure(*pair) for pair in pairs]}) for title, pairs in ends.items()]


def _illustrated(audit: Audit, found: Discovery) -> tuple[sentences.Line, Mapping[str, list[Figure]]]:
    return sentences.Line([], sentences.discovery_line(audit, found)), examples_of(found)


def examples_of(found: Discovery) -> Mapping[str, list[Figure]]:
    sides = {"The images that fit it best": found.examples, "Typical images of the other side": found.contrast}
    return {title: [Figure(picture, "", name) for name, picture in x.items()] for title, x in sides.items()}


def _sides(audit: Audit, rate: Rate) -> Mapping[str, list[Figure]]:
    """Images that show the finding, in their random order. In a comparison, also the other side's."""
    ours, theirs = audit.readings, audit.sides.against
    group = Group(rate.class_name, asked=rate.concept if audit.adherence else None)
    rows = _rows(ours, group, rate.concept, present=rate.gap > 0)
    if not theirs or rate.before is None:
        return {"": _figures(ours, rows, rate.concept)}
    their_rows = _rows(theirs, group, rate.concept, present=rate.gap < 0)
    if rate.paired:
        by_seed = {theirs.plan.entries[row].noise: row for row in their_rows}
        rows = [row for row in rows if ours.plan.entries[row].noise in by_seed]
        their_rows = [by_seed[ours.plan.entries[row].noise] for row in rows]
    return {
        f"Before: {theirs.plan.source}": _figures(theirs, their_rows, rate.concept),
        f"After: {ours.plan.source}": _figures(ours, rows, rate.concept),
    }


def same_seeds(audit: Audit, class_name: str | None, concept: str | None = None) -> Mapping[str, list[Figure]]:
    """A random sample of a class on both sides of a comparison that drew the same seeds, whatever the images show."""
    ours, theirs = audit.readings, audit.sides.against or audit.readings
    group = ours.plan.counterpart(Group(class_name)) or 0
    pairs = ours.plan.twins_in(theirs.plan, group)[:PICTURES]
    sides = {"Before": (theirs, [twin for _, twin in pairs]), "After": (ours, [row for row, _ in pairs])}
    if concept:
        return {title: _figures(side, rows, concept) for title, (side, rows) in sides.items()}
    return {
        title: [Figure(side.pictures[row], "", side.plan.entries[row].name) for row in rows]
        for title, (side, rows) in sides.items()
    }


def _shows(readings: Readings, concept: str) -> np.ndarray:
    """A person's answer, where there is one, and otherwise the reader's."""
    answers = readings.answers(concept)
    return np.where(np.isnan(answers), readings.probabilities(concept), answers) > 0.5


def _rows(readings: Readings, group: Group, concept: str, present: bool) -> list[int]:
    shows = _shows(readings, concept)
    return [int(row) for row in readings.rows(readings.plan.counterpart(group) or 0) if shows[row] == present]


def _figures(readings: Readings, rows: list[int], concept: str) -> list[Figure]:
    looks = {name: _shows(readings, name) for name in (concept, *rivals_of(readings.plan.vocabulary, concept))}

    def caption(row: int) -> str:
        return next((name for name, shows in looks.items() if shows[row]), f"without {concept}")

    return [Figure(readings.pictures[row], caption(row), readings.plan.entries[row].name) for row in rows[:PICTURES]]
