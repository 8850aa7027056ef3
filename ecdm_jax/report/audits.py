"""An audit's folder: images/, audit.html, audit.json, audit.csv, audit.png and verify.csv."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ecdm_jax.errors import InputError, first_line
from ecdm_jax.images import read_image
from ecdm_jax.report.files import save_csv, save_image, save_json
from ecdm_jax.report.records import drawn_name, record
from ecdm_jax.report.tables import Table
from ecdm_jax.tasks.results import Audit, Intervention, Rate

SAMPLE_FIELDS = ("image", "class", "prompt", "negative_prompt", "seed", "index", "concepts", "wrong", "disagreements")
CORRECTED, TO_VERIFY = 8, 48


def require_unused(folder: Path) -> None:
    if (folder / "audit.json").exists():
        raise InputError(f"{folder} already holds an audit. Choose another --out.")


def findings_table(audit: Audit) -> Table:
    rows = (
        (r.class_name, r.concept, r.expected, r.observed, f"{r.low:.2f} to {r.high:.2f}", r.instead)
        for r in audit.findings
    )
    return Table.of(
        "Findings, worst first", ("class", "concept", "expected", "observed", "interval", "drawn instead"), rows
    )


def trust_table(audit: Audit) -> Table:
    source = {True: "images that you checked", False: "held-out images of the run's data"}
    rows = ((name, x.accuracy, x.majority, f"{x.images} {source[x.verified]}") for name, x in audit.reader.items())
    return Table.of(
        "How far the reader can be trusted", ("concept", "accuracy", "always the commoner value", "on"), rows
    )


def corrected_examples(audit: Audit, intervene: Callable[..., list[Intervention]]) -> list[tuple[Rate, Intervention]]:
    """The worst findings, each with its clearest image put right. `intervene` is `ECDM.intervene`."""
    if not (findings := audit.findings[:CORRECTED]):
        return []
    images, classes = [audit.example(rate).image for rate in findings], [rate.class_name for rate in findings]
    wishes = [{rate.concept: float(rate.observed < rate.expected)} for rate in findings]
    return list(zip(findings, intervene(images, classes, settings=wishes), strict=True))


def write_audit(audit: Audit, corrected: list[tuple[Rate, Intervention]], folder: Path) -> dict[str, Any]:
    """Returns the summary. audit.json also lists each image, by a path inside the folder, so that it can move."""
    from ecdm_jax.report import figures, pages

    samples = []
    for sample in audit.samples:
        path = save_image(read_image(sample.image), folder / "images" / drawn_name(sample))
        fields = record(sample, path.relative_to(folder))
        samples.append({name: fields[name] for name in SAMPLE_FIELDS})
    rates = [record(rate) for rate in audit.rates]
    save_csv([list(rates[0]), *(list(rate.values()) for rate in rates)], folder / "audit.csv")
    save_image(figures.audit(audit), folder / "audit.png")
    blanks = ([sample["image"], *[""] * len(audit.reader)] for sample in samples[:: -(-len(samples) // TO_VERIFY)])
    save_csv([["image", *audit.reader], *blanks], folder / "verify.csv")
    by_class: dict[str | None, list[Rate]] = {}
    for rate in audit.rates:
        by_class.setdefault(rate.class_name, []).append(rate)
    content = {
        "by_class": by_class,
        "findings": findings_table(audit),
        "trust": trust_table(audit),
        "corrected": corrected,
    }
    pages.save_page("audit", folder / "audit.html", audit=audit, **content)
    summary = {
        "findings": [record(rate) for rate in audit.findings],
        "cannot_tell": [record(rate) for rate in audit.cannot_tell],
        **{name: value for name, value in vars(audit).items() if name not in ("rates", "samples")},
        "reader": {name: dataclasses.asdict(trust) for name, trust in audit.reader.items()},
    }
    save_json(summary | {"rates": rates, "images": samples}, folder / "audit.json")
    return summary


def worst_images(folder: Path, count: int) -> list[dict[str, Any]]:
    """The arguments with which `ECDM.intervene` corrects each of an audit's worst images.

    The model's own faults come first, and among those the images that are farthest from what was expected.
    """
    if count < 1:
        raise InputError(f"--worst is {count}, but must be at least 1.")
    try:
        stored = json.loads((folder / "audit.json").read_bytes())
        found = {(finding["class"], finding["concept"]) for finding in stored["findings"]}

        def badness(sample: dict[str, Any]) -> tuple[bool, float]:
            gaps = [abs(pair["observed"] - pair["expected"]) for pair in sample["disagreements"]]
            return any((sample["class"], name) in found for name in sample["wrong"]), sum(gaps)

        def correction(sample: dict[str, Any]) -> dict[str, Any]:
            asked = dict.fromkeys(sample["wrong"], 1.0) if stored["adherence"] else {}
            return {"images": folder / sample["image"], "class_name": sample["class"], "settings": asked}

        faulty = sorted((sample for sample in stored["images"] if sample["wrong"]), key=badness, reverse=True)
        corrections = [correction(sample) for sample in faulty[:count]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no readable audit.json ({first_line(error)}).") from error
    if not corrections:
        raise InputError(f"No image of the audit in {folder} has a fault to correct.")
    return corrections
