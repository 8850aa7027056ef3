"""The files of an audit's result, beside its readings."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from ecdm_jax.audit.results import Audit, Discovery
from ecdm_jax.report import audit_page, ci, verify
from ecdm_jax.report.corrections import planned_corrections
from ecdm_jax.report.records import record
from ecdm_jax.runtime.outputs import csv_bytes, json_bytes, png_bytes
from ecdm_jax.runtime.storage import write_bytes

RESULTS = ("audit.html", "audit.md", "audit.csv", "audit.png", "verify.html", "audit.json")
AUDIT_FIELDS = ("method", "variant", "steps", "guidance", "margin", "strict", "settings", "notes")
SAMPLE_FIELDS = (
    "class",
    "prompt",
    "negative_prompt",
    "seed",
    "index",
    "concepts",
    "wrong",
    "disagreements",
    "abstained",
)


def summary(audit: Audit) -> dict[str, Any]:
    """What `--json` prints. Paths are relative, so that the folder can move and be shared."""
    skipped = [(x.name, y.abstained) for x, y in zip(audit._readings.plan.entries, audit.samples, strict=True)]
    skipped += [(each.image, each.reason) for each in audit.set_aside]
    return {
        "status": audit.status,
        **{
            name: list(map(record, getattr(audit, name)))
            for name in ("findings", "narrowed", "undecided", "cannot_tell")
        },
        "model": audit._readings.plan.source,
        "against": audit._against and audit._against.plan.source,
        **{name: getattr(audit, name) for name in AUDIT_FIELDS},
        "adherence": audit.adherence and _adherence(audit),
        "reader": {name: dataclasses.asdict(accuracy) for name, accuracy in audit.reader.items()},
        "rates": list(map(record, audit.rates)),
        "skipped": [{"image": image, "reason": reason} for image, reason in skipped if reason],
        **({} if audit.discovered is None else {"discovered": list(map(_discovery, audit.discovered))}),
    }


def _adherence(audit: Audit) -> dict[str, Any]:
    totals = [record(each) | {"instead": list(map(vars, each.instead))} for each in audit.as_asked]
    return (totals[0] if totals else {"each": None, "all": None}) | {"classes": totals[1:]}


def _discovery(found: Discovery) -> dict[str, Any]:
    return record(found) | {"examples": list(found.examples), "contrast": list(found.contrast)}


def write_audit(audit: Audit, folder: Path) -> Path | None:
    """Another result of the same readings is moved aside first. Returns where it went, if there was one."""
    images = [
        {"image": entry.name} | {name: fields[name] for name in SAMPLE_FIELDS}
        for entry, fields in zip(audit._readings.plan.entries, map(record, audit.samples), strict=True)
    ]
    document, path = json_bytes(summary(audit) | {"images": images}), folder / "audit.json"
    earlier = None if path.exists() and path.read_bytes() == document else _move_aside(folder)
    write_bytes(path, document)
    write_bytes(folder / "audit.md", ci.summary(audit))
    if rates := list(map(record, audit.rates)):
        write_bytes(folder / "audit.csv", csv_bytes([list(rates[0]), *(list(rate.values()) for rate in rates)]))
        if not (folder / "verify.csv").exists():  # it may hold a person's answers
            write_bytes(folder / "verify.csv", verify.table(audit))
        write_bytes(folder / "verify.html", verify.page(audit, folder))
    write_page(audit, folder)
    if "run" in audit.settings:
        from ecdm_jax.report import figures

        write_bytes(folder / "audit.png", png_bytes(figures.audit(audit)))
    return earlier


def write_page(audit: Audit, folder: Path) -> None:
    """With the corrected examples that the folder holds."""
    corrections = [each for each in planned_corrections(audit, folder) if each.result]
    write_bytes(folder / "audit.html", audit_page.render(audit, corrections))


def _move_aside(folder: Path) -> Path | None:
    if not (files := [folder / name for name in RESULTS if (folder / name).exists()]):
        return None
    earlier = next(path for number in itertools.count(1) if not (path := folder / "earlier" / str(number)).exists())
    earlier.mkdir(parents=True)
    for path in files:
        path.rename(earlier / path.name)
    return earlier
