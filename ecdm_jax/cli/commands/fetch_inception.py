"""`ecdm fetch-inception`: get the weights for FID, KID and the Inception Score."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, help="a copy of the official file (default: download it)")


def run(arguments: Namespace) -> int:
    from ecdm_jax.encoders.inception_file import fetch

    print(f"The weights are in {fetch(arguments.file)}. evaluate now reports FID, KID and IS.")
    return 0
