"""A repair's result: in words, as JSON, and as repair.html with both sides' images."""

import logging
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.results import STOPPED, Discovery, Rate
from ecdm_jax.errors import InputError
from ecdm_jax.repair.results import CHANGED_BELOW, Changed, OtherImages, Repair
from ecdm_jax.report import audit_page, audit_tables, audits, headlines, pages, sentences
from ecdm_jax.report.audit_page import Figure
from ecdm_jax.report.records import record
from ecdm_jax.report.sentences import Line, percent, plural
from ecdm_jax.runtime.outputs import check_folder, json_bytes
from ecdm_jax.runtime.storage import atomic_write, write_bytes

log = logging.getLogger(__name__)

OUTCOMES = ("mended", "remaining", "improved", "regressed", "undecided")
PRESERVED_SHOWN, SIDE_EFFECTS_SHOWN, OTHERS_SHOWN = 12, 3, 8  # the second for each class
NOT_PROVED = "As expected, but not proved"
HEADINGS = ("Not mended", "Improved", NOT_PROVED, "Harmed", "Undecided", "Mended")
OTHER_PROMPTS = {"held": "built-in prompts that were held in training", "unseen": "prompts that training never saw"}
OFTEN_HALF_DRAWN = 0.25


def summary(repair: Repair) -> dict[str, Any]:
    outcomes = {name: list(map(record, getattr(repair, name))) for name in OUTCOMES}
    effects = [audits.discovery_record(x) | {"harmful": x in repair.harmful} for x in repair.side_effects or ()]
    return {
        "status": repair.status,
        "lora": repair.lora and str(repair.lora),
        **outcomes,
        "psnr": repair.psnr,
        "changed": {name: each._asdict() for name, each in repair.changed.items()},
        "other_psnr": {kind: images.psnr for kind, images in repair.others.items()},
        "side_effects": None if repair.side_effects is None else effects,
        "half_drawn": list(map(record, repair.half_drawn)),
    }


def _proof(repair: Repair) -> Audit:
    assert repair.audit, "there was nothing to repair"
    return repair.audit


def outcome_lines(repair: Repair) -> dict[str, list[Line]]:
    """By heading, with a line for each trait. One is mended only if all of its rates are."""
    audit, remaining = _proof(repair), repair.remaining
    lines: dict[str, list[Line]] = {name: [] for name in HEADINGS}
    for rates in sentences.by_trait(audit, [*remaining, *repair.mended]):
        if not (left := [rate for rate in rates if rate in remaining]):
            heading = "Mended"
        elif any(rate.nearer for rate in rates) and not any(rate.change == "regressed" for rate in rates):
            heading = "Improved"
        elif all(rate.count and rate.verdict == "cannot tell" and not rate.suspected for rate in left):
            heading = NOT_PROVED
        else:
            heading = "Not mended"
        lines[heading].append(_line(left or rates))
    lines["Harmed"] = [_line(rates) for rates in sentences.by_trait(audit, repair.regressed)]
    unsure = [rate for rate in repair.undecided if rate.reason != STOPPED]
    lines["Undecided"] = [_line(rates) for rates in sentences.by_trait(audit, unsure)]
    return {heading: each for heading, each in lines.items() if each}


def _line(rates: list[Rate]) -> Line:
    """On the rate that is expected to be commonest."""
    lead = max(rates, key=lambda rate: (rate.verdict != "cannot tell", rate.expected_low or 0, rate.gap))
    text = f"{lead.class_name}: {lead.concept} went from {sentences.before(lead)} to {sentences.with_interval(lead)}"
    if lead.expected_low is not None:
        text += f", against an expected {sentences.expected(lead)}"
    if lead.verdict == "cannot tell":
        text += f". Undecided: {lead.reason}"
    return Line([lead], f"{text}.")


def headline(repair: Repair) -> str:
    counts = {heading: len(lines) for heading, lines in outcome_lines(repair).items()}
    mended, improved = counts.get("Mended", 0), counts.get("Improved", 0)
    unproved = counts.get(NOT_PROVED, 0)
    clauses = [f"{mended} of {mended + improved + unproved + counts.get('Not mended', 0)} shown to be mended"]
    if unproved:
        clauses.append(f"{unproved} as expected but not proved")
    if improved:
        clauses.append(f"{improved} improved")
    if harmed := counts.get("Harmed"):
        clauses.append(f"{harmed} harmed")
    if repair.undecided:
        clauses.append(f"{plural(len(repair.undecided), 'other rate')} not shown to be unharmed")
    elif not harmed:
        has_others = len(_proof(repair).rates) > len(repair.mended) + len(repair.remaining)
        clauses.append("all other rates shown to be unharmed" if has_others else "no other rate was tested")
    if repair.harmful:
        clauses.append(f"{plural(len(repair.harmful), 'side effect')} on other prompts")
    return f"{str(repair.status).capitalize()}: {', '.join(clauses[:-1])}, and {clauses[-1]}."


def _changed(changed: Changed, psnr: float | None = None) -> str:
    text = f"{changed.images} of {plural(changed.of, 'image')} visibly changed"
    return text if psnr is None else f"{text} (median PSNR {psnr:.0f} dB)"


def notes(repair: Repair) -> list[str]:
    found = []
    if repair.changed:
        total = Changed(*map(sum, zip(*repair.changed.values(), strict=True)))
        name = min(repair.psnr, key=repair.psnr.__getitem__)
        most = f" {name} moved most." if len(repair.psnr) > 1 else ""
        found.append(f"Of {plural(len(repair.psnr), 'preserved prompt')}, {_changed(total)}.{most}")
    found += [f"Of {OTHER_PROMPTS[kind]}, {_changed(images.changed)}." for kind, images in repair.others.items()]
    found += [
        f"{each.class_name}: {each.concept} may be half drawn in {percent(each.share)} of the images. Look at them."
        for each in repair.half_drawn
        if each.share >= OFTEN_HALF_DRAWN
    ]
    if raised := sentences.thresholds(_proof(repair)):
        more = f", and {len(raised) - 1} more" if len(raised) > 1 else ""
        found.append(
            f"The model's own drawings have set the probability from which the words count: {raised[0]}{more}. "
            "Another audit counts from 0.50, so it may see other rates."
        )
    if _proof(repair).status == "undecided":
        found += sentences.undecided_lines(_proof(repair))
    return found


def side_effect_lines(repair: Repair) -> list[tuple[Line, Discovery]]:
    """The harmful ones first. On a mended prompt they echo the mended concepts, so only the strongest are listed."""
    lines, listed = [], Counter[str | None]()
    for each in sorted(repair.side_effects or (), key=lambda each: each not in repair.harmful):
        listed[each.class_name] += 1
        if listed[each.class_name] > SIDE_EFFECTS_SHOWN:
            continue
        change = "more" if each.more_in == "images" else "less"
        text = f'{each.class_name or "Unseen prompts"}: {change} of "{each.phrase}" (AUROC {each.auroc:.2f}).'
        lines.append((Line([], f"{text} That fails the proof." if each in repair.harmful else text), each))
    return lines


def write_repair(repair: Repair, lora: Path, folder: Path) -> None:
    """`lora` lies in the folder that the repair worked in. Another `folder` gets a copy of it and of the audit."""
    check_folder(folder)
    audits.write_audit(_proof(repair), lora.parent / "audit")
    if not (folder / lora.name).exists() or (folder / lora.name).read_bytes() != lora.read_bytes():
        if taken := next(
            filter(Path.exists, (folder / name for name in (lora.name, "audit", "repair.html", "repair.json"))), None
        ):
            raise InputError(f"{taken} exists, and is not of this repair. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / "audit") as scratch:
            shutil.copytree(lora.parent / "audit", scratch)
        write_bytes(folder / lora.name, lora.read_bytes())
    write_bytes(folder / "repair.json", json_bytes(summary(repair) | {"lora": lora.name}))
    write_bytes(folder / "repair.html", page(repair))


def retire_report(proof: Path) -> None:
    """For an audit that has been decided anew. If it is a repair's proof, the repair's report no longer holds."""
    if (proof := proof.resolve()).name == "audit" and (proof.parent / "repair.json").exists():
        audits.move_aside(proof.parent, ("repair.html", "repair.json"))
        log.info("That was the repair's report. Give the repair's command again to write it anew.")


def _most_changed(kind: str, images: OtherImages) -> tuple[Line, Mapping[str, list[Figure]]]:
    pairs = sorted(images.pairs, key=lambda pair: pair.psnr)[:OTHERS_SHOWN]
    text = f"Of {OTHER_PROMPTS[kind]}, {_changed(images.changed, images.psnr)}. These have moved most."
    before = [Figure(pair.before, "", pair.prompt) for pair in pairs]
    after = [Figure(pair.after, f"{pair.psnr:.0f} dB", pair.prompt) for pair in pairs]
    return Line([], text), {"Before": before, "After": after}


def page(repair: Repair) -> bytes:
    audit = _proof(repair)
    lines = [Line([], f"{name}: {_changed(repair.changed[name], value)}.") for name, value in repair.psnr.items()]
    shown = sorted(zip(lines, repair.psnr, strict=True), key=lambda pair: repair.psnr[pair[1]])[:PRESERVED_SHOWN]
    by_heading = outcome_lines(repair)
    outcomes = {
        heading: [(x, audit_page.same_seeds(audit, x.lead.class_name, x.lead.concept)) for x in by_heading[heading]]
        for heading in sorted(by_heading, key=lambda heading: heading != "Mended")
    }
    sections = {"Preserved prompts": [(line, audit_page.same_seeds(audit, name)) for line, name in shown]}
    sections["What else has changed"] = [(line, audit_page.examples_of(x)) for line, x in side_effect_lines(repair)]
    sections["Built-in prompts"] = [_most_changed(kind, images) for kind, images in repair.others.items()]
    return pages.render(
        "repair",
        source=audit.sides.against and audit.sides.against.plan.source,
        lora=repair.lora,
        lead=next((by_heading[x][0].text for x in ("Mended", NOT_PROVED, "Improved") if x in by_heading), None),
        headline=headline(repair),
        reader=sentences.reader(audit),
        changed_below=f"{CHANGED_BELOW:g}",
        outcomes=outcomes,
        status=repair.status,
        notes=[*notes(repair), headlines.scope(audit)],
        sections=sections,
        tables=[audit_tables.reader_accuracy(audit), audit_tables.settings(audit)],
    )
