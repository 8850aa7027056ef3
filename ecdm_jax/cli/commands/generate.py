"""`ecdm generate`: draw images, each with the concepts that made it."""

from argparse import ArgumentParser, Namespace

from ecdm_jax.cli import output, tables
from ecdm_jax.cli.flags import MODEL, RUN, SAMPLING, add_flags, keywords
from ecdm_jax.cli.loading import inspected_model, open_ecdm
from ecdm_jax.config import Model

OPTIONS = f"--class --prompt --set --count --sampler {SAMPLING}"


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, OPTIONS)
    parser.add_argument("--height", type=int, metavar="PX", help="the images' height (default: the training size)")
    parser.add_argument("--width", type=int, metavar="PX", help="the images' width (default: their height)")
    parser.add_argument(
        "--eta", type=float, help="sample with DDIM and this eta, from 0 (deterministic) to 1 (as DDPM)"
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=1,
        metavar="N",
        help="draw N times, inferring the concepts again from the last image (default: 1)",
    )
    add_flags(parser, f"{MODEL} --out {RUN} --json")


def run(arguments: Namespace) -> int:
    model, options = inspected_model(arguments), keywords(arguments, f"{OPTIONS} --height --width --eta --rounds")
    results = open_ecdm(arguments).generate(**options, model=None if model == Model() else model)
    output.finish(arguments, results, tables.print_made)
    return 0
