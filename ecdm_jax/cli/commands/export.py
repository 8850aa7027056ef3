"""`ecdm export`: a copy of a run that holds none of the user's images."""

import dataclasses
from pathlib import Path
from typing import Annotated

from ecdm_jax.cli.loading import RunArguments
from ecdm_jax.config.options import Flag
from ecdm_jax.runtime.outputs import check_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    out: Annotated[Path, Flag("DIR")]
    """A new folder for the copy."""
    run: RunArguments


def run(arguments: Arguments) -> int:
    check_folder(arguments.out)
    arguments.run.ecdm().export(arguments.out)
    print(f"{arguments.out} is a copy of the run that holds none of your images, and no path.")
    return 0
