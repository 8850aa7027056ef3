"""Start, resume or leave alone the run in a folder."""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock, Timeout

from ecdm_jax.config import ENCODERS, Config, Drawn, ECBMConfig, Folder
from ecdm_jax.config.data import FromFiles, WithWords
from ecdm_jax.data.datasets import diagnosis
from ecdm_jax.data.datasets.dataset import SPLITS, Dataset
from ecdm_jax.data.datasets.latents import content_digests
from ecdm_jax.errors import InputError, check_can_train
from ecdm_jax.runtime import devices, hosts
from ecdm_jax.runtime.outputs import check_folder, save_csv
from ecdm_jax.runtime.runs import BUILTIN_RUNS, Run
from ecdm_jax.training.changes import part_digests, require_same
from ecdm_jax.training.ecdm import ECDMRecipe
from ecdm_jax.training.labelling import label_rows, labelled_dataset
from ecdm_jax.training.loop import optimise
from ecdm_jax.training.recipe import Recipe
from ecdm_jax.training.warm_start import carried_over, require_compatible

log = logging.getLogger(__name__)


def train_run(
    recipe_for: Callable[[Any, Dataset], Recipe], config: Config | ECBMConfig, out: Path, start: Run | None = None
) -> Run:
    """`start` is a run whose concepts are carried over."""
    earlier = require_trainable(config, out)
    if isinstance(config, Config):
        config = _with_encoders(config, earlier)
        if earlier and earlier.steps:
            config = replace(config, sampling=config.sampling.or_guidance(earlier.config.sampling.guidance))
    elif earlier and earlier.steps:
        config = config.with_backbone_chosen(earlier.backbone["id"])
    if not (earlier and earlier.finished and earlier.config.steps == config.steps):
        check_folder(out)
    dataset = labelled_dataset(config.data)
    if isinstance(config.data, FromFiles) and config.data.path:  # so that evaluate finds the data from any folder
        config = replace(config, data=replace(config.data, path=str(Path(config.data.path).expanduser().resolve())))
    recipe, digests = recipe_for(config, dataset), content_digests(dataset)
    counts = {split: len(dataset.rows(split)) for split in SPLITS}
    data: dict[str, Any] = {
        "digest": digests[1],
        "digests": part_digests(dataset, digests[0]),
        "images": counts,
        "caveats": diagnosis.entanglement(dataset).caveats(),
    }
    data["model_labelled"] = [
        name for k, name in enumerate(dataset.vocabulary.concepts) if dataset.by_model[:, k].any()
    ]
    run = Run(out, recipe.config, dataset.vocabulary, recipe.record, data)
    if start:
        require_compatible(start, run)
    if earlier:
        require_same(earlier, run)
        if earlier.finished and run.finished:
            log.info("%s is already finished.", out)
            return earlier
        if earlier.finished and "optimiser" not in earlier.load_step():
            raise InputError(f"{out} has no optimiser to go on with. Choose another `out`, and give it as `init_from`.")

    with exclusive(out):
        if earlier := _earlier_run(out):  # another process may have come first
            require_same(earlier, run)
        for warning in diagnosis.warnings(dataset):
            log.warning(warning)
        _announce(config)
        inputs = recipe.inputs(digests)
        problem = recipe.problem(inputs)
        if start and isinstance(recipe, ECDMRecipe) and not run.steps:
            problem = replace(problem, params=carried_over(start, recipe.model, dataset.vocabulary))
        hosts.wait()
        if hosts.is_first():
            run.write()
            if isinstance(config.data, WithWords) and config.data.concept:
                log.info(
                    "The model's labels are in %s. To correct some, change them to 0 or 1, copy the table into the "
                    "image folder as labels.csv, and train the config folder on it, with another `out`.",
                    save_csv(label_rows(dataset), out / "labels.csv"),
                )
        trainable = sum(array.size for array in jax.tree.leaves(problem.params))
        log.info(
            "Training %s parameters on %d images (variant: %s).", f"{trainable:,}", counts["train"], config.variant
        )
        run.save_calibration(recipe.calibrate(optimise(run, problem), inputs))
    return run


def require_trainable(config: Config | ECBMConfig, out: Path) -> Run | None:
    """What can be refused before there is any data. Returns the run that the folder holds."""
    check_can_train()
    if str(out) in BUILTIN_RUNS:
        raise InputError(f"{out} comes with the package. Choose another `out`, and give this one as `init_from`.")
    earlier = _earlier_run(out)
    if earlier and earlier.config.kind != config.kind:
        raise InputError(f"{out} holds an {earlier.config.kind.upper()} run. Choose another `out`.")
    if earlier and earlier.steps and earlier.config.data.source != config.data.source:
        raise InputError(f"{out} holds a run with another config, on other data. Choose another `out`.")
    return earlier


def _announce(config: Config | ECBMConfig) -> None:
    device, count = devices.current(), len(hosts.local_devices()) * hosts.count()
    precision = devices.precision_for(device, config.precision)
    log.info("Device: %s. Precision: %s.", f"{count} of {device}" if count > 1 else device, precision)
    if warning := devices.idle_gpu_warning(device):
        log.warning(warning)


def _with_encoders(config: Config, earlier: Run | None) -> Config:
    """A finished run keeps the reader that it has. Words are read by the reader's encoders, unless others are named."""
    encoders = config.calibration.encoders
    if (
        isinstance(config.data, Folder | Drawn)
        and config.data.concept
        and not config.data.encoder
        and encoders != ENCODERS
    ):
        config = replace(config, data=replace(config.data, encoder=encoders))
    if earlier and earlier.finished and earlier.config.steps == config.steps:
        if encoders and not earlier.config.calibration.encoders:
            hint = "This run's reader uses no encoders. To add them, move %s away and give this command again."
            log.info(hint, earlier.folder / "checkpoints" / f"calibration-{config.steps}")
        return replace(config, calibration=replace(config.calibration, encoders=()))
    return config


@contextlib.contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """The first host holds the run's lock for all. The system frees it however the process ends."""
    lock, taken = FileLock(out / ".lock", timeout=0), False
    if hosts.is_first():
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
            for partial in out.glob("checkpoints/*.*tmp*"):  # left by a process that was killed while it saved
                shutil.rmtree(partial, ignore_errors=True)
        except Timeout:
            taken = True
    if hosts.agreed(taken):
        raise InputError(f"Another process is training {out}. Wait for it, or choose another `out`.")
    try:
        yield
    finally:
        lock.release()


def _earlier_run(out: Path) -> Run | None:
    if (out / "run.json").exists():
        return Run.open(out)
    if out.is_file() or any((out / name).exists() for name in ("checkpoints", "metrics.jsonl")):
        raise InputError(f"{out} is not a run, and training would overwrite what it holds. Choose another `out`.")
    return None
