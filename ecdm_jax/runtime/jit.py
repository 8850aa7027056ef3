"""Compiled programs: spread over the local devices, and kept on disk from one process to the next."""

import functools
import importlib.metadata
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.sharding import Mesh, PartitionSpec

from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.storage import cache_folder, cached, digest, file_digest

if jax.config.values["jax_compilation_cache_dir"] is None:
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

Static = tuple[tuple[str, Any], ...]


def per_image(*split: str, static: tuple[str, ...] = (), stored: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """`jax.jit` for a function that treats each image on its own. Returns NumPy.

    The arguments in `split`, and the results, have a row for each image, and each device takes some of the rows.

    Tracing a UNet, and importing its class, take longer than a small job does. So the trace of a `stored` function
    is cached too, on a CPU: cuDNN's calls cannot be stored. Such a function must run no code of the user's.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))):
                return function(*args, **kwargs)  # a part of a larger program
            shared = inspect.signature(function).bind(*args, **kwargs).arguments
            fixed = tuple((name, shared.pop(name)) for name in static if name in shared)
            rows, devices = {name: shared.pop(name) for name in split}, tuple(hosts.local_devices())
            if len(devices) == 1 and stored and devices[0].platform == "cpu":
                leaves, structure = jax.tree.flatten((rows, shared))
                types = tuple(jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
                return jax.device_get(_stored(function, fixed, structure, types)(*leaves))
            count = len(jax.tree.leaves(rows)[0])
            if spare := -count % len(devices):
                rows = jax.tree.map(lambda x: jnp.asarray(x)[np.arange(count + spare) % count], rows)
            return jax.tree.map(lambda x: np.asarray(x)[:count], _spread(function, fixed, devices)(rows, shared))

        return run

    return decorate


@functools.cache
def _spread(function: Callable[..., Any], fixed: Static, devices: tuple[Any, ...]) -> Callable[..., Any]:
    def program(rows: dict[str, Any], shared: dict[str, Any]) -> Any:
        return function(**rows, **shared, **dict(fixed))

    if len(devices) == 1:
        return jax.jit(program)
    mesh, by_row = Mesh(devices, ("devices",)), PartitionSpec("devices")
    return jax.jit(
        jax.shard_map(program, mesh=mesh, in_specs=(by_row, PartitionSpec()), out_specs=by_row, check_vma=False)
    )


@functools.cache
def _stored(function: Callable[..., Any], fixed: Static, structure: Any, types: tuple[Any, ...]) -> Callable[..., Any]:
    def program(*leaves: Any) -> Any:
        rows, shared = jax.tree.unflatten(structure, leaves)
        return function(**rows, **shared, **dict(fixed))

    def write(path: Path) -> None:
        path.write_bytes(export.export(jax.jit(program))(*types).serialize())

    name = digest([code_digest(), function.__module__, function.__qualname__, str((fixed, structure, types))])
    return jax.jit(export.deserialize(bytearray(cached("programs", name, write).read_bytes())).call)


@functools.cache
def code_digest() -> str:
    """Changes with any code that a trace depends on."""
    versions = [importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "diffusers")]
    return digest([versions, [file_digest(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]])
