"""`ecdm concepts`: p(c | y), for an ECDM or an ECBM run."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import ecdm_jax
from ecdm_jax.cli import output, tables
from ecdm_jax.cli.flags import (
    RUN,
    add_flags,
    keywords,
)
from ecdm_jax.cli.loading import checked_run, load_classifier, load_run
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Result
from ecdm_jax.report import records
from ecdm_jax.runtime.outputs import save_csv, save_image

log = logging.getLogger(__name__)

OPTIONS = "--class --prompt --set"


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, OPTIONS)
    parser.add_argument(
        "--pairs", action="store_true", help="also plot each concept's probability given that each other one is present"
    )
    add_flags(parser, f"--out {RUN} --json")


def run(arguments: Namespace) -> int:
    stored, options = checked_run(arguments, None), keywords(arguments, OPTIONS)
    if arguments.pairs and arguments.settings:
        raise InputError("--pairs sets each concept in turn: leave out --set.")
    is_ecdm = stored.config.kind == "ecdm"
    model = ecdm_jax.ECDM(load_run(arguments, stored)) if is_ecdm else ecdm_jax.ECBM(load_classifier(arguments, stored))
    result = model.concepts(**options)
    record = records.record(result)
    if arguments.pairs:
        asked = keywords(arguments, "--class --prompt")
        record["pairs"] = {name: model.concepts(**asked, settings={name: 1}).concepts for name in model.concept_names}
        save_pairs(record["pairs"], result.class_name, output.report_folder(arguments))
    if arguments.json:
        tables.print_json({"results": [record]})
    else:
        print_marginals(result)
    return 0


def save_pairs(pairs: Mapping[str, Mapping[str, float]], class_name: str | None, folder: Path) -> None:
    from ecdm_jax.report import figures

    names, matrix = tuple(pairs), np.array([list(row.values()) for row in pairs.values()])
    save_csv(
        [["given", *names], *([name, *row] for name, row in zip(names, matrix, strict=True))], folder / "pairs.csv"
    )
    log.info("The plot is in %s.", save_image(figures.pairs(names, matrix, class_name), folder / "pairs.png"))


def print_marginals(result: Result) -> None:
    title = f"How likely each concept is, p(c | {result.class_name or 'y'}), variant {result.variant}"
    tables.print_table(
        title, ("concept", "probability", ""), [(name, p, tables.bar(p)) for name, p in result.concepts.items()]
    )
