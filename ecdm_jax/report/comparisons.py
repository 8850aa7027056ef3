"""A comparison in words, as JSON, and as one page."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.comparing import AUDITS
from ecdm_jax.audit.comparison import Candidate, Comparison
from ecdm_jax.audit.results import UNMEASURED
from ecdm_jax.audit.store import Store
from ecdm_jax.report import audits, pages, verify
from ecdm_jax.report.audit_page import Figure
from ecdm_jax.report.records import record
from ecdm_jax.report.sentences import percent, plural
from ecdm_jax.report.tables import ReportTable
from ecdm_jax.runtime.outputs import csv_bytes, json_bytes
from ecdm_jax.runtime.storage import write_bytes

log = logging.getLogger(__name__)

RESULTS = ("compare.html", "compare.csv", "verify.html", "compare.json")
SEEDS = 8  # columns of the grid


def headline(comparison: Comparison) -> str:
    best, others = comparison.best, len(comparison.ranking) - len(comparison.best)
    if _has_only_scores(comparison):
        return "Undecided: the small reader only scores whole prompts, so no ranking rests on it without checks."
    if comparison.reason not in (None, UNMEASURED):
        return f"Undecided, because of {comparison.reason}."
    if comparison.reason:
        ahead = [each.name for each in comparison.ranking if not each.suspected]
        sees = "no difference" if len(ahead) == len(best) else f"{_listed(ahead)} ahead"
        return f"Undecided: the reader sees {sees}, but its errors are not measured well enough on every side."
    if not others:
        return f"Tied: none of the {len(best)} candidates is shown to be worse than another."
    worse = f"the other {'is' if others == 1 else f'{others} are'} shown to be worse"
    return f"Best: {best[0]}; {worse}." if len(best) == 1 else f"Tied for best: {_listed(best)}; {worse}."


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _has_only_scores(comparison: Comparison) -> bool:
    return comparison.reason == UNMEASURED and comparison.ranking[0].audit.readings.reader.scores[0].basis == "score"


def meaning(comparison: Comparison) -> str:
    audit, goals = comparison.ranking[0].audit, comparison.tests.goals
    if _has_only_scores(comparison):
        return "The score is the reader's mean score, which orders images only roughly."
    if audit.adherence and all(goal.expectation.low == 1 for goal in goals):
        what = "all that their prompts ask for" if audit.readings.plan.whole_prompts else "a concept that they ask for"
        score = f"the share of the images that show {what}"
    else:
        score = f"100% less the mean distance of {plural(len(goals), 'rate')} from what is expected"
    return f"The score is {score}. The tests are paired by prompt and seed, so they can part overlapping intervals."


def ranking_table(comparison: Comparison) -> ReportTable:
    rows = [
        (x.name, f"{percent(x.score)} ({percent(x.low)} to {percent(x.high)})", _verdict(comparison, x), x.count)
        for x in comparison.ranking
    ]
    return ReportTable.of("The ranking", ("candidate", "score (95% interval)", "verdict", "images"), rows)


def _verdict(comparison: Comparison, candidate: Candidate) -> str:
    if comparison.status == "undecided":
        return "suspected to be worse" if candidate.suspected else "undecided"
    if candidate.best:
        return "best" if len(comparison.best) == 1 else "tied for best"
    return f"worse than {candidate.worse_than}"


def variety_lines(comparison: Comparison) -> list[str]:
    return [f"{each.name}: {'; '.join(each.lost)}." for each in comparison.candidates if each.lost]


def text(comparison: Comparison) -> str:
    blocks = [f"{headline(comparison)}\n{meaning(comparison)}", ranking_table(comparison).text()]
    for heading, lines in {"Lost variety": variety_lines(comparison), "Notes": comparison.notes}.items():
        if lines:
            blocks.append("\n  ".join([heading, *lines]))
    return "\n\n".join(blocks)


def next_step(comparison: Comparison, folder: Path) -> str | None:
    if comparison.reason == UNMEASURED:
        trust = "" if _has_only_scores(comparison) else " Or take the reader at its word, with --trust-reader."
        return (
            f"To get a ranking, check the reader: answer {folder / 'verify.html'}, and save its table. Then give the "
            f"same command with --verify and that table.{trust}"
        )
    return None


def rows(comparison: Comparison) -> list[dict[str, Any]]:
    fields = [field.name for field in dataclasses.fields(Candidate) if field.name not in ("folder", "audit")]
    return [{name: getattr(x, name) for name in fields} | {"audit": _place(x)} for x in comparison.ranking]


def _place(candidate: Candidate) -> str:
    return f"{AUDITS}/{candidate.folder.name}"


def summary(comparison: Comparison) -> dict[str, Any]:
    ranking = [
        row | {"rates": list(map(record, each.audit.rates))}
        for row, each in zip(rows(comparison), comparison.ranking, strict=True)
    ]
    return {
        "status": comparison.status,
        "headline": headline(comparison),
        "ranking": ranking,
        "notes": comparison.notes,
    }


def write_comparison(comparison: Comparison, folder: Path) -> None:
    """With each candidate's own audit. An earlier result is moved aside."""
    saved = {}
    for each in comparison.candidates:
        saved[each.folder.name] = Audit.of(Store(folder / _place(each)).save_all(each.audit.stored))
        audits.write_audit(saved[each.folder.name], folder / _place(each))
    audits.replace_results(folder, RESULTS, json_bytes(summary(comparison)))
    table = [row | {"lost": "; ".join(row["lost"])} for row in rows(comparison)]
    write_bytes(folder / "compare.csv", csv_bytes([list(table[0]), *(list(row.values()) for row in table)]))
    write_bytes(folder / "compare.html", page(comparison))
    verify.write(verify.Checking.of_several(saved), folder)


def page(comparison: Comparison) -> bytes:
    from ecdm_jax.report import trends

    return pages.render(
        "compare",
        comparison=comparison,
        headline=headline(comparison),
        meaning=meaning(comparison),
        verdicts=[_verdict(comparison, each) for each in comparison.ranking],
        percent=percent,
        needs_checks=comparison.reason == UNMEASURED,
        trends=None if _has_only_scores(comparison) else trends.figure(comparison),
        grid=_grid(comparison),
        variety=variety_lines(comparison),
    )


def _grid(comparison: Comparison) -> dict[str, list[Figure]]:
    """The same seeds in every row. The prompts take turns."""
    tests = comparison.tests
    cells = list(tests.cells[0])
    cells = cells[:: max(len(cells) // SEEDS, 1)][:SEEDS]
    grid: dict[str, list[Figure]] = {}
    for candidate, side, own in zip(comparison.candidates, tests.candidates, tests.cells, strict=True):
        for cell in cells:
            shared = [twin for twin in tests.cells[0][cell] if all(twin in each[cell] for each in tests.cells)]
            count = min(max(SEEDS // len(cells), 1), *(len(each[cell]) for each in tests.cells))
            for twin in list(dict.fromkeys([*shared, *own[cell]]))[:count]:
                entry = side.plan.entries[own[cell][twin]]
                caption = entry.prompt or side.plan.groups[entry.group].class_name or ""
                grid.setdefault(candidate.name, []).append(Figure(side.pictures[own[cell][twin]], caption, entry.name))
    return grid
