"""An audit's result in words, for the terminal, the page and the CI summaries. Every rate is a percentage."""

import dataclasses
import re
from collections.abc import Iterable

from ecdm_jax.audit.readings import SetAside
from ecdm_jax.audit.results import Audit, Discovery, Rate
from ecdm_jax.readers.results import Diagnosis, Interpretation
from ecdm_jax.tasks.results import Intervention

GROUPINGS = {"folder": ", grouped by sub-folder", "none": ""}
MOST_NAMED = 3  # of the files that were set aside for one reason
BASES = {"checks": "your checks", "record": "the reader's record on other images", "words": "words alone"}


@dataclasses.dataclass(frozen=True)
class Line:
    """One fault or change: the rates of one class that concern one trait, such as all its wing colours."""

    rates: list[Rate]
    text: str

    @property
    def lead(self) -> Rate:
        return _lead(self.rates)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def with_interval(rate: Rate) -> str:
    return "-" if rate.estimate is None else f"{percent(rate.estimate)} ({percent(rate.low)} to {percent(rate.high)})"


def expected(rate: Rate) -> str:
    return " to ".join(dict.fromkeys(map(percent, (rate.expected_low, rate.expected_high))))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def edit_outcome(edit: Intervention) -> str:
    if not edit.changes:
        return "There was nothing to correct."
    parts = [f"The edit failed for {', '.join(edit.failed)}."] * bool(edit.failed)
    parts += ["The edit changed the picture beyond recognition."] * (not edit.recognisable)
    tied = ", ".join(f"{name} = {value:g}" for name, value in edit.tied.items())
    along = [f"Changed with it, as they go together in the training data: {tied}."] * bool(tied)
    return " ".join([*(parts or ["The edit succeeded."]), *along])


def class_title(audit: Audit, class_name: str | None) -> str:
    return class_name or (
        "Asked by name"
        if audit.adherence
        else "Pictures in no class"
        if audit._readings.plan.groups[1:]
        else "All pictures"
    )


def headline(audit: Audit) -> str:
    lines, undecided = finding_lines(audit), [class_title(audit, each.class_name) for each in audit.undecided]
    improved = sum(line.lead.change == "improved" for line in lines)
    counts = [
        (len(lines) - improved, "finding"),
        (improved, "improvement"),
    ]
    parts = [plural(count, noun) for count, noun in counts if count]
    if classes := len({rate.class_name for rate in audit.narrowed}):
        parts.append(f"lost variety in {plural(classes, 'class')}")
    if undecided:
        names = ", ".join(undecided[:3]) + (f" and {len(undecided) - 3} more" if len(undecided) > 3 else "")
        parts.insert(len(parts) * (audit.status == "failed"), f"cannot tell for {names}")
    if audit.status == "measured" and audit.discovered is not None:
        count = plural(len(audit.discovered), "difference")
        return f"Measured: {count} discovered. Nothing was expected, so there is no verdict."
    if audit.status == "measured":
        return "Measured: nothing was expected of these pictures, so there is no verdict."
    if audit.status == "passed":
        kind = "change for the worse" if audit.against else "fault"
        largest = max(rate.smallest_fault or 0 for rate in audit.rates)
        parts.insert(0, "no finding")
        return f"Passed: {', '.join(parts)}. A {kind} in {percent(largest)} of a class would have been caught."
    return f"{audit.status.capitalize()}: {', '.join(parts)}."


def scope(audit: Audit) -> str:
    """What was read, and what the rates rest on."""
    read, tested = len(audit.samples) - len(audit.skipped), sum(rate.verdict != "measured" for rate in audit.rates)
    text = f"{plural(read, 'picture')} from {audit._readings.plan.source}"
    if key := audit.settings.get("group_by"):
        text += GROUPINGS.get(key, f", grouped by {key}")
    if audit._against:
        pairing = " (paired by seed)" if all(rate.paired for rate in audit.rates) else " (not paired)"
        text += f", against {audit._against.plan.source}{pairing if audit.rates else ''}"
    if tested:
        text += f"; {tested:,} of {plural(len(audit.rates), 'rate')} tested, with a margin of {percent(audit.margin)}"
    counts = {words: sum(rate.basis == basis for rate in audit.rates) for basis, words in BASES.items()}
    bases = [words + f" ({count:,})" * (count < len(audit.rates)) for words, count in counts.items() if count]
    return f"{text}. The rates rest on {' and '.join(bases)}." if bases else f"{text}."


def finding_lines(audit: Audit) -> list[Line]:
    """Worst first, and improvements last."""
    describe = _change if audit.against else _adherence if audit.adherence else _fault
    return [Line(rates, describe(audit, rates)) for rates in by_trait(audit, audit.findings)]


def narrowed_lines(audit: Audit) -> list[Line]:
    """A line for each class."""
    by_class: dict[str | None, list[Rate]] = {}
    for rates in by_trait(audit, audit.narrowed):
        by_class.setdefault(rates[0].class_name, []).append(min(rates, key=lambda rate: rate.gap))

    def loss(rate: Rate) -> str:
        if rate.gap < 0:
            return f"{rate.concept} ({percent(rate.estimate)}, expected {expected(rate)})"
        lost = rate.missing or "the other looks"
        return f"{lost} ({rate.concept} in {percent(rate.estimate)}, expected {expected(rate)})"

    return [Line(rates, f"{name} has lost {', '.join(map(loss, rates))}.") for name, rates in by_class.items()]


def undecided_lines(audit: Audit) -> list[str]:
    return [f"{class_title(audit, each.class_name)}: {each.reason}" for each in audit.undecided]


def discovery_line(audit: Audit, found: Discovery) -> str:
    if audit._against:
        sides = [audit._readings.plan.source, audit._against.plan.source][:: 1 if found.more_in == "images" else -1]
        where = f"more in {sides[0]} than in {sides[1]}"
    else:
        where = f"{'more' if found.more_in == 'images' else 'less'} than in the other classes"
    similar = f" Similar: {', '.join(found.similar)}." if found.similar else ""
    title = f"{found.class_name}: " if found.class_name else ""
    return f'{title}"{found.phrase}", {where} (AUROC {found.auroc:.2f}).{similar}'


def substitute_lines(audit: Audit) -> list[str]:
    return [
        f"{totals.class_name}: " * bool(totals.class_name)
        + f"Asked for {x.asked}, got {x.drawn} in {x.count} of the {x.missing} pictures that lack it."
        for totals in audit.as_asked[1:] or audit.as_asked
        for x in sorted(totals.instead, key=lambda x: -x.count)
    ]


def set_aside_lines(audit: Audit) -> list[str]:
    """A line for each kind of reason, with its first few files."""
    kinds: dict[str, list[SetAside]] = {}
    for each in audit.set_aside:
        kinds.setdefault(re.split(" of |: ", each.reason)[0], []).append(each)

    def line(files: list[SetAside]) -> str:
        more = f" and {len(files) - MOST_NAMED:,} more" if len(files) > MOST_NAMED else ""
        return (
            f"{plural(len(files), 'file')}: " + ", ".join(f"{x.image} ({x.reason})" for x in files[:MOST_NAMED]) + more
        )

    return [line(files) for files in kinds.values()]


def sections(audit: Audit) -> dict[str, list[str]]:
    """The sentences below the headline, by their heading. What decides the status comes first."""
    lines = finding_lines(audit)
    found = {
        "Findings": [line.text for line in lines if line.lead.change != "improved"],
        "Undecided": undecided_lines(audit),
        "Improvements": [line.text for line in lines if line.lead.change == "improved"],
        variety_heading(audit): [line.text for line in narrowed_lines(audit)],
        "What came instead": substitute_lines(audit),
        "Discovered": [discovery_line(audit, found) for found in audit.discovered or ()],
    }
    return {heading: texts for heading, texts in found.items() if texts}


def variety_heading(audit: Audit) -> str:
    return "Lost variety" if audit.strict else "Lost variety, which fails only with --strict"


def by_trait(audit: Audit, rates: Iterable[Rate]) -> list[list[Rate]]:
    vocabulary = audit._readings.plan.vocabulary
    traits = {vocabulary.concepts[k]: family[0] for family in vocabulary.families for k in family}
    joined: dict[tuple[str | None, int | str], list[Rate]] = {}
    for rate in rates:
        joined.setdefault((rate.class_name, rate.concept if audit.adherence else traits[rate.concept]), []).append(rate)
    return list(joined.values())


def _lead(rates: list[Rate]) -> Rate:
    """The worst kind of change, and in that the concept that has appeared."""
    return max(rates, key=lambda x: (x.change == "regressed", x.change != "improved", x.gap > 0, abs(x.gap)))


def _swap(rates: list[Rate]) -> tuple[str | None, str | None]:
    """The concept that has gained most, and the one that has lost most."""
    top, bottom = max(rates, key=lambda rate: rate.gap), min(rates, key=lambda rate: rate.gap)
    return top.concept if top.gap > 0 else bottom.instead, bottom.concept if bottom.gap < 0 else top.missing


def _fault(audit: Audit, rates: list[Rate]) -> str:
    lead, (gained, lost) = _lead(rates), _swap(rates)
    title, usual = class_title(audit, lead.class_name), _rate_of(audit, lead.class_name, lost)
    if gained and usual and (usual.expected_low or 0) > 0.5:
        named = "" if lead.concept == gained else f"which leaves {lost} "
        figures = f"{named}in {with_interval(lead)} of the pictures, against an expected {expected(lead)}"
        return f"{title}: {gained} where {lost} is expected, {figures}."
    ordered = sorted(rates, key=lambda rate: -rate.gap)
    each = (f"{x.concept} in {with_interval(x)} of the pictures, against an expected {expected(x)}" for x in ordered)
    return f"{title}: {'; '.join(each)}."


def _adherence(audit: Audit, rates: list[Rate]) -> str:
    (rate,) = rates
    otherwise = f", and otherwise mostly {rate.instead}" if rate.instead else ""
    return (
        f"{rate.class_name}: " * bool(rate.class_name)
        + f"Asked for {rate.concept}, got it in {with_interval(rate)} of the pictures{otherwise}."
    )


def _change(audit: Audit, rates: list[Rate]) -> str:
    lead, (gained, lost) = _lead(rates), _swap(rates)
    swap = f"{gained} in place of {lost}, as " if gained and lost else ""
    wanted = "" if lead.expected_low is None else f", against an expected {expected(lead)}"
    return (
        f"{class_title(audit, lead.class_name)} {lead.change}: {swap}{lead.concept} went from {percent(lead.before)} "
        f"to {percent(lead.estimate)} of the pictures{wanted}."
    )


def _rate_of(audit: Audit, class_name: str | None, concept: str | None) -> Rate | None:
    return next((rate for rate in audit.rates if (rate.class_name, rate.concept) == (class_name, concept)), None)


def as_read(result: Interpretation, concept: str) -> str:
    return concept if result.concepts[concept] > 0.5 else f"no {concept}"


def unlikely(result: Diagnosis) -> str:
    return f"Unlikely for the class: {', '.join(as_read(result, name) for name in result.wrong) or 'nothing'}."
