"""Results for people, as tables on stdout. Names are the user's own text, so no markup in them is obeyed."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ecdm_jax.report import audits
from ecdm_jax.report import tables as plain

if TYPE_CHECKING:
    from ecdm_jax.audit.results import Audit
    from ecdm_jax.data.diagnosis import DataReport
    from ecdm_jax.readers.results import Diagnosis, Interpretation, Result
    from ecdm_jax.readers.scoring import ConfusionCounts
    from ecdm_jax.tasks.results import Intervention, Prediction
    from ecdm_jax.training.trial import Trial

LISTED = 20  # files or concepts named in full; --json has them all


def say(text: str) -> None:
    print(text)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in plain.Table.of(title, header, rows).rows:
        table.add_row(*map(Text, row))
    print(f"\n{title}")
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def show(table: plain.Table | None) -> None:
    if table:
        print_table(table.title, table.header, table.rows)


def _bar(probability: float) -> str:
    return "█" * round(10 * probability)


def print_scores(scores: Mapping[str, ConfusionCounts], model_labelled: bool) -> None:
    rows = [(name, s.accuracy, s.majority, s.auroc) for name, s in scores.items()]
    title = f"The calibrated reader on {max(score.images for score in scores.values())} test images"
    title += ", model-labelled: this is its agreement with the words, not its accuracy" * model_labelled
    print_table(title, ("concept", "accuracy", "always the commoner value", "AUROC"), rows)


def print_marginals(result: Result) -> None:
    title = f"p(c | {result.class_name or 'y'}), variant {result.variant}"
    print_table(title, ("concept", "probability", ""), [(name, p, _bar(p)) for name, p in result.concepts.items()])


def _likely(probabilities: Mapping[str, float]) -> str:
    return ", ".join(name if p > 0.9 else f"{name} {p:.2f}" for name, p in probabilities.items() if p > 0.1)


def print_predictions(results: Sequence[Prediction], paths: Sequence[Any]) -> None:
    ranked = (dict(sorted(result.classes.items(), key=lambda pair: -pair[1])) for result in results)
    rows = [
        (path, _likely(classes) or x.class_name, _likely(x.concepts))
        for x, classes, path in zip(results, ranked, paths, strict=True)
    ]
    print_table(f"Variant {results[0].variant}", ("image", "class", "concepts"), rows)


def print_made(results: Sequence[Result], paths: Sequence[Any]) -> None:
    rows = [(path, result.class_name, _likely(result.concepts)) for result, path in zip(results, paths, strict=True)]
    print_table(f"Variant {results[0].variant}", ("image", "class", "concepts"), rows)


def print_probabilities(results: Sequence[Interpretation]) -> None:
    """A row for each image."""
    names = list(results[0].concepts)
    side_by_side = len(names) <= 2 * audits.SIDE_BY_SIDE

    def cells(result: Interpretation) -> list[Any]:
        if result.abstained:
            return [f"not read: {result.abstained}"]
        return list(result.concepts.values()) if side_by_side else [_likely(result.concepts)]

    kind = "calibrated" if any(result.calibrated for result in results) else "not calibrated"
    header = ("image", *(names if side_by_side else ["concepts"]))
    print_table(f"The probability of each concept ({kind})", header, [(x.image, *cells(x)) for x in results])


def print_skipped(results: Sequence[Interpretation]) -> None:
    if reasons := Counter(result.abstained for result in results if result.abstained):
        counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        say(f"\n{reasons.total()} of {len(results)} images were not read, and count in no rate: {counts}.")


def print_readings(results: Sequence[Interpretation], paths: Sequence[Any]) -> None:
    first = results[0]
    kind = "calibrated probabilities" if any(result.calibrated for result in results) else "not calibrated"
    measured = (
        "agreement with model-labelled images" if "model-labelled" in first.basis.values() else "held-out accuracy"
    )
    say(f"{first.question} (method {first.method}, {kind}; variant {first.variant})")
    for result, path in zip(results, paths, strict=True):
        if result.abstained:
            say(f"\n{path}: not read, because the image is {result.abstained}.")
            continue
        expected: dict[str, float] = getattr(result, "expected", {})
        header = ("concept", "p(c | x)", "", *["p(c | y)"] * bool(expected), measured)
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
        verdict = "the edit took" if result.succeeded else f"the edit did NOT take for {', '.join(result.failed)}"
        moved = [n for n in result.before if n in result.changes or (result.before[n] > 0.5) != (result.after[n] > 0.5)]
        rows = [(name, result.before[name], result.concepts[name], result.after[name]) for name in moved]
        title = f"{result.source} -> {path}: {verdict if result.changes else 'nothing to correct'}"
        print_table(f"{title} (variant {result.variant})", ("concept", "before", "wanted", "after"), rows)
        for name, caveat in result.caveats.items():
            say(f"* {name} {caveat}.")


def print_audit(audit: Audit) -> None:
    findings, accuracy = audits.findings_table(audit), audits.reader_table(audit)
    title = f"{len(findings.rows)} finding(s) in {len(audit.samples)} images of {audit.model}"
    title += f", against {audit.against}" if audit.against else ""
    if any(record.verified or record.basis != "labels" for record in audit.reader.values()):
        print_table(accuracy.title, accuracy.header, accuracy.rows)
    print_table(f"{title} (method {audit.method}, variant {audit.variant})", findings.header, findings.rows)
    for rate in audit.findings if audit.adherence else ():
        say(f"Asked for {rate.concept}, got " + (rate.instead or f"it in {rate.observed:.0%} of the images") + ".")
    for reason in sorted({str(rate.reason) for rate in audit.cannot_tell}):
        names = dict.fromkeys(rate.concept for rate in audit.cannot_tell if rate.reason == reason)
        say(f"Cannot tell ({reason}): {', '.join(names)}")
    print_skipped(audit.samples)


def print_trial(trial: Trial) -> None:
    say(f"\nOn {trial.devices} x {trial.device}, after {trial.compile_seconds:.0f} s of compiling:")
    say(f"{trial.seconds_per_step:.3f} s a step, so {trial.projected_seconds / 60:.1f} minutes of training.")
    say(f"Peak memory: {trial.peak_memory_gb:.1f} GB.")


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
