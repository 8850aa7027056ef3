"""Open the run that a command names. Whatever can be checked without JAX is checked first."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.cli.flags import HOSTS
from ecdm_jax.config import Model
from ecdm_jax.data.images import list_images, read_image
from ecdm_jax.errors import InputError, check_loading
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.runs import Run, newest_run

log = logging.getLogger(__name__)

NOT_FOR_THE_JOB = (
    "command images run backbone backbone_lora network preset batch_size json out audit worst pairs "
    "lora embedding model_config fail_on_findings encoder concept concept_file labels subject "
    + HOSTS.replace("--", "").replace("-", "_")
).split()


def out_folder(arguments: Namespace) -> Path:
    return arguments.out or Path("outputs") / arguments.command


def checked_run(arguments: Namespace, kind: str | None) -> Run:
    """`kind` is the kind of run that the command needs, if it needs one."""
    given = vars(arguments)
    check_loading(arguments.preset, arguments.batch_size)
    if "out" in given:
        check_folder(out_folder(arguments))
    run = Run.open(arguments.run or newest_run(kind))
    if arguments.run is None:
        log.info("Using the newest run, %s.", run.folder)
    if kind:
        run.require_kind(kind)
    for name in filter(None, [given.get("class_name"), *given.get("classes", ())]):
        run.vocabulary.class_index(name)
    run.vocabulary.settings(given.get("settings", ()))
    if run.config.kind == "ecdm":
        run.config.sampling.overridden(*map(given.get, ("steps", "guidance", "eta", "sampler")))
    elif unused := [name for name in ("prompt", "backbone_lora", "network", "encoder") if given.get(name)]:
        raise InputError(f"--{unused[0].replace('_', '-')} is for an ECDM run, and {run.folder} is an ECBM run.")
    return run


def load_run(arguments: Namespace, run: Run) -> Any:
    if run.config.kind == "ecbm":
        from ecdm_jax.ecbm.loaded_run import LoadedClassifier

        return LoadedClassifier(run.folder, arguments.backbone, arguments.preset, arguments.batch_size)
    from ecdm_jax.tasks.common.loaded_run import LoadedRun

    loading = arguments.backbone, arguments.network, arguments.preset, arguments.batch_size, arguments.backbone_lora
    return LoadedRun(run.folder, *loading, arguments.encoder)


def open_model(arguments: Namespace, kind: str | None = "ecdm") -> tuple[Any, dict[str, Any]]:
    """An `ECDM` or an `ECBM`, and the flags that its method takes under the same names."""
    import ecdm_jax

    run = checked_run(arguments, kind)
    options = {name: x for name, x in vars(arguments).items() if name not in NOT_FOR_THE_JOB and x is not None}
    if "model" in arguments:
        options["model"] = Model(
            arguments.model, tuple(arguments.lora), tuple(arguments.embedding), arguments.model_config
        )
    join_hosts(arguments)
    return getattr(ecdm_jax, run.config.kind.upper())(load_run(arguments, run)), options


def join_hosts(arguments: Namespace) -> None:
    """Before anything else touches a device."""
    if "distributed" not in arguments:
        return
    explicit = arguments.coordinator, arguments.hosts, arguments.host_index
    if explicit == (None, None, None) and not arguments.distributed:
        return
    if not arguments.distributed and None in explicit:
        raise InputError("Give all of --coordinator, --hosts and --host-index, or --distributed to have them detected.")
    import jax

    try:
        jax.distributed.initialize(*explicit)
    except ValueError as error:
        raise InputError(
            f"Cannot join the other hosts: {error}\n--distributed needs SLURM, Open MPI or a TPU pod."
        ) from error
    # The CPU's collectives announce themselves on stdout, which belongs to our results.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)


def readable(sources: Sequence[Path]) -> tuple[list[Any], int]:
    """The images that can be read, and the exit status. Each of the others is named, and the job goes on."""
    good, errors = [], []
    for path in list_images(sources):
        try:
            read_image(path)
            good.append(path)
        except InputError as error:
            errors.append(error)
    for fault in errors if good else errors[:-1]:
        log.warning("%s Skipped.", fault)
    if errors and not good:
        raise errors[-1]
    return good, 2 if errors else 0
