"""Run a jitted function over any number of rows with one compilation."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ecdm_jax.runtime import devices, hosts
from ecdm_jax.runtime.progress import progress

MOST_THREADS = 4


def in_batches(
    function: Callable[..., Any], *arrays: Any, size: int, label: str | None = None, across_hosts: bool = False
) -> Any:
    """Apply `function` to `size` rows at a time, repeating the last row to fill the last batch. Returns NumPy.

    `label` names a progress bar. With `across_hosts`, the hosts share the batches, so all of them must make this call.
    """
    count = len(arrays[0])
    size = min(size, count)
    with progress(label, count) as advance:

        def one_batch(start: int) -> Any:
            rows = np.minimum(np.arange(start, start + size), count - 1)
            result = jax.device_get(function(*(array[rows] for array in arrays)))
            advance(min(size, count - start))
            return result

        starts = range(0, count, size)
        results = hosts.shared_map(one_batch, starts) if across_hosts else [one_batch(start) for start in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def in_threads(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on a batch, with its rows shared among threads where the device is one CPU.

    XLA spreads each small operation over the cores, which gains little. A part of the batch for each core gains more.
    """

    def run(*arrays: Any) -> Any:
        count, alone = len(arrays[0]), devices.current().platform == "cpu" and len(hosts.local_devices()) == 1
        threads = min(os.cpu_count() or 1, MOST_THREADS, count) if alone else 1
        if threads == 1:
            return function(*arrays)
        parts = np.minimum(np.arange(threads * math.ceil(count / threads)), count - 1).reshape(threads, -1)
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(lambda rows: function(*(array[rows] for array in arrays)), parts))
        return jax.tree.map(lambda *each: np.concatenate(each)[:count], *results)

    return run
