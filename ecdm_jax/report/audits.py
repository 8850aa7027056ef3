"""The files of an audit's result, beside its readings."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.results import Discovery
from ecdm_jax.audit.store import RESULTS
from ecdm_jax.report import audit_page, ci, headlines, verify
from ecdm_jax.report.corrections import make_corrections, planned_corrections
from ecdm_jax.report.records import record
from ecdm_jax.runtime.outputs import csv_bytes, json_bytes, png_bytes
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.tasks.results import Intervention

log = logging.getLogger(__name__)

AUDIT_FIELDS = ("method", "variant", "steps", "guidance", "margin", "strict", "trust_reader", "settings", "notes")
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
    skipped = [(x.name, y.abstained) for x, y in zip(audit.readings.plan.entries, audit.samples, strict=True)]
    skipped += [(each.image, each.reason) for each in audit.set_aside]
    return {
        "status": audit.status,
        "headline": headlines.headline(audit),
        **{
            name: list(map(record, getattr(audit, name)))
            for name in ("findings", "narrowed", "suspected", "undecided", "cannot_tell")
        },
        "model": audit.readings.plan.source,
        "against": audit.sides.against and audit.sides.against.plan.source,
        **{name: getattr(audit, name) for name in AUDIT_FIELDS},
        "adherence": audit.adherence and _adherence(audit),
        "reader": {name: dataclasses.asdict(accuracy) for name, accuracy in audit.reader.items()},
        "rates": list(map(record, audit.rates)),
        "none_of_these": list(map(record, audit.none_of_these)),
        "skipped": [{"image": image, "reason": reason} for image, reason in skipped if reason],
        **({} if audit.discovered is None else {"discovered": list(map(discovery_record, audit.discovered))}),
    }


def _adherence(audit: Audit) -> dict[str, Any]:
    totals = [record(each) | {"instead": list(map(vars, each.instead))} for each in audit.as_asked]
    return (totals[0] if totals else {"each": None, "all": None}) | {"classes": totals[1:]}


def discovery_record(found: Discovery) -> dict[str, Any]:
    return record(found) | {"examples": list(found.examples), "contrast": list(found.contrast)}


def write_audit(audit: Audit, folder: Path) -> None:
    """Another result of the same readings is moved aside first."""
    images = [
        {"image": entry.name} | {name: fields[name] for name in SAMPLE_FIELDS}
        for entry, fields in zip(audit.readings.plan.entries, map(record, audit.samples), strict=True)
    ]
    for image, score in zip(images, audit.prompt_scores, strict=False):
        image |= vars(score) if score else {"adherence": None, "parts": {}, "missing": None}
    replace_results(folder, RESULTS, json_bytes(summary(audit) | {"images": images}))
    write_bytes(folder / "audit.md", ci.summary(audit, folder))
    if rates := list(map(record, audit.rates)):
        write_bytes(folder / "audit.csv", csv_bytes([list(rates[0]), *(list(rate.values()) for rate in rates)]))
        verify.write(verify.Checking.of(audit), folder)
    write_page(audit, folder)
    if audit.provenance.run:
        from ecdm_jax.report import figures

        write_bytes(folder / "audit.png", png_bytes(figures.audit(audit)))


def write_with_corrections(audit: Audit, folder: Path, intervene: Callable[..., list[Intervention]]) -> None:
    """The result is saved before any image is edited. `intervene` is `ECDM.intervene`."""
    write_audit(audit, folder)
    if make_corrections(planned_corrections(audit, folder), intervene):
        write_page(audit, folder)


def write_page(audit: Audit, folder: Path) -> None:
    """With the corrected examples that the folder holds."""
    corrections = [each for each in planned_corrections(audit, folder) if each.result]
    write_bytes(folder / "audit.html", audit_page.render(audit, corrections, folder))


def replace_results(folder: Path, results: Sequence[str], document: bytes) -> None:
    """Writes the JSON, which is the last of `results`. If it has changed, the earlier ones are moved aside first."""
    if not ((path := folder / results[-1]).exists() and path.read_bytes() == document):
        move_aside(folder, results)
    write_bytes(path, document)


def move_aside(folder: Path, results: Sequence[str]) -> None:
    if not (files := [folder / name for name in results if (folder / name).exists()]):
        return
    earlier = next(path for number in itertools.count(1) if not (path := folder / "earlier" / str(number)).exists())
    earlier.mkdir(parents=True)
    for path in files:
        path.rename(earlier / path.name)
    log.info("The earlier result is now in %s.", earlier)
