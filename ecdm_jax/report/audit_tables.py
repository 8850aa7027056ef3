"""An audit's tables, for the terminal and the page."""

from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.readings import Plan
from ecdm_jax.audit.results import Rate, ReaderAccuracy
from ecdm_jax.report import sentences
from ecdm_jax.report.sentences import class_title, expected, percent, with_interval
from ecdm_jax.report.tables import SIDE_BY_SIDE, ReportTable

MOST_ROWS = 400  # in the terminal


def shares(audit: Audit) -> ReportTable | None:
    """A row for each class, or for each pair where the concepts do not fit side by side."""
    if not audit.rates or audit.readings.plan.whole_prompts:
        return None
    classes = by_class(audit)
    if len(audit.reader) > SIDE_BY_SIDE or audit.adherence:
        header: tuple[str, ...] = ("class", "concept", "images", "share")
        rates = [rate for own in classes.values() for rate in own.values()]
        rows: list[tuple[Any, ...]] = [(x.class_name, x.concept, x.count, with_interval(x)) for x in rates]
    else:
        names, rows = columns(audit), []
        header = ("class", "images", *names)
        for class_name, own in classes.items():
            count = max(rate.count for rate in own.values())
            rows.append((class_name, count, *(with_interval(own[name]) if name in own else None for name in names)))
    title = f"{shares_title(audit)}, with its 95% interval"
    if len(rows) > MOST_ROWS:
        title += f" (the first {MOST_ROWS} of {len(rows):,} rows; audit.csv has them all)"
    return ReportTable.of(title, header, rows[:MOST_ROWS])


def shares_title(audit: Audit) -> str:
    """From words alone, nothing says that the reader is right."""
    bases = {name: {rate.basis for rate in audit.rates if rate.concept == name and rate.count} for name in audit.reader}
    unmeasured = [name for name, own in bases.items() if "words" in own]
    which = "a concept when their prompt names it" if audit.adherence else "each concept"
    if audit.readings.plan.whole_prompts:
        return "The share of images that are fully right"
    if set().union(*bases.values()) == {"words"}:
        how = "from words alone" if sentences.bases(audit)["words"] == "words alone" else "unchecked"
        return f"What the reader sees, {how}: the share of images with {which}"
    if unmeasured:
        return (
            f"The share of images that show {which} (without checks, what the reader sees of {', '.join(unmeasured)})"
        )
    return f"The share of images that show {which}"


def by_class(audit: Audit) -> dict[str | None, dict[str, Rate]]:
    classes: dict[str | None, dict[str, Rate]] = {}
    for rate in (*audit.rates, *audit.none_of_these):
        classes.setdefault(rate.class_name, {})[rate.concept] = rate
    return classes


def columns(audit: Audit) -> list[str]:
    """The concepts, with "none of these" after each group."""
    names, groups = list(audit.reader), audit.readings.plan.vocabulary.groups
    for rivals, rate in zip(groups, audit.none_of_these, strict=False):
        names.insert(max(map(names.index, rivals)) + 1, rate.concept)
    return names


def adherence(audit: Audit) -> ReportTable | None:
    def cell(rate: float | None, interval: tuple[float, ...]) -> str:
        return "it takes checks" if rate is None else f"{percent(rate)} ({' to '.join(map(percent, interval))})"

    if audit.readings.plan.whole_prompts and audit.as_asked:
        totals = [
            (x.class_name or "all", x.count, cell(x.each, x.each_interval), cell(x.all, x.all_interval), x.checks)
            for x in audit.as_asked[:MOST_ROWS]
        ]
        columns = ("class", "images", "the reader's mean score", "fully right", "checks")
        return ReportTable.of("How well the images follow their whole prompts", columns, totals)
    rows = [
        (x.class_name or "all", x.count, cell(x.each, x.each_interval), cell(x.all, x.all_interval), percent(x.unasked))
        for x in audit.as_asked[:MOST_ROWS]
    ]
    header = ("class", "images", "each named concept", "all of a prompt's", "a concept that is not named")
    return ReportTable.of("How often the reader sees what the prompts name", header, rows) if rows else None


def every_rate(audit: Audit) -> ReportTable:
    def cells(rate: Rate) -> dict[str, Any]:
        return {
            "class": class_title(audit, rate.class_name),
            "concept": rate.concept,
            "images": rate.count,
            "reader saw": percent(rate.observed),
            "estimate (95% interval)": with_interval(rate),
            "rests on": f"{rate.checks} checks" if rate.checks else sentences.bases(audit)[rate.basis],
            "before": percent(rate.before),
            "expected": expected(rate),
            "allowed": " to ".join(dict.fromkeys(map(percent, (rate.allowed_low, rate.allowed_high)))),
            "verdict": rate.change or {"no finding": "passed"}.get(rate.verdict, rate.verdict),
            "smallest fault caught": percent(rate.smallest_fault),
        }

    rows = [cells(rate) for rate in audit.rates]
    header = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return ReportTable.of("Every rate", header, ([row[name] for name in header] for row in rows))


def reader_accuracy(audit: Audit) -> ReportTable | None:
    """None where no concept has been scored."""
    held_out = "held-out images of the run's data" if audit.provenance.run else "of your labels, held out in turn"

    def scored_on(accuracy: ReaderAccuracy) -> str:
        if accuracy.verified:
            return f"{accuracy.images} images that you checked"
        if accuracy.basis == "model-labelled":
            return f"{accuracy.images} {held_out}, model-labelled"
        return f"{accuracy.images} {held_out}"

    rows = [
        (
            name,
            f"{percent(x.accuracy)} ({percent(x.low)} to {percent(x.high)})",
            percent(x.majority),
            scored_on(x),
        )
        for name, x in audit.reader.items()
        if x.images
    ]
    header = ("concept", "accuracy", "always the commoner answer", "on")
    return ReportTable.of("The reader's accuracy", header, rows) if rows else None


def settings(audit: Audit) -> ReportTable:
    provenance, criteria = audit.provenance, audit.criteria
    rows: list[tuple[str, Any]] = [("audited", audit.readings.plan.source), *_drawing(audit.readings.plan)]
    if theirs := audit.sides.against:
        rows += [("against", theirs.plan.source)]
        rows += [(f"against: {name}", x) for name, x in _drawing(theirs.plan) if (name, x) not in rows]
    names = {"run": "the run", "prompt": "the prompts"}
    sources = (names.get(rate.expected_from, criteria.expected.file) for rate in audit.rates if rate.expected_from)
    rows += [
        ("grouped by", provenance.group_by),
        ("run", provenance.run),
        ("reader", f"method {audit.method}, variant {audit.variant}"),
        ("encoders", ", ".join(provenance.encoders or ())),
        ("the server's model", provenance.reader_model),
        ("scores", ", ".join(provenance.scores or ())),
        ("subject", provenance.subject),
        ("labels", ", ".join(provenance.labels or ())),
        ("thresholds", "; ".join(sentences.thresholds(audit))),
        ("expectations", ", ".join(filter(None, dict.fromkeys(sources)))),
        ("checks", criteria.verified.file),
        ("margin", f"{100 * audit.margin:g} points"),
        ("lost variety", "fails" if audit.strict else None),
        ("the reader's errors", "taken to be none, where they were not measured" if audit.trust_reader else None),
        ("images", "drawn in rounds, until each class was decided" if audit.readings.plan.in_rounds else None),
        ("confidence", "95% for each interval and each pass; at most a 5% chance of any false finding in the audit"),
    ]
    return ReportTable.of("How this was measured", ("setting", "value"), (row for row in rows if row[1]))


def _drawing(plan: Plan) -> list[tuple[str, Any]]:
    named = {group.class_name or group.asked: group.prompt for group in plan.groups if group.prompt}
    prompts = [(f"prompt for {name}", prompt) for name, prompt in named.items() if prompt != name]
    sampling, size, seed = plan.provenance.sampling, plan.provenance.size, plan.provenance.seed
    if not (sampling and size):
        return prompts
    sampler = (
        f"{sampling.sampler}, {sampling.steps} steps, guidance {sampling.guidance:g}, eta {sampling.eta:g}, "
        f"{size[1]} by {size[0]} px, seed {seed}"
    )
    return [("sampler", sampler), *prompts, ("negative prompt", plan.provenance.negative_prompt)]
