"""A repair's result: in words, as JSON, and as repair.html with both sides' pictures."""

import shutil
from pathlib import Path
from typing import Any

from ecdm_jax.audit.results import Rate
from ecdm_jax.errors import InputError
from ecdm_jax.report import audit_page, audit_tables, audits, pages, sentences
from ecdm_jax.report.records import record
from ecdm_jax.report.sentences import Line, percent, plural
from ecdm_jax.runtime.outputs import check_folder, json_bytes
from ecdm_jax.runtime.storage import atomic_write, write_bytes
from ecdm_jax.tasks.repairing.proof import Proof

OUTCOMES = {"remaining": "Not mended", "regressed": "Harmed", "mended": "Mended"}
HELD_SHOWN = 12


def summary(proof: Proof, lora: Path) -> dict[str, Any]:
    outcomes = {name: list(map(record, vars(proof)[name])) for name in ("mended", "remaining", "regressed")}
    return {"lora": str(lora), **outcomes, "psnr": proof.psnr}


def outcome_lines(proof: Proof) -> dict[str, list[Line]]:
    """By heading, with a line for each trait. One is mended only if all of its rates are."""

    def text(rate: Rate) -> str:
        wanted = "" if rate.expected_low is None else f", against an expected {sentences.expected(rate)}"
        change = f"went from {percent(rate.before)} to {sentences.with_interval(rate)}"
        return f"{rate.class_name}: {rate.concept} {change}{wanted}."

    lines: dict[str, list[Line]] = {heading: [] for heading in OUTCOMES.values()}
    for rates in sentences.by_trait(proof.audit, [*proof.remaining, *proof.regressed, *proof.mended]):
        name = next(name for name in OUTCOMES if rates[0] in vars(proof)[name])
        lead = max((x for x in rates if x in vars(proof)[name]), key=lambda x: (x.expected_low or 0, x.gap))
        lines[OUTCOMES[name]].append(Line([lead], text(lead)))
    side_effects = [
        x
        for x in proof.audit.findings
        if x.change == "changed" and x not in (*proof.regressed, *proof.remaining, *proof.mended)
    ]
    lines["Changed with it"] = [Line([rate], text(rate)) for rate in side_effects]
    return {heading: each for heading, each in lines.items() if each}


def headline(proof: Proof) -> str:
    lines = outcome_lines(proof)
    mended, remaining, harmed = (len(lines.get(OUTCOMES[name], ())) for name in ("mended", "remaining", "regressed"))
    verdict = "Not fully repaired" if remaining or harmed else "Repaired"
    return f"{verdict}: {mended} of {mended + remaining} mended, and {harmed or 'nothing'} harmed."


def notes(proof: Proof) -> list[str]:
    audit, found = proof.audit, []
    if proof.psnr:
        name = min(proof.psnr, key=proof.psnr.__getitem__)
        found.append(
            f"Of {plural(len(proof.psnr), 'held prompt')}, {name} moved most: {proof.psnr[name]:.0f} dB of PSNR."
        )
    if unsure := [str(each.class_name) for each in audit.undecided]:
        found.append(f"A change could have gone unnoticed in {', '.join(unsure)}. The audit says why.")
    return found


def write_repair(proof: Proof, lora: Path, folder: Path) -> None:
    """`lora` lies in the folder that the repair worked in. Another `folder` gets a copy of it and of the audit."""
    check_folder(folder)
    audits.write_audit(proof.audit, lora.parent / "audit")
    if not (folder / lora.name).exists() or (folder / lora.name).read_bytes() != lora.read_bytes():
        if taken := next(
            filter(Path.exists, (folder / name for name in (lora.name, "audit", "repair.html", "repair.json"))), None
        ):
            raise InputError(f"{taken} exists, and is not of this repair. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / "audit") as scratch:
            shutil.copytree(lora.parent / "audit", scratch)
        write_bytes(folder / lora.name, lora.read_bytes())
    write_bytes(folder / "repair.json", json_bytes(summary(proof, Path(lora.name))))
    write_bytes(folder / "repair.html", page(proof))


def page(proof: Proof) -> bytes:
    audit = proof.audit
    held = [Line([], f"{name}: a median PSNR of {value:.0f} dB.") for name, value in proof.psnr.items()]
    shown = sorted(zip(held, proof.psnr, strict=True), key=lambda pair: proof.psnr[pair[1]])[:HELD_SHOWN]
    sections = {
        heading: [(line, audit_page.same_seeds(audit, line.lead.class_name, line.lead.concept)) for line in lines]
        for heading, lines in outcome_lines(proof).items()
    }
    sections["Held as they were"] = [(line, audit_page.same_seeds(audit, name)) for line, name in shown]
    return pages.render(
        "repair",
        source=audit._against and audit._against.plan.source,
        headline=headline(proof),
        status="failed" if proof.remaining or proof.regressed else "passed",
        notes=[sentences.scope(audit), *notes(proof)],
        sections=sections,
        tables=[audit_tables.reader_accuracy(audit), audit_tables.settings(audit)],
    )
