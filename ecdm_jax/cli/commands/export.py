"""`ecdm export`: a copy of a run that holds none of the user's images."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ecdm_jax.cli.flags import RUN, add_flags
from ecdm_jax.cli.loading import open_ecdm


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder for the copy")
    add_flags(parser, RUN)


def run(arguments: Namespace) -> int:
    open_ecdm(arguments).export(arguments.out)
    print(
        f"{arguments.out} is a copy of the run that holds none of your images. Two things are lost in it:\n"
        "- impute chooses the concepts from the class and --set alone, and not from the visible part.\n"
        "- audit --method matching needs --verify to measure its reader's errors."
    )
    return 0
