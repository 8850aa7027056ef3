"""`ecdm debug`: what an image shows, beside what its class usually shows."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ecdm_jax.cli import output
from ecdm_jax.cli.commands.interpret import report_readings
from ecdm_jax.cli.flags import (
    METHOD,
    MODEL,
    PROMPTS,
    RUN,
    SAMPLING,
    add_flags,
    add_images,
    keywords,
)
from ecdm_jax.cli.loading import inspected_model, open_ecdm, readable
from ecdm_jax.data.images import list_images
from ecdm_jax.readers.results import CANNOT_JUDGE

log = logging.getLogger(__name__)

OPTIONS = f"--class --prompt --heat-maps {METHOD} --count {PROMPTS} {SAMPLING}"
REPORTED = 100  # images in the HTML report


def add_arguments(parser: ArgumentParser) -> None:
    add_images(parser, required=False)
    parser.add_argument(
        "--unlikely", type=float, metavar="P", help="flag what the class shows less often than this (default: 0.15)"
    )
    add_flags(parser, f"{OPTIONS} {MODEL} --out {RUN} --json")


def run(arguments: Namespace) -> int:
    images, status = readable(arguments.images)
    options, model = keywords(arguments, f"{OPTIONS} --unlikely"), inspected_model(arguments)
    results = open_ecdm(arguments).debug(images or None, model=model, **options)
    from ecdm_jax.report.pages import save_page

    paths = images or output.save_drawn(arguments, results)
    worst = sorted(range(len(results)), key=lambda i: -sum(pair.gap for pair in results[i].disagreements))[:REPORTED]
    content = {
        "everything": list(zip(results, paths, strict=True)),
        "shown": [(results[i], paths[i]) for i in worst],
        "unopened": sorted(Path(str(path)).name for path in {*list_images(arguments.images)} - {*images}),
        "cannot_judge": CANNOT_JUDGE,
    }
    log.info("The report is %s.", save_page("debug", output.report_folder(arguments) / "debug.html", **content))
    report_readings(arguments, results, paths)
    return status
