"""`ecdm serve`: audits, and a run's jobs, on a local page."""

import dataclasses
from pathlib import Path
from typing import Annotated

from ecdm_jax.cli.loading import RunArguments
from ecdm_jax.config import Model
from ecdm_jax.config.loading import EncoderOptions
from ecdm_jax.config.options import Flag, changed, listed, names_of
from ecdm_jax.errors import InputError, missing_extra
from ecdm_jax.runtime.outputs import OUTPUTS
from ecdm_jax.runtime.runs import RUNS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    port: int | None = None
    """The port on 127.0.0.1. By default, the first free one from 7860."""
    out: Annotated[Path, Flag("DIR")] = OUTPUTS / "serve"
    """Where audits, their images, your answers and repairs are kept."""
    run: RunArguments
    model: Model


def run(arguments: Arguments) -> int:
    needs_run = changed(arguments.run).keys() - {*names_of(EncoderOptions), "batch_size"}
    if not arguments.model.name:
        needs_run |= changed(arguments.model).keys()
    stored = arguments.run.checked("ecdm") if needs_run or any(RUNS.glob("*/run.json")) else None
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise InputError(f"The port is {arguments.port}, but must be from 1 to 65535.")
    with missing_extra("serve"):
        from ecdm_jax.serve import page
    from ecdm_jax.serve.actions import Actions
    from ecdm_jax.serve.auditing import Auditing
    from ecdm_jax.serve.kept import Kept

    with page.own_folder() as files:
        model, actions = None, None
        if stored:
            actions = Actions(model := arguments.run.open(stored), stored.vocabulary, files)
            actions.generate(next(iter(model.class_names), None), {}, 0)  # compiles before the first visitor waits
        kept = Kept(arguments.out.resolve())
        encoders, precision = listed(arguments.run.encoders), arguments.run.precision or "auto"
        auditing = Auditing(files, kept, model, arguments.model, encoders, precision, arguments.run.batch_size)
        page.serve(page.build_page(auditing, actions), kept, arguments.port)
    return 0
