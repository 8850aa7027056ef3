"""`jax.jit` for inference, with a batch's rows spread over the local devices."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ecdm_jax.runtime import hosts

Static = tuple[tuple[str, Any], ...]


def per_image(*split: str, static: tuple[str, ...] = ()) -> Callable[[Any], Callable[..., Any]]:
    """`jax.jit` for a function that treats each image on its own. Returns NumPy.

    The arguments in `split`, and the results, have a row for each image, and each device takes some of the rows.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))):
                return function(*args, **kwargs)  # a part of a larger program
            shared = inspect.signature(function).bind(*args, **kwargs).arguments
            fixed = tuple((name, shared.pop(name)) for name in static if name in shared)
            rows, devices = {name: shared.pop(name) for name in split}, tuple(hosts.local_devices())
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
