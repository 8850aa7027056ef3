"""`ecdm serve`: audits, and a run's jobs, on a local page."""

from argparse import ArgumentParser, Namespace

import ecdm_jax
from ecdm_jax.cli.flags import MODEL, RUN, add_flags, changed_flags
from ecdm_jax.cli.loading import checked_run, inspected_model, load_run
from ecdm_jax.errors import InputError, missing_extra
from ecdm_jax.runtime.runs import RUNS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1 (default: the first free one from 7860)")
    add_flags(parser, f"{RUN} {MODEL}")


def run(arguments: Namespace) -> int:
    needs_run = changed_flags(arguments) - {"--port", "--encoder", "--precision"}
    stored = checked_run(arguments, "ecdm") if needs_run or any(RUNS.glob("*/run.json")) else None
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise InputError(f"The port is {arguments.port}, but must be from 1 to 65535.")
    with missing_extra("serve"):
        from ecdm_jax.serve import page
    from ecdm_jax.serve.actions import Actions
    from ecdm_jax.serve.auditing import Auditing

    with page.own_folder() as files:
        model, actions = None, None
        if stored:
            actions = Actions(model := ecdm_jax.ECDM(load_run(arguments, stored)), stored.vocabulary, files)
            actions.generate(next(iter(model.class_names), None), {}, 0)  # compiles before the first visitor waits
        auditing = Auditing(files, model, inspected_model(arguments), arguments.encoder, arguments.precision or "auto")
        page.serve(page.build_page(auditing, actions), arguments.port)
    return 0
