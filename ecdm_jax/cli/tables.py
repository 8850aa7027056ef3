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

from ecdm_jax.report import tables as plain

if TYPE_CHECKING:
    from ecdm_jax.readers.results import Interpretation, Result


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


def bar(probability: float) -> str:
    return "█" * round(10 * probability)


def likely(probabilities: Mapping[str, float]) -> str:
    return ", ".join(name if p > 0.9 else f"{name} {p:.2f}" for name, p in probabilities.items() if p > 0.1)


def print_made(results: Sequence[Result], paths: Sequence[Any]) -> None:
    rows = [(path, result.class_name, likely(result.concepts)) for result, path in zip(results, paths, strict=True)]
    print_table(f"Variant {results[0].variant}", ("image", "class", "concepts"), rows)


def print_skipped(results: Sequence[Interpretation]) -> None:
    if reasons := Counter(result.abstained for result in results if result.abstained):
        counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        print(f"\n{reasons.total()} of {len(results)} images were not read, and count in no rate: {counts}.")
