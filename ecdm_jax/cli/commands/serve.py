"""`ecdm serve`: a run's jobs on a local page."""

from argparse import ArgumentParser, Namespace

import ecdm_jax
from ecdm_jax.cli.flags import (
    RUN,
    add_flags,
)
from ecdm_jax.cli.loading import checked_run, load_run
from ecdm_jax.errors import InputError, missing_extra


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1 (default: the first free one from 7860)")
    add_flags(parser, RUN)


def run(arguments: Namespace) -> int:
    stored = checked_run(arguments, "ecdm")
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise InputError(f"The port is {arguments.port}, but must be from 1 to 65535.")
    with missing_extra("serve"):
        from ecdm_jax.serve import page
    from ecdm_jax.serve.actions import Actions

    page.serve(Actions(ecdm_jax.ECDM(load_run(arguments, stored)), stored.vocabulary.groups), arguments.port)
    return 0
