"""A copy of a run that can be shared: without the training images and the paths that formats 1 and 2 hold."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ecdm_jax.config.data import FromFiles
from ecdm_jax.errors import InputError
from ecdm_jax.readers.calibration import FittedReader
from ecdm_jax.readers.outliers import Subspace
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.runs import Run
from ecdm_jax.runtime.storage import atomic_write


def export(run: Run, fitted: FittedReader, subspace: Callable[[], Subspace | None], folder: Path) -> None:
    """`subspace` computes what the reader knows of its subject, for a run that does not store it."""
    check_folder(folder)
    if folder.exists():
        raise InputError(f"{folder} exists already. Choose a new folder for the copy.")
    config = run.config
    fitted = fitted.replace(examples=None)
    if not fitted.subspace:  # those formats may know their subject only from the examples
        fitted = fitted.replace(subspace=subspace())
    if isinstance(config.data, FromFiles):
        config = replace(config, data=replace(config.data, path=None))
    with atomic_write(folder) as scratch:
        copy = replace(run, folder=scratch, config=config)
        copy.write(to_share=True)
        copy.save_step(config.steps, run.load_step())
        copy.save_calibration(fitted.to_arrays())
