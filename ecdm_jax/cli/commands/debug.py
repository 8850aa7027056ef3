"""`ecdm debug`: what an image shows, beside what its class usually shows."""

import dataclasses
from pathlib import Path

from ecdm_jax.cli.commands.interpret import print_readings
from ecdm_jax.cli.loading import ImagePaths, RunArguments, readable
from ecdm_jax.cli.output import Output
from ecdm_jax.config import Model
from ecdm_jax.config.jobs import DebugOptions
from ecdm_jax.data.pictures.listing import list_images
from ecdm_jax.report import results as reports


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    images: ImagePaths = ()
    job: DebugOptions
    output: Output
    model: Model
    run: RunArguments


def run(arguments: Arguments) -> int:
    out, given = arguments.output.folder("debug"), list_images(arguments.images)
    images, status = readable(given)
    results = arguments.run.ecdm(arguments.job).debug(images or None, model=arguments.model, **vars(arguments.job))
    unopened = sorted(Path(str(path)) for path in {*given} - {*images})
    paths = reports.save(results, out, bool(arguments.output.out or not images), unopened)
    arguments.output.show(results, paths, print_readings)
    return status
