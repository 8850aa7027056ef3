"""Results for people, as tables on stdout."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ecdm_jax.report import tables as plain

if TYPE_CHECKING:
    from ecdm_jax.readers.results import Result


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    show(plain.ReportTable.of(title, header, rows))


def show(table: plain.ReportTable | None) -> None:
    if table:
        print(f"\n{table.text()}")


def bar(probability: float) -> str:
    return "█" * round(10 * probability)


def likely(probabilities: Mapping[str, float]) -> str:
    return ", ".join(name if p > 0.9 else f"{name} {p:.2f}" for name, p in probabilities.items() if p > 0.1)


def print_made(results: Sequence[Result], paths: Sequence[Any]) -> None:
    if not results[0].concepts:
        print(*paths, sep="\n")
        return
    rows = [(path, result.class_name, likely(result.concepts)) for result, path in zip(results, paths, strict=True)]
    print_table(f"Variant {results[0].variant}", ("image", "class", "concepts"), rows)
