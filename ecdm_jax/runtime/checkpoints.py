"""Orbax checkpoints of nested dicts of NumPy arrays, with a checksum, since Orbax keeps none over the values."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

from ecdm_jax.errors import InputError, first_line


def _checksum(arrays: dict[str, Any]) -> np.ndarray:
    running = hashlib.sha256()
    for leaf in jax.tree.leaves(arrays):
        running.update(np.asarray(leaf).tobytes())
    return np.frombuffer(running.digest(), np.uint8)


def save(path: Path, arrays: dict[str, Any]) -> None:
    """Every host calls this. Orbax gives the folder its name only once it is complete."""
    arrays = jax.tree.map(np.asarray, arrays)
    try:
        path.parent.mkdir(exist_ok=True)
        ocp.save(path, arrays | {"checksum": _checksum(arrays)})
    except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
        for partial in path.parent.glob(f"{path.name}.*tmp*"):
            shutil.rmtree(partial, ignore_errors=True)
        cause = "the disk is full" if "No space left" in str(error) else first_line(error)[:160]
        raise InputError(
            f"Cannot write the checkpoint {path}: {cause}.\nEarlier ones are kept: the same command resumes from them."
        ) from error


def load(path: Path, remedy: str) -> dict[str, Any]:
    try:
        arrays = dict(ocp.load(path))
        if np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            return arrays
        cause = "its checksum differs"
    except Exception as error:
        cause = first_line(error)[:160]
    raise InputError(f"The checkpoint {path} is damaged ({cause}).\n{remedy}")
