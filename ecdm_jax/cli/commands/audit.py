"""`ecdm audit`: how often each concept appears in a generator's images, and which ones it gets wrong."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ecdm_jax.audit.results import Audit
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
    keywords,
)
from ecdm_jax.cli.loading import inspected_model, open_ecdm, out_folder
from ecdm_jax.errors import InputError
from ecdm_jax.report import audits

log = logging.getLogger(__name__)

OPTIONS = f"{METHOD} {PROMPTS} {SAMPLING}"
OWN_OPTIONS = "--images --classes --count --against --against-seed --adherence --verify"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="audit existing pictures, in a sub-folder for each class"
    )
    add_flags(parser, WORDS)
    parser.add_argument(
        "--class", dest="classes", **MANY, metavar="NAME", help="audit only this class; may be repeated"
    )
    parser.add_argument("--count", type=int, default=32, metavar="N", help="images to draw of each class (default: 32)")
    parser.add_argument("--against", metavar="MODEL", help="list what differs from this model, on the same seeds")
    parser.add_argument(
        "--against-seed", type=int, metavar="S", help="another seed for the --against model (default: the same)"
    )
    parser.add_argument(
        "--adherence", action="store_true", help="test whether a concept appears when the prompt names it"
    )
    parser.add_argument(
        "--verify", type=Path, metavar="CSV", help="measure the reader's errors on images that you have checked"
    )
    parser.add_argument(
        "--fail-on-findings",
        action="store_true",
        help="exit 0 only if the audit passed: 1 on a finding, and otherwise 2",
    )
    add_flags(parser, f"{MODEL} {OPTIONS} --out {HOSTS} {RUN} --json")


def run(arguments: Namespace) -> int:
    audits.require_unused(out_folder(arguments))
    result = run_from_words(arguments) if words.given(arguments) else run_with_model(arguments)
    if not arguments.fail_on_findings or result.status == "passed":
        return 0
    if result.status == "failed":
        return 1
    if result.status == "measured":
        raise InputError("Nothing was expected of these pictures, so the audit measured them, and is no pass.")
    if result.skipped:
        raise InputError(f"{len(result.skipped)} images are blank, noise or off-subject, so the audit is no pass.")
    raise InputError("The audit could decide nothing, so it is no pass. Give it more images, or a better reader.")


def run_from_words(arguments: Namespace) -> Audit:
    reader, out = words.open_reader(arguments, "--class", "--fail-on-findings"), out_folder(arguments)
    from ecdm_jax.report import checks

    result = reader.audit(arguments.images, classes=arguments.classes)
    document = audits.write_rates(result, arguments.images, out)
    if arguments.json:
        tables.print_json(document)
    else:
        tables.show(audits.rates_table(result))
        tables.show(checks.accuracy_table(result.samples[0]))
        tables.print_skipped(result.samples)
    words.advise(result.samples, reader, out)
    log.info("The report, with each concept's highest, middle and lowest pictures, is %s.", out / "audit.html")
    return result


def run_with_model(arguments: Namespace) -> Audit:
    inspected, out = inspected_model(arguments), out_folder(arguments)
    model = open_ecdm(arguments)
    result = model.audit(inspected, **keywords(arguments, f"{OPTIONS} {OWN_OPTIONS}"))
    from ecdm_jax.runtime import hosts

    if hosts.is_first():
        with hosts.alone():
            document = audits.write_audit(result, audits.corrected_examples(result, model.intervene), out)
        log.info("The report is %s, beside the images and audit.csv.", out / "audit.html")
        if arguments.json:
            tables.print_json(document)
        else:
            print_audit(result)
    hosts.wait()
    return result


def print_audit(audit: Audit) -> None:
    findings, accuracy = audits.findings_table(audit), audits.reader_table(audit)
    title = f"{len(findings.rows)} finding(s) in {len(audit.samples)} images of {audit.model}"
    title += f", against {audit.against}" if audit.against else ""
    if any(record.verified or record.basis != "labels" for record in audit.reader.values()):
        tables.print_table(accuracy.title, accuracy.header, accuracy.rows)
    tables.print_table(f"{title} (method {audit.method}, variant {audit.variant})", findings.header, findings.rows)
    for rate in audit.findings if audit.adherence else ():
        print(f"Asked for {rate.concept}, got " + (rate.instead or f"it in {rate.observed:.0%} of the images") + ".")
    for reason in sorted({str(rate.reason) for rate in audit.cannot_tell}):
        names = dict.fromkeys(rate.concept for rate in audit.cannot_tell if rate.reason == reason)
        print(f"Cannot tell ({reason}): {', '.join(names)}")
    tables.print_skipped(audit.samples)
