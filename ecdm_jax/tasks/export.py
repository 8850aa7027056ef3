"""A copy of a run that can be shared: it holds none of the training images, and not their folder's path."""

from dataclasses import replace
from pathlib import Path

from ecdm_jax.config.data import FromFiles
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.storage import atomic_write
from ecdm_jax.tasks.common.loaded_run import LoadedRun


def export(trained: LoadedRun, folder: Path) -> None:
    check_folder(folder)
    if folder.exists():
        raise InputError(f"{folder} exists already. Choose a new folder for the copy.")
    run, config = trained.run, trained.run.config
    fitted = trained.fitted.replace(examples=None)
    if not (fitted.subspace or fitted.subject_profile):  # format 1 knows its subject only from the examples
        fitted = fitted.replace(subspace=trained.reader.unet_subspace)
    if isinstance(config.data, FromFiles):
        config = replace(config, data=replace(config.data, path=None))
    with atomic_write(folder) as scratch:
        copy = replace(run, folder=scratch, config=config)
        copy.write()
        copy.save_step(config.steps, run.load_step())
        copy.save_calibration(fitted.to_arrays())
