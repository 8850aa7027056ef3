"""Orbax checkpoints of nested dicts of NumPy arrays, with a checksum, since Orbax keeps none over the values."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

from ecdm_jax.errors import InputError, OutOfResources, first_line
from ecdm_jax.runtime import hosts

KEPT_STEPS = 2


def _checksum(arrays: dict[str, Any]) -> np.ndarray:
    running = hashlib.sha256()
    for leaf in jax.tree.leaves(arrays):
        running.update(np.asarray(leaf).tobytes())
    return np.frombuffer(running.digest(), np.uint8)


def save(path: Path, arrays: dict[str, Any]) -> None:
    """Every host calls this. Orbax gives the folder its name only once it is complete."""
    with _saving(path, arrays) as content:
        ocp.save(path, content)


def save_step(folder: Path, step: int, arrays: dict[str, Any]) -> None:
    """As `save`, to folder/step. Only the newest steps are kept."""
    keep = ocp.training.preservation_policies.LatestN(KEPT_STEPS)
    with (
        _saving(folder / str(step), arrays) as content,
        ocp.training.Checkpointer(folder, preservation_policy=keep) as steps,
    ):
        steps.save(step, content, force=True)


def remove(*paths: Path) -> None:
    """Every host calls this."""
    for path in paths if hosts.is_first() else ():
        shutil.rmtree(path, ignore_errors=True)
    hosts.wait()


@contextlib.contextmanager
def _saving(path: Path, arrays: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields what to write. If that fails, the partial folder is removed."""
    arrays = jax.tree.map(np.asarray, arrays)
    path.parent.mkdir(exist_ok=True)
    try:
        yield arrays | {"checksum": _checksum(arrays)}
    except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
        full = shutil.disk_usage(path.parent).free < sum(array.nbytes for array in jax.tree.leaves(arrays))
        for partial in path.parent.glob(f"{path.name}.*tmp*"):
            shutil.rmtree(partial, ignore_errors=True)
        cause = "the disk is full" if full else first_line(error)[:160]
        raise OutOfResources(
            f"Cannot write the checkpoint {path}: {cause}.\nEarlier ones are kept: the same command resumes from them."
        ) from error
    for marker in path.parent.rglob("commit_success.txt") if hosts.is_first() else ():
        marker.write_text("")  # Orbax writes the absolute path there, as it did in the checkpoints of older formats


def load(path: Path, remedy: str) -> dict[str, Any]:
    try:
        arrays = dict(ocp.load(path))
        if np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            return arrays
        cause = "its checksum differs"
    except Exception as error:
        cause = first_line(error)[:160]
    raise InputError(f"The checkpoint {path} is damaged ({cause}).\n{remedy}")
