"""For each kind of result: its JSON, its rows, its files, and its HTML for a notebook."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.comparison import Comparison
from ecdm_jax.audit.store import Store
from ecdm_jax.readers.results import Diagnosis, Interpretation, Result
from ecdm_jax.repair.results import Repair
from ecdm_jax.report import audit_page, audits, comparisons, pages, repairs, results, sentences, summaries
from ecdm_jax.report.records import record
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.presentable import presenter
from ecdm_jax.tasks.results import Intervention

MOST_SHOWN, MOST_CONCEPTS = 24, 16  # in a notebook
NOTHING_TO_REPAIR = "There was nothing to repair."


@dataclasses.dataclass(frozen=True)
class ListPresenter:
    items: Sequence[Result]

    def document(self) -> dict[str, Any]:
        return results.document(self.items, results.files_of(self.items))

    def rows(self) -> list[dict[str, Any]]:
        """The simple fields, and a column for each concept. One that has a field's name gets "concept: " before it."""
        rows = []
        for fields in self.document()["results"]:
            kept = ("image", "source", "class", "seed", "index", "abstained", "wrong", "succeeded")
            row = {name: fields[name] for name in kept if name in fields}
            values = {f"concept: {name}" if name in row else name: x for name, x in fields["concepts"].items()}
            rows.append(row | (dict.fromkeys(values, float("nan")) if row.get("abstained") else values))
        return rows

    def save(self, folder: Path) -> None:
        check_folder(folder)
        if self.items:
            results.save(self.items, folder)

    def html(self) -> str:
        cards = [_card(result) for result in self.items[:MOST_SHOWN]]
        return pages.render("notebook", cards=cards, more=len(self.items) - len(cards)).decode()

    def text(self) -> str:
        return "\n".join(map(repr, self.items))


def _card(result: Result) -> dict[str, Any]:
    fields, values, marked, note = vars(result), result.concepts, list[str](), ""
    if isinstance(result, Intervention):
        values, marked, note = result.after, result.failed, sentences.edit_outcome(result)
    elif isinstance(result, Interpretation) and result.abstained:
        values, note = {}, f"Not read: it is {result.abstained}."
    elif isinstance(result, Diagnosis) and result.wrong:
        marked, note = result.wrong, sentences.unlikely(result)
    telling = sorted(values, key=lambda name: (name not in marked, -values[name]))[:MOST_CONCEPTS]
    return {
        "title": result.class_name or "",
        "pictures": [fields[name] for name in ("source", "image") if name in fields],
        "note": note,
        "concepts": [(name, x, name in marked) for name, x in values.items() if name in telling],
    }


@dataclasses.dataclass(frozen=True)
class AuditPresenter:
    audit: Audit

    def document(self) -> dict[str, Any]:
        return audits.summary(self.audit)

    def rows(self) -> list[dict[str, Any]]:
        return list(map(record, self.audit.rates))

    def save(self, folder: Path) -> None:
        result = folder / "audit.json"
        earlier = result.read_bytes() if result.is_file() else None
        audits.write_audit(Audit.of(Store(folder).save_all(self.audit.stored)), folder)
        if result.read_bytes() != earlier:
            repairs.retire_report(folder)

    def html(self) -> str:
        return pages.framed(audit_page.render(self.audit, []))

    def text(self) -> str:
        return summaries.of_audit(self.audit)


@dataclasses.dataclass(frozen=True)
class RepairPresenter:
    repair: Repair

    def document(self) -> dict[str, Any]:
        return repairs.summary(self.repair)

    def rows(self) -> list[dict[str, Any]]:
        outcomes = (name for name in repairs.OUTCOMES if name != "improved")  # those are among the remaining
        return [{"outcome": name} | record(rate) for name in outcomes for rate in getattr(self.repair, name)]

    def save(self, folder: Path) -> None:
        if self.repair.lora:
            repairs.write_repair(self.repair, self.repair.lora, folder)

    def html(self) -> str:
        return pages.framed(repairs.page(self.repair)) if self.repair.audit else NOTHING_TO_REPAIR

    def text(self) -> str:
        return summaries.of_repair(self.repair) if self.repair.audit else NOTHING_TO_REPAIR


@dataclasses.dataclass(frozen=True)
class ComparisonPresenter:
    comparison: Comparison

    def document(self) -> dict[str, Any]:
        return comparisons.summary(self.comparison)

    def rows(self) -> list[dict[str, Any]]:
        return comparisons.rows(self.comparison)

    def save(self, folder: Path) -> None:
        comparisons.write_comparison(self.comparison, folder)

    def html(self) -> str:
        return pages.framed(comparisons.page(self.comparison))

    def text(self) -> str:
        return comparisons.text(self.comparison)


presenter.register(Comparison, ComparisonPresenter)
presenter.register(list, ListPresenter)
presenter.register(Result, lambda result: ListPresenter([result]))
presenter.register(Audit, AuditPresenter)
presenter.register(Repair, RepairPresenter)
