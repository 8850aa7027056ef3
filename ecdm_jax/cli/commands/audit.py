"""`ecdm audit`: how often each concept appears in a generator's images, and which ones it gets wrong."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ecdm_jax.cli import tables, words
from ecdm_jax.cli.flags import (
    HOSTS,
    MANY,
    METHOD,
    MODEL,
    PROMPTS,
    RUN,
    SAMPLING,
    WORDS,
    add_flags,
    changed_flags,
    keywords,
)
from ecdm_jax.cli.loading import inspected_model, open_ecdm, out_folder
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.storage import write_bytes

if TYPE_CHECKING:
    from ecdm_jax.audit.results import Audit

log = logging.getLogger(__name__)

OPTIONS = f"{METHOD} {PROMPTS} {SAMPLING} --images --count --against --against-seed --strict"
WITH_ANY_READER = "--classes --group-by --adherence --discover --against-images --expect --verify --margin"
DECIDING = {"--expect", "--verify", "--margin", "--strict", "--fail-on-findings", "--junit"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="audit a folder of pictures, as any generator's tool left it")
    add(
        "--group-by",
        metavar="KEY",
        help="what makes a class in --images: prompt, folder, none, or a recorded setting such as model or guidance "
        "(default: the prompt if every picture has one, and otherwise the sub-folder)",
    )
    add_flags(parser, WORDS)
    add("--class", dest="classes", **MANY, metavar="NAME", help="audit only this class; may be repeated")
    add("--count", type=int, default=32, metavar="N", help="images to draw of each class (default: 32)")
    add("--adherence", action="store_true", help="test whether a concept appears when the prompt names it")
    add("--discover", action="store_true", help="name what tells the two sides apart, or each class from the rest")
    add("--against", metavar="MODEL", help="list what has changed from this model, on the same seeds")
    add("--against-seed", type=int, metavar="S", help="another seed for the --against model (default: the same)")
    add("--against-images", type=Path, metavar="DIR", help="list what has changed from these pictures, or this audit")
    add(
        "--expect", type=Path, metavar="CSV_OR_DIR", help="a table of expected rates, or a folder of reference pictures"
    )
    add("--verify", type=Path, metavar="CSV", help="correct the rates by your answers in the audit's verify.csv")
    add("--margin", type=float, default=0.1, metavar="M", help="a finding is off by more than this (default: 0.1)")
    add("--strict", action="store_true", help="fail on lost variety too")
    add("--from", type=Path, metavar="AUDIT_DIR", help="decide again from this audit's saved readings, with no model")
    add("--fail-on-findings", action="store_true", help="exit 0 only if the audit passed: 1 if it failed, otherwise 2")
    add("--junit", type=Path, metavar="FILE", help="also write a JUnit report, for a CI job")
    add_flags(parser, f"{MODEL} {METHOD} {PROMPTS} {SAMPLING} --out {HOSTS} {RUN} --json")


def run(arguments: Namespace) -> int:
    from ecdm_jax.audit.decisions import Policy
    from ecdm_jax.audit.store import Store
    from ecdm_jax.report import ci

    Policy(arguments.margin)
    if arguments.junit:
        ci.check_junit_path(arguments.junit)
    if vars(arguments)["from"]:
        result = run_again(arguments)
    else:
        Store(out_folder(arguments)).require_room()
        only_discovers = arguments.discover and arguments.images and not (arguments.run or arguments.against)
        result = run_from_words(arguments) if only_discovers or words.given(arguments) else run_with_model(arguments)
    if not arguments.fail_on_findings or result.status == "passed":
        return 0
    if result.status == "failed":
        return 1
    if result.status == "measured":
        raise InputError("Nothing was expected of these pictures, so the audit is no pass. Give it --expect.")
    from ecdm_jax.report.sentences import undecided_lines

    raise InputError(f"The audit is undecided, so it is no pass. {undecided_lines(result)[0]}")


def run_again(arguments: Namespace) -> "Audit":
    from ecdm_jax.audit.conclusion import Criteria, decide_again

    folder = vars(arguments)["from"]
    unused = changed_flags(arguments) - {*DECIDING, "--from", "--json"} | ({"--images"} if arguments.images else set())
    if unused:
        raise InputError(f"--from decides again in the audit's own folder, and reads nothing: leave out {min(unused)}.")
    check_folder(folder)
    result = decide_again(folder, Criteria.of(arguments.expect, arguments.verify, arguments.margin, arguments.strict))
    report(arguments, result, folder)
    return result


def run_from_words(arguments: Namespace) -> "Audit":
    reader, out = words.open_reader(arguments, "--class", *WITH_ANY_READER.split(), *DECIDING), out_folder(arguments)
    result = reader.audit(arguments.images, **keywords(arguments, WITH_ANY_READER), out=out)
    report(arguments, result, out)
    if not all(rate.checks for rate in result.rates):
        words.advise(result.samples, reader, out)
    return result


def run_with_model(arguments: Namespace) -> "Audit":
    inspected, out = inspected_model(arguments), out_folder(arguments)
    model = open_ecdm(arguments)
    result = model.audit(inspected, **keywords(arguments, f"{OPTIONS} {WITH_ANY_READER}"), out=out)
    from ecdm_jax.report import audits, corrections
    from ecdm_jax.runtime import hosts

    if hosts.is_first() and not report(arguments, result, out):
        with hosts.alone():
            corrections.make_corrections(corrections.planned_corrections(result, out), model.intervene)
        audits.write_page(result, out)
    if result.status == "failed" and not arguments.images:
        log.info("To mend the model with a LoRA, run: ecdm repair --from %s", out)
    hosts.wait()
    return result


def report(arguments: Namespace, audit: "Audit", out: Path) -> Path | None:
    """Saves the result and prints it. Returns where an earlier result of the same readings went, if there was one."""
    from ecdm_jax.report import audits, ci

    earlier = audits.write_audit(audit, out)
    if arguments.junit:
        write_bytes(arguments.junit, ci.junit(audit))
    if arguments.json:
        tables.print_json(audits.summary(audit))
    else:
        print_audit(audit)
    if earlier:
        log.info("The earlier result is now in %s.", earlier)
    checking = f" To check the reader's answers, open {out / 'verify.html'}." if audit.rates else ""
    log.info("The report is %s.%s", out / "audit.html", checking)
    return earlier


def print_audit(audit: "Audit") -> None:
    from ecdm_jax.report import audit_tables, sentences

    print(f"{sentences.headline(audit)}\n{sentences.scope(audit)}")
    for heading, lines in sentences.sections(audit).items():
        print(f"\n{heading}", *lines, sep="\n  ")
    tables.show(audit_tables.adherence(audit))
    if "run" not in audit.settings or (audit.adherence and "group_by" in audit.settings):
        tables.show(audit_tables.shares(audit))
    if "run" not in audit.settings or any(x.verified or x.basis != "labels" for x in audit.reader.values()):
        tables.show(audit_tables.reader_accuracy(audit))
    tables.print_skipped(audit.samples)
    if lines := sentences.set_aside_lines(audit):
        print("\nSet aside", *lines, sep="\n  ")
