"""The tensors in a model's files, by one spelling of their names and in PyTorch's layout. They are read on demand."""

import contextlib
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
from flax import serialization, traverse_util
from safetensors import SafetensorError, safe_open

from ecdm_jax.errors import InputError, first_line
from ecdm_jax.runtime.storage import array_digest, digest
from ecdm_jax.weights import files, unsupported

# diffusers' Flax VAE, like older checkpoints, uses the names on the right.
VAE_ATTENTION = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out_0": "proj_attn"}
BOOKKEEPING = ("position_ids", "num_batches_tracked")
LONGEST_HEADER = 10**8  # safetensors' own limit


@dataclasses.dataclass(frozen=True)
class Tensor:
    path: Path
    name: str  # as the file spells it
    shape: tuple[int, ...]
    stored: Any  # can be sliced along its first axis
    start: int = 0  # where a file joins several tensors in one

    def read(self, rows: int | None = None) -> np.ndarray:
        if not self.shape:
            return np.asarray(self.stored[...])
        count = min(rows or self.shape[0], self.shape[0])
        return np.asarray(self.stored[self.start : self.start + count]).reshape(count, *self.shape[1:])


Tensors = dict[str, Tensor]


def flax_name(tensor: str) -> str:
    """One spelling for a PyTorch tensor's name, whichever library version saved it."""
    name = re.sub(r"\.(\d+)(?=\.)", r"_\1", tensor.removeprefix("text_model."))
    return re.sub(r"(?<=attentions_0\.)(to_[qkv]|to_out_0)", lambda match: VAE_ATTENTION[match[1]], name)


def parameter_name(key: tuple[str, ...]) -> str:
    """The tensor that fills a Flax parameter."""
    return flax_name(".".join([*key[:-1], "weight" if key[-1] in ("kernel", "scale", "embedding") else key[-1]]))


def open_safetensors(path: Path) -> Any:
    if path.suffix.lower() in files.PICKLES and path.is_file():
        raise files.pickle_refused(path)
    try:
        file = safe_open(path, framework="numpy")
    except FileNotFoundError:
        raise InputError(f"The file {path} does not exist.") from None
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} {_fault_of(path)} ({first_line(error)}).") from error
    unsupported.check_tensor_names(path, file.keys())
    if any(file.get_slice(name).get_dtype().startswith("F8") for name in file.keys()):  # noqa: SIM118 - not a dict
        raise InputError(f"{path} holds 8-bit floats, which are not supported. Use its 16-bit or 32-bit version.")
    return file


def _fault_of(path: Path) -> str:
    """A safetensors file starts with its header's length, and the header says where each tensor ends."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError), path.open("rb") as file:
        length, size = int.from_bytes(file.read(8), "little"), path.stat().st_size
        if length < LONGEST_HEADER and file.peek(1)[:1] in (b"{", b""):
            entries = json.loads(file.read(length)) if 0 < length <= size - 8 else {}
            ends = (entry["data_offsets"][1] for name, entry in entries.items() if name != "__metadata__")
            if size < (whole := 8 + length + max(ends, default=0)):
                share = f"{size:,} of its {whole:,} bytes" if entries else f"{size:,} bytes"
                return f"is a truncated download, with only {share}. Download it again"
    return "is damaged, or not safetensors"


def file_tensors(path: Path) -> Tensors:
    """By the file's own names."""
    file = open_safetensors(path)
    slices = {name: file.get_slice(name) for name in file.keys() if not name.endswith(BOOKKEEPING)}  # noqa: SIM118
    return {name: Tensor(path, name, tuple(part.get_shape()), part) for name, part in slices.items()}


def folder_tensors(folder: Path, part: str) -> Tensors:
    """From safetensors, whole or in shards, or from Flax's msgpack."""
    candidates = [folder / part / names[0] for names in files.weight_names(part)]
    if not (path := next(filter(Path.is_file, candidates), None)):
        if pickles := [path for suffix in files.PICKLES for path in (folder / part).glob(f"*{suffix}")]:
            raise files.pickle_refused(pickles[0], folder)
        raise InputError(f"{folder / part} has no {candidates[0].name}.")
    if path.suffix == ".msgpack":
        return _flax_tensors(path)
    shards = set(files.read_config(path).get("weight_map", {}).values()) if path.suffix == ".json" else {path.name}
    stored = [file_tensors(path.with_name(Path(shard).name)) for shard in sorted(shards)]
    return {flax_name(name): tensor for shard in stored for name, tensor in shard.items()}


def _flax_tensors(path: Path) -> Tensors:
    try:
        params = traverse_util.flatten_dict(serialization.msgpack_restore(path.read_bytes()))
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{path} is damaged or incomplete ({first_line(error)}).") from error
    tensors = {}
    for key, values in params.items():
        if key[-1] == "kernel":
            values = values.transpose(3, 2, 0, 1) if values.ndim == 4 else values.T
        tensors[parameter_name(key)] = Tensor(path, "/".join(key), values.shape, values)
    return tensors


def content_digest(tensors: Tensors) -> str:
    """Changes with any bit of any weight, so it can name a cache entry."""
    return digest([array_digest(tensor.read()) for _, tensor in sorted(tensors.items())])
