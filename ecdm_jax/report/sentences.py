"""An audit's result in words, for the terminal, the page and the CI summaries. Every rate is a percentage."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.readings import Group, SetAside
from ecdm_jax.audit.results import Discovery, Rate
from ecdm_jax.audit.to_check import flagged_rows
from ecdm_jax.data.phrases import absence_of
from ecdm_jax.readers.results import Diagnosis, Interpretation
from ecdm_jax.tasks.results import Intervention

MOST_MISSING = 12
MOST_NAMED = 3  # of the files that were set aside for one reason


@dataclasses.dataclass(frozen=True)
class Line:
    """One fault or change: the rates of one class that concern one trait, such as all its wing colours."""

    rates: list[Rate]
    text: str

    @property
    def lead(self) -> Rate:
        return _lead(self.rates)


def bases(audit: Audit) -> dict[str, str]:
    """What a rate can rest on, in words."""
    alone = "words alone" if audit.method in ("words", "labels") or audit.provenance.run else "the reader alone"
    return {"checks": "your checks", "record": "the reader's record on other images", "words": alone}


def reader(audit: Audit) -> str:
    """What the reader of this audit is."""
    made = audit.provenance
    encoders = " and ".join(made.encoders or ())
    kind = {
        "words": f"an image encoder ({encoders}) that matches each image against your words",
        "labels": f"a classifier on an image encoder ({encoders}), fitted to your labels",
        "prompt score": f"an image encoder ({encoders}) that scores each image against its prompt",
        "server": f"the vision-language model {made.reader_model}, asked a question for each concept",
        "function": "your own function",
        "table of scores": "the tool that wrote your table of scores",
    }.get(audit.method, f"the run {made.run}" if made.run else f"the method {audit.method}")
    return f"The reader is what decides whether an image shows a concept, and it can err. Here it is {kind}."


def thresholds(audit: Audit) -> list[str]:
    """For each concept that counts from another probability than 0.5."""
    by_prompt = audit.provenance.thresholds or {}
    return [f"{name} from {x:.2f}, in {prompt}" for prompt, own in by_prompt.items() for name, x in own.items()]


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def with_interval(rate: Rate) -> str:
    return "-" if rate.estimate is None else f"{percent(rate.estimate)} ({percent(rate.low)} to {percent(rate.high)})"


def before(rate: Rate) -> str:
    """The other side's rate, with its interval."""
    interval = " to ".join(map(percent, rate.before_interval or ()))
    return f"{percent(rate.before)} ({interval})" if interval else percent(rate.before)


def expected(rate: Rate) -> str:
    return " to ".join(dict.fromkeys(map(percent, (rate.expected_low, rate.expected_high))))


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}es" if noun.endswith("s") else f"{count:,} {noun}s"


def edit_outcome(edit: Intervention) -> str:
    if edit.abstained:
        return f"The image is {edit.abstained}, so no edit of it can be confirmed."
    if not edit.changes:
        return "There was nothing to correct."
    parts = []
    if edit.failed:
        parts.append(f"The edit failed for {', '.join(edit.failed)}.")
    if not edit.recognisable:
        parts.append("The edit changed the image beyond recognition.")
    if not parts:
        parts.append("The edit succeeded.")
    if edit.tied:
        tied = ", ".join(f"{name} = {value:g}" for name, value in edit.tied.items())
        parts.append(f"Changed with it, as they go together in the training data: {tied}.")
    return " ".join(parts)


def _prefix(class_name: str | None) -> str:
    return f"{class_name}: " if class_name else ""


def class_title(audit: Audit, class_name: str | None) -> str:
    if class_name:
        return class_name
    has_classes = any(group.class_name for group in audit.readings.plan.groups)
    return "Images in no class" if has_classes else "All images"


def finding_lines(audit: Audit) -> list[Line]:
    """Worst first, and improvements last."""
    return [Line(rates, _finding(audit, rates)) for rates in by_trait(audit, audit.findings)]


def _finding(audit: Audit, rates: list[Rate]) -> str:
    if _lead(rates).change:
        return _change(audit, rates)
    if confirmed := next(filter(None, (_confirmed(audit, rate) for rate in rates)), None):
        return confirmed
    return _adherence(audit, rates) if audit.adherence else _fault(audit, rates)


def suspected_lines(audit: Audit) -> list[Line]:
    """Worst first."""
    return [Line(rates, _suspicion(audit, _lead(rates))) for rates in by_trait(audit, audit.suspected)]


def _suspicion(audit: Audit, rate: Rate) -> str:
    seen = "the reader sees" if rate.basis == "words" else "the estimate is"
    text = f"{class_title(audit, rate.class_name)}: {seen} {rate.concept} in {with_interval(rate)} of the images"
    if rate.before is not None:
        text += f", from {before(rate)}"
    if rate.expected_low is not None:
        text += f", against an expected {expected(rate)}"
    if flagged := [audit.readings.plan.entries[row].name for row in flagged_rows(audit, rate)]:
        text += f". One check that confirms it makes a finding: look at {', '.join(flagged[:MOST_NAMED])}"
    return f"{text}."


def skipped_line(results: Sequence[Interpretation]) -> str | None:
    if not (reasons := Counter(result.abstained for result in results if result.abstained)):
        return None
    counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    return f"{reasons.total()} of {len(results)} images were not read, and count in no rate: {counts}."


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
    if audit.sides.against:
        sides = [audit.readings.plan.source, audit.sides.against.plan.source][:: 1 if found.more_in == "images" else -1]
        where = f"more in {sides[0]} than in {sides[1]}"
    else:
        where = f"{'more' if found.more_in == 'images' else 'less'} than in the other classes"
    similar = f" Similar: {', '.join(found.similar)}." if found.similar else ""
    return f'{_prefix(found.class_name)}"{found.phrase}", {where} (AUROC {found.auroc:.2f}).{similar}'


def substitute_lines(audit: Audit) -> list[str]:
    return [
        _prefix(totals.class_name)
        + f"Asked for {x.asked}, got {x.drawn} in {x.count} of the {x.missing} images that lack it."
        for totals in audit.as_asked[1:] or audit.as_asked
        for x in sorted(totals.instead, key=lambda x: -x.count)
    ]


def missing_lines(audit: Audit) -> list[str]:
    """For whole prompts: the parts that are missing most often."""
    read = [(x, score) for x, score in zip(audit.samples, audit.prompt_scores, strict=False) if score]
    totals = Counter(sample.prompt for sample, _ in read)
    missing = Counter((sample.prompt, score.missing) for sample, score in read if score.missing)
    return [
        f'"{part}" in {count} of {plural(totals[prompt], "image")}' + ("." if part == prompt else f' of "{prompt}".')
        for (prompt, part), count in missing.most_common(MOST_MISSING if audit.readings.plan.whole_prompts else 0)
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
        "Suspected": [line.text for line in suspected_lines(audit)],
        "Undecided": undecided_lines(audit),
        "Improvements": [line.text for line in lines if line.lead.change == "improved"],
        variety_heading(audit): [line.text for line in narrowed_lines(audit)],
        "What came instead": substitute_lines(audit),
        "What the reader misses most often": missing_lines(audit),
        "Discovered": [discovery_line(audit, found) for found in audit.discovered or ()],
    }
    return {heading: texts for heading, texts in found.items() if texts}


def variety_heading(audit: Audit) -> str:
    return "Lost variety" if audit.strict else "Lost variety, which fails only with --strict"


def by_trait(audit: Audit, rates: Iterable[Rate]) -> list[list[Rate]]:
    vocabulary = audit.readings.plan.vocabulary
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
        figures = f"{named}in {with_interval(lead)} of the images, against an expected {expected(lead)}"
        return f"{title}: {gained} where {lost} is expected, {figures}."
    ordered = sorted(rates, key=lambda rate: -rate.gap)
    each = (f"{x.concept} in {with_interval(x)} of the images, against an expected {expected(x)}" for x in ordered)
    return f"{title}: {'; '.join(each)}."


def _confirmed(audit: Audit, rate: Rate) -> str | None:
    """For a finding under "never" or "always" that rests on a person's answer."""
    if rate.allowed_low != rate.allowed_high or rate.allowed_low not in (0, 1):
        return None
    readings, forbidden = audit.readings, int(rate.allowed_high == 0)
    group = readings.plan.counterpart(Group(rate.class_name))
    rows = [] if group is None else readings.plan.members[group]
    if not (names := [readings.plan.entries[x].name for x in rows if readings.answers(rate.concept)[x] == forbidden]):
        return None
    what, when = (rate.concept, "never") if forbidden else (f"the lack of {rate.concept}", "always")
    return (
        f"{class_title(audit, rate.class_name)}: your checks confirm {what} in {plural(len(names), 'image')}, "
        f"such as {names[0]}, against an expected {when}."
    )


def _adherence(audit: Audit, rates: list[Rate]) -> str:
    (rate,) = rates
    if audit.readings.plan.whole_prompts:
        right = f"{with_interval(rate)} of the images are fully right"
        return f"{class_title(audit, rate.class_name)}: {right}, against an expected {expected(rate)}."
    otherwise = f", and otherwise mostly {rate.instead}" if rate.instead else ""
    return (
        _prefix(rate.class_name)
        + f"Asked for {rate.concept}, got it in {with_interval(rate)} of the images{otherwise}."
    )


def _change(audit: Audit, rates: list[Rate]) -> str:
    lead, (gained, lost) = _lead(rates), _swap(rates)
    swap = f"{gained} in place of {lost}, as " if gained and lost else ""
    wanted = "" if lead.expected_low is None else f", against an expected {expected(lead)}"
    return (
        f"{class_title(audit, lead.class_name)} {lead.change}: {swap}{lead.concept} went from {before(lead)} "
        f"to {with_interval(lead)} of the images{wanted}."
    )


def _rate_of(audit: Audit, class_name: str | None, concept: str | None) -> Rate | None:
    return next((rate for rate in audit.rates if (rate.class_name, rate.concept) == (class_name, concept)), None)


def as_read(result: Interpretation, concept: str) -> str:
    return concept if result.concepts[concept] > 0.5 else absence_of(concept)


def unlikely(result: Diagnosis) -> str:
    return f"Unlikely for the class: {', '.join(as_read(result, name) for name in result.wrong) or 'nothing'}."
