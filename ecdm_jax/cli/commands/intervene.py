"""`ecdm intervene`: change some concepts of an image, and keep the rest."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.cli import output, tables
from ecdm_jax.cli.flags import RUN, SAMPLING, add_flags, add_images, keywords
from ecdm_jax.cli.loading import open_ecdm, readable
from ecdm_jax.errors import InputError
from ecdm_jax.report.sentences import edit_outcome
from ecdm_jax.tasks.results import Intervention

OPTIONS = f"--class --prompt --set {SAMPLING}"


def add_arguments(parser: ArgumentParser) -> None:
    add_images(parser, required=False)
    add_flags(parser, OPTIONS)
    parser.add_argument("--mask", type=Path, metavar="MASK.png", help="change only where this picture is white")
    parser.add_argument(
        "--strength",
        type=float,
        help="how far the image may change, from 0 (not at all) to 1 (redrawn from noise), as in img2img",
    )
    parser.add_argument("--sweep", metavar="NAME", help="make five images, with this concept going from 0 to 1")
    parser.add_argument(
        "--regenerate",
        action=BooleanOptionalAction,
        help="draw a new image with the changed concepts, as the paper does",
    )
    parser.add_argument(
        "--from", dest="audit", type=Path, metavar="AUDIT_DIR", help="correct the worst images of this audit"
    )
    parser.add_argument("--worst", type=int, default=4, metavar="N", help="with --from: how many images (default: 4)")
    add_flags(parser, f"--out {RUN} --json")


def run(arguments: Namespace) -> int:
    if bool(arguments.images) == bool(arguments.audit):
        raise InputError("Give either the images to change, or --from AUDIT_DIR.")
    if arguments.audit and (arguments.class_name or arguments.prompt or arguments.settings or arguments.sweep):
        raise InputError(
            "--from corrects each image for its own faults: leave out --class, --prompt, --set and --sweep."
        )
    images, status = readable(arguments.images)
    model, options = open_ecdm(arguments), keywords(arguments, f"{OPTIONS} --mask --strength --sweep --regenerate")
    if arguments.audit:
        from ecdm_jax.report.corrections import worst_images

        worst = worst_images(arguments.audit, arguments.worst)
        results = [model.intervene(**options | faults)[0] for faults in worst]
    else:
        results = model.intervene(images, **options)
    output.finish(arguments, results, print_edits)
    return status


def print_edits(results: Sequence[Intervention], paths: Sequence[Any]) -> None:
    for result, path in zip(results, paths, strict=True):
        aimed = result.changes | result.tied
        moved = [n for n in result.before if n in aimed or (result.before[n] > 0.5) != (result.after[n] > 0.5)]
        rows = [(name, result.before[name], result.concepts[name], result.after[name]) for name in moved]
        title = f"{result.source} -> {path} (variant {result.variant})\n{edit_outcome(result)}"
        tables.print_table(title, ("concept", "before", "wanted", "after"), rows)
        for name, caveat in result.caveats.items():
            print(f"* {name} {caveat}.")
