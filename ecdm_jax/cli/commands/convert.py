"""`ecdm convert`: pickled weights to safetensors."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="FILE_DIR_OR_ID", help="a .ckpt, .pt or .bin file, or a model that has only .bin files"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="the new file, or the new folder")


def run(arguments: Namespace) -> int:
    from ecdm_jax.weights.pickles import convert

    convert(arguments.source, arguments.out)
    print(f"Wrote {arguments.out}.")
    return 0
