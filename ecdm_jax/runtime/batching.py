"""Run a jitted function over any number of rows with one compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.progress import progress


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
