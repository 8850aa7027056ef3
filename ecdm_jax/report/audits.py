"""An audit's folder: images/, audit.html, audit.json, audit.csv, audit.png and verify.csv."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ecdm_jax.audit.results import Audit, Rate
from ecdm_jax.data.images import read_image
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.report.records import drawn_name, record
from ecdm_jax.report.tables import Table
from ecdm_jax.runtime.outputs import save_csv, save_image, save_json
from ecdm_jax.tasks.results import Intervention

SAMPLE_FIELDS = (
    "image",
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
CORRECTED, TO_VERIFY, SIDE_BY_SIDE = 8, 48, 4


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


def rates_table(audit: Audit) -> Table:
    """A row for each class, or for each pair where there are too many concepts to fit side by side."""

    def cell(rate: Rate) -> str | None:
        return None if rate.estimate is None else f"{rate.estimate:.2f} ({rate.low:.2f} to {rate.high:.2f})"

    title, width = "The share of pictures that show each concept, with its 95% interval", len(audit.reader)
    if width > SIDE_BY_SIDE:
        rows = ((rate.class_name, rate.concept, rate.count, cell(rate)) for rate in audit.rates)
        return Table.of(title, ("class", "concept", "pictures", "share"), rows)
    by_class = (audit.rates[start : start + width] for start in range(0, len(audit.rates), width))
    lines = ((rates[0].class_name, rates[0].count, *map(cell, rates)) for rates in by_class)
    return Table.of(title, ("class", "pictures", *audit.reader), lines)


def reader_table(audit: Audit) -> Table:
    source = {True: "images that you checked", False: "held-out images of the run's data"}
    rows = (
        (name, x.accuracy, x.majority, f"{x.images} {source[x.verified]}" + ", model-labelled" * (x.basis != "labels"))
        for name, x in audit.reader.items()
    )
    return Table.of("The reader's accuracy", ("concept", "accuracy", "always the commoner value", "on"), rows)


def corrected_examples(audit: Audit, intervene: Callable[..., list[Intervention]]) -> list[tuple[Rate, Intervention]]:
    """The worst findings, each with its clearest image put right. `intervene` is `ECDM.intervene`."""
    if not (findings := audit.findings[:CORRECTED]):
        return []
    images, classes = [audit.example(rate).image for rate in findings], [rate.class_name for rate in findings]
    wishes = [{rate.concept: float(rate.gap < 0)} for rate in findings]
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
        "accuracy": reader_table(audit),
        "corrected": corrected,
    }
    pages.save_page("audit", folder / "audit.html", audit=audit, **content)
    return _save_summary(audit, samples, folder)


def write_rates(audit: Audit, images: Path, folder: Path) -> dict[str, Any]:
    """For an audit with no run. Its pictures are not copied, and are named by their paths inside `images`."""
    from ecdm_jax.report import checks, pages

    rates = [record(rate) for rate in audit.rates]
    save_csv([list(rates[0]), *(list(rate.values()) for rate in rates)], folder / "audit.csv")
    content = checks.page_content(audit.samples)
    pages.save_page("rates", folder / "audit.html", audit=audit, rates=rates_table(audit), **content)
    fields = (record(sample, Path(str(sample.image)).relative_to(images)) for sample in audit.samples)
    return _save_summary(audit, [{name: each[name] for name in SAMPLE_FIELDS} for each in fields], folder)


def _save_summary(audit: Audit, samples: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    summary = {
        "status": audit.status,
        "findings": [record(rate) for rate in audit.findings],
        "cannot_tell": [record(rate) for rate in audit.cannot_tell],
        **{name: value for name, value in vars(audit).items() if name not in ("rates", "samples")},
        "reader": {name: dataclasses.asdict(accuracy) for name, accuracy in audit.reader.items()},
        "rates": [record(rate) for rate in audit.rates],
        "skipped": [{"image": x["image"], "reason": x["abstained"]} for x in samples if x["abstained"]],
    }
    save_json(summary | {"images": samples}, folder / "audit.json")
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
