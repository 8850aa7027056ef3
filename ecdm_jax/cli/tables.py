"""Results for people, as tables on stdout. Names are the user's own text, so no markup in them is obeyed."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from ecdm_jax.data.diagnosis import DataReport
    from ecdm_jax.metrics import Score
    from ecdm_jax.tasks.results import Audit, Diagnosis, Interpretation, Intervention, Result

LISTED = 20  # files or concepts named in full; --json has them all


def say(text: str) -> None:
    print(text)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if x is None else f"{x:.2f}" if isinstance(x, float) else str(x)) for x in row))
    print(f"\n{title}")
    Console().print(table)


def _bar(probability: float) -> str:
    return "█" * round(10 * probability)


def print_scores(scores: Mapping[str, Score]) -> None:
    rows = [(name, s.accuracy, s.majority, s.auroc) for name, s in scores.items()]
    title = f"The calibrated reader on {max(score.images for score in scores.values())} test images"
    print_table(title, ("concept", "accuracy", "always the commoner value", "AUROC"), rows)


def print_marginals(result: Result) -> None:
    title = f"p(c | {result.class_name or 'y'}), variant {result.variant}"
    print_table(title, ("concept", "probability", ""), [(name, p, _bar(p)) for name, p in result.concepts.items()])


def print_made(results: Sequence[Result], paths: Sequence[Any]) -> None:
    def shown(result: Result) -> str:
        return ", ".join(name if p > 0.9 else f"{name} {p:.2f}" for name, p in result.concepts.items() if p > 0.1)

    rows = [(path, result.class_name, shown(result)) for result, path in zip(results, paths, strict=True)]
    print_table(f"Variant {results[0].variant}", ("image", "class", "concepts"), rows)


def print_readings(results: Sequence[Interpretation], paths: Sequence[Any]) -> None:
    first = results[0]
    kind = "calibrated probabilities" if first.calibrated else "not calibrated"
    say(f"{first.question} (method {first.method}, {kind}; variant {first.variant})")
    for result, path in zip(results, paths, strict=True):
        expected: dict[str, float] = getattr(result, "expected", {})
        header = ("concept", "p(c | x)", "", *["p(c | y)"] * bool(expected), "held-out accuracy")
        rows = [
            (
                name + " *" * (name in result.caveats),
                p,
                _bar(p),
                *([expected[name]] if expected else []),
                result.accuracy[name],
            )
            for name, p in result.concepts.items()
        ]
        print_table(f"{path}" + (f" ({result.class_name})" if result.class_name else ""), header, rows)
        if expected:
            _print_disagreements(result)  # type: ignore[arg-type]
    if first.caveats:
        say("\n* Constant in the training data, or tied to another concept there: not read on its own evidence.")


def _print_disagreements(result: Diagnosis) -> None:
    for pair in result.disagreements:
        state = "present" if pair.observed > 0.5 else "absent"
        say(f"Wrong: {pair.concept} is {state}, as in only {pair.chance:.1%} of the class.")
    if not result.disagreements:
        say("Nothing here is unlikely for the class.")


def print_edits(results: Sequence[Intervention], paths: Sequence[Any]) -> None:
    for result, path in zip(results, paths, strict=True):
        verdict = "the edit took" if result.took else f"the edit did NOT take for {', '.join(result.missed)}"
        moved = [n for n in result.before if n in result.changes or (result.before[n] > 0.5) != (result.after[n] > 0.5)]
        rows = [(name, result.before[name], result.concepts[name], result.after[name]) for name in moved]
        title = f"{result.source} -> {path}: {verdict if result.changes else 'nothing to correct'}"
        print_table(f"{title} (variant {result.variant})", ("concept", "before", "wanted", "after"), rows)
        for name, caveat in result.caveats.items():
            say(f"* {name} {caveat}.")


def print_audit(audit: Audit) -> None:
    rows = [
        (r.class_name, r.concept, r.expected, r.observed, f"{r.low:.2f} to {r.high:.2f}", r.instead)
        for r in audit.findings
    ]
    title = f"{len(rows)} finding(s) in {len(audit.samples)} images of {audit.model}"
    header = ("class", "concept", "expected", "observed", "interval", "drawn instead")
    print_table(f"{title} (method {audit.method}, variant {audit.variant})", header, rows)
    for rate in audit.findings if audit.adherence else ():
        say(f"Asked for {rate.concept}, got " + (rate.instead or f"it in {rate.observed:.0%} of the images") + ".")
    for reason in sorted({str(rate.reason) for rate in audit.cannot_tell}):
        names = dict.fromkeys(rate.concept for rate in audit.cannot_tell if rate.reason == reason)
        say(f"Cannot tell ({reason}): {', '.join(names)}")


def print_data_report(report: DataReport) -> None:
    rows = [(name, *counts.values()) for name, counts in (*report.classes.items(), ("all", report.splits))]
    print_table("Images", ("class", *report.splits), rows)
    caveats = report.entanglement.caveats()
    rows = [(name, *counts.values(), caveats.get(name, "")) for name, counts in report.concepts.items()]
    print_table("Concepts", ("concept", "present", "absent", "unknown", ""), rows)
    for group in report.groups:
        say(f"Exactly one of: {', '.join(group)}")
    for kind, files in (("Missing", report.missing), ("Unreadable", report.unreadable)):
        for line in [*files[:LISTED], *[f"and {len(files) - LISTED} more"] * (len(files) > LISTED)]:
            say(f"{kind}: {line}")
