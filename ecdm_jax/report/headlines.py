"""An audit in a few sentences: what was shown, on what, and what to do next."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from ecdm_jax.audit import results
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.results import Rate
from ecdm_jax.report.sentences import bases, class_title, finding_lines, plural

GROUPINGS = {"folder": ", grouped by sub-folder", "none": ""}
MOST_NAMED = 3  # classes in a headline


def headline(audit: Audit) -> str:
    if audit.status == "measured" and audit.discovered is not None:
        count = plural(len(audit.discovered), "difference")
        return f"Measured: {count} discovered. Nothing was expected, so there is no verdict."
    if audit.status == "measured":
        return "Measured: nothing was expected of these images, so there is no verdict."
    clauses = {"passed": _passed, "failed": _failed, "undecided": _undecided}[audit.status](audit)
    if improved := sum(line.lead.change == "improved" for line in finding_lines(audit)):
        clauses.append(f"there {_is(improved)} {plural(improved, 'improvement')}")
    if outside := still_outside(audit):
        where = _in(audit, _classes(audit, (rate.class_name for rate in outside)))
        clauses.append(f"but {plural(len(outside), 'rate')} {_is(len(outside))} still not as you expect{where}")
    if audit.narrowed and not audit.strict:
        classes = len({rate.class_name for rate in audit.narrowed})
        clauses.append(f"variety is lost in {plural(classes, 'class')}, which only --strict forbids")
    return f"{audit.status.capitalize()}: {'; '.join(clauses)}."


def still_outside(audit: Audit) -> list[Rate]:
    """In a comparison, which tests only changes: the rates that fail nothing, and lie outside what the user stated."""
    stated = (rate for rate in audit.rates if rate.before is not None and rate.expected_from == "table")
    return [rate for rate in stated if not audit.fails(rate) and rate.distance(rate.low) * rate.distance(rate.high) > 0]


def _passed(audit: Audit) -> list[str]:
    passed = [rate for rate in audit.rates if rate.verdict in ("no finding", "finding")]
    margins = {rate.margin for rate in passed}
    if None in margins:
        return ["an earlier version found no fault, which is no proof. To get one, decide it again with --from"]
    if audit.narrowed:
        which = f"{plural(len(passed), 'rate')} {_is(len(passed))}"
    else:
        which = "the one rate is" if len(passed) == 1 else f"all {len(passed):,} rates are"
    within = f"{100 * (margins.pop() or 0):g} points" if len(margins) == 1 else "their margins"
    allowed = "you allow" if all(rate.expected_from == "table" for rate in passed) else "is allowed"
    clause = f"{which} shown to be within {within} of what {allowed}"
    if audit.against:
        clause = f"{which} shown not to have changed for the worse by more than twice the margin"
    if audit.trust_reader and any(rate.basis == "words" for rate in passed):
        clause += ", if the reader makes no mistakes"
    return [clause]


def _failed(audit: Audit) -> list[str]:
    findings = [line.lead for line in finding_lines(audit) if audit.fails(line.lead)]
    clauses = []
    if findings:
        what = "a change that is not allowed" if audit.against else "a rate outside what is allowed"
        shows = "shows" if len(findings) == 1 else "each show"
        where = _classes(audit, (rate.class_name for rate in findings))
        clauses.append(f"{plural(len(findings), 'finding')} {shows} {what}{_in(audit, where)}")
    if audit.strict and audit.narrowed:
        clauses.append(f"variety is lost in {_classes(audit, (rate.class_name for rate in audit.narrowed))}")
    failed = {rate.class_name for rate in audit.rates if audit.fails(rate)}
    if others := [each.class_name for each in audit.undecided if each.class_name not in failed]:
        clauses.append(f"{_classes(audit, others)} {_is(len(others))} undecided")
    return clauses


def _undecided(audit: Audit) -> list[str]:
    lacking = (results.NO_PICTURES, results.NO_COUNTERPART)
    absent = [rate.class_name for rate in audit.cannot_tell if rate.reason == results.NO_PICTURES]
    unmatched = [rate.class_name for rate in audit.cannot_tell if rate.reason == results.NO_COUNTERPART]
    unmeasured = [rate for rate in audit.cannot_tell if rate.reason == results.UNMEASURED]
    others = [rate for rate in audit.cannot_tell if rate.reason not in (*lacking, results.UNMEASURED)]
    clauses = []
    if absent:
        clauses.append(f"images of {_classes(audit, absent)} are missing")
    if unmatched:
        clauses.append(f"the other side has no images of {_classes(audit, unmatched)}")
    if unmeasured:
        clauses.append(f"the reader's errors were never measured for {plural(len(unmeasured), 'rate')}")
    if others:
        where = _in(audit, _classes(audit, (rate.class_name for rate in others)))
        clauses.append(f"{plural(len(others), 'rate')} {_is(len(others))} shown neither to pass nor to fail{where}")
    if suspected := len(audit.suspected):
        clauses.append(f"{suspected:,} {_is(suspected)} suspected")
    return clauses


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def _in(audit: Audit, classes: str) -> str:
    return f", in {classes}" if any(rate.class_name for rate in audit.rates) else ""


def _classes(audit: Audit, class_names: Iterable[str | None]) -> str:
    titles = [class_title(audit, name) for name in dict.fromkeys(class_names)]
    if len(titles) > MOST_NAMED + 1:
        titles[MOST_NAMED:] = [f"{len(titles) - MOST_NAMED:,} more"]
    *first, last = titles
    return f"{', '.join(first)} and {last}" if first else last


def scope(audit: Audit) -> str:
    """What was read, and what the rates rest on."""
    read, rates = len(audit.samples) - len(audit.skipped), [rate for rate in audit.rates if rate.count]
    text = f"{plural(read, 'image')} from {audit.readings.plan.source}"
    if key := audit.provenance.group_by:
        text += GROUPINGS.get(key, f", grouped by {key}")
    plan = audit.readings.plan
    if plan.known_classes and not plan.adherence and len(plan.groups) < len(plan.vocabulary.classes):
        text += f", in {len(plan.groups):,} of the run's {len(plan.vocabulary.classes):,} classes"
    if audit.sides.against:
        text += f", against {audit.sides.against.plan.source}{_pairing(audit)}"
    if tested := sum(rate.verdict != "measured" for rate in rates):
        text += f"; {tested:,} of {plural(len(rates), 'rate')} tested, with a margin of {100 * audit.margin:g} points"
    rest_on = []
    for basis, words in bases(audit).items():
        if count := sum(rate.basis == basis for rate in rates):
            rest_on.append(words if count == len(rates) else f"{words} ({count:,})")
    text += f". The rates rest on {' and '.join(rest_on)}." if rest_on else "."
    may_lean = not (audit.strict or audit.against) and any(rate.expected_from == "run" for rate in rates)
    if may_lean and audit.status == "passed" and not audit.narrowed:
        text += " Without --strict, a class may lean towards its commonest look."
    return text


def _pairing(audit: Audit) -> str:
    paired = {rate.paired for rate in audit.rates if rate.paired is not None}
    if len(paired) == 2:
        return " (some classes paired by seed)"
    if not paired:
        return ""
    return " (paired by seed)" if paired.pop() else " (not paired)"


def next_step(audit: Audit, folder: Path) -> str | None:
    """One command that takes it further, for an audit in this folder."""
    audit_folder = shlex.quote(str(folder))
    if audit.readings.plan.whole_prompts:
        return _to_decide(audit, folder) or None
    if audit.status == "failed" and audit.provenance.model:
        return f"To mend the model with a LoRA, run: ecdm repair --from {audit_folder}"
    if audit.suspected and audit.provenance.model and not audit.against:
        return (
            f"{_to_decide(audit, folder)}\nTo mend the suspected rates, run: ecdm repair --from {audit_folder}".strip()
        )
    return _to_decide(audit, folder) or None


def _to_decide(audit: Audit, folder: Path) -> str:
    audit_folder, table = shlex.quote(str(folder)), shlex.quote(str(folder / "verify.csv"))
    aim = "To settle the rest" if audit.status == "failed" else "To get a verdict"
    if any(rate.more_checks and (rate.checks < rate.count or rate.before is not None) for rate in audit.cannot_tell):
        return (
            f"{aim}, check the reader: answer {folder / 'verify.html'}, and save its table as "
            f"{folder / 'verify.csv'}. Then run: ecdm audit --from {audit_folder} --verify {table}"
        )
    if more := max((each.more_pictures for each in audit.undecided), default=0):
        count = max(map(len, audit.readings.plan.members)) + more
        if audit.readings.plan.in_rounds:
            return f"To draw more images of the undecided classes, give the same command with --max-count {count}."
        return f"{aim}, audit about {count} images of each undecided class, with another --out."
    if audit.rates and audit.status == "measured":
        return f"To check the reader's answers, open {folder / 'verify.html'}."
    return ""
