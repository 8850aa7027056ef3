"""`interpret` and `audit` with concepts given as words, or as a table of labels. They need no run."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.cli import tables
from ecdm_jax.cli.flags import changed_flags
from ecdm_jax.cli.loading import out_folder, readable
from ecdm_jax.errors import InputError
from ecdm_jax.report import records
from ecdm_jax.runtime.outputs import check_folder, save_json

log = logging.getLogger(__name__)

WITH_WORDS = {"--concept", "--concept-file", "--labels", "--subject", "--encoder", "--out", "--json"}
WITH_WORDS_IN_AUDIT = {"--images", "--class", "--fail-on-findings"}


def given(arguments: Namespace) -> bool:
    """Whether the command was given words in place of a run."""
    if arguments.concept or arguments.concept_file or arguments.labels:
        return True
    if arguments.subject is not None:
        raise InputError("--subject goes with --concept, --concept-file or --labels. A run knows its own subject.")
    return False


def _reader(arguments: Namespace) -> Any:
    allowed = WITH_WORDS | (WITH_WORDS_IN_AUDIT if arguments.command == "audit" else set())
    words = "--concept" if arguments.concept else "--concept-file" if arguments.concept_file else "--labels"
    if arguments.run:
        raise InputError(f"{words} and --run are two ways to name the concepts. Give only one of them.")
    if unused := sorted(changed_flags(arguments) - allowed):
        raise InputError(f"{unused[0]} needs a run, and {words} reads pictures without one. Leave one of them out.")
    if not arguments.images:
        how = "--images DIR" if arguments.command == "audit" else "the images or their folder"
        raise InputError(f"{words} reads pictures that exist: give {how}.")
    check_folder(out_folder(arguments))
    concepts = [*arguments.concept, *_concepts_in(arguments.concept_file)]
    from ecdm_jax.reader import Reader

    return Reader(concepts, subject=arguments.subject, labels=arguments.labels, encoders=arguments.encoder)


def _concepts_in(path: Path | None) -> list[str]:
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()] if path else []
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with a concept on each line.") from error
    if path and not lines:
        raise InputError(f"{path} is empty. Write a concept on each line.")
    return lines


def _advise(results: Sequence[Any], reader: Any, folder: Path) -> None:
    from ecdm_jax.report import checks

    if note := checks.calibration_note(results):
        log.warning(note)
    if table := checks.save_next_labels(results, reader.labelled_images, folder):
        log.info("To improve the reader, fill in %s with 1 and 0, and add it with --labels.", table)


def interpret(arguments: Namespace) -> int:
    reader, folder = _reader(arguments), out_folder(arguments) / "report"
    images, status = readable(arguments.images)
    results = reader.read(images) if status else reader.read(arguments.images)
    from ecdm_jax.report import checks, pages

    document = {"results": [records.record(result, result.image) for result in results]}
    save_json(document, folder / "interpret.json")
    page = pages.save_page("interpret", folder / "interpret.html", total=len(results), **checks.page_content(results))
    if arguments.json:
        tables.print_json(document)
    else:
        tables.print_probabilities(results)
        tables.show(checks.accuracy_table(results[0]))
    _advise(results, reader, folder)
    log.info("Each concept's highest, middle and lowest pictures are in %s.", page)
    return status


def audit(arguments: Namespace) -> int:
    reader, out = _reader(arguments), out_folder(arguments)
    from ecdm_jax.report import audits, checks

    audits.require_unused(out)
    result = reader.audit(arguments.images, classes=arguments.classes)
    document = audits.write_rates(result, arguments.images, out)
    if arguments.json:
        tables.print_json(document)
    else:
        tables.show(audits.rates_table(result))
        tables.show(checks.accuracy_table(result.samples[0]))
        tables.print_skipped(result.samples)
    _advise(result.samples, reader, out)
    log.info("The report, with each concept's highest, middle and lowest pictures, is %s.", out / "audit.html")
    if arguments.fail_on_findings:
        raise InputError("Nothing was expected of these pictures, so the audit measured them, and is no pass.")
    return 0
