"""`ecdm generate`: draw images, each with the concepts that made it."""

import dataclasses

import ecdm_jax
from ecdm_jax.cli import tables
from ecdm_jax.cli.loading import RunArguments
from ecdm_jax.cli.output import Output
from ecdm_jax.config import Model
from ecdm_jax.config.jobs import GenerateOptions
from ecdm_jax.config.options import changed
from ecdm_jax.report import results as reports


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    job: GenerateOptions
    output: Output
    model: Model
    run: RunArguments


def run(arguments: Arguments) -> int:
    out, model = arguments.output.folder("generate"), arguments.model if changed(arguments.model) else None
    job, opening = arguments.job, arguments.run
    if arguments.model.name and job.prompt is not None and not opening.run:
        opening.require_only("precision", "batch_size", instead="`model` with `prompt` draws")
        results = ecdm_jax.generate(arguments.model, **vars(job), **changed(opening))
    else:
        results = opening.ecdm(job).generate(**vars(job), model=model)
    arguments.output.show(results, reports.save(results, out), tables.print_made)
    return 0
