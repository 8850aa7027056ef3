"""Run a jitted function over any number of rows with one compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ecdm_jax.progress import progress


def in_batches(function: Callable[..., Any], *arrays: Any, size: int, label: str | None = None) -> Any:
    """Apply `function` to `size` rows at a time, repeating the last row to fill the last batch. Returns NumPy."""
    count, results = len(arrays[0]), []
    size = min(size, count)
    with progress(label, count) as advance:
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            results.append(jax.device_get(function(*(jax.numpy.asarray(array[rows]) for array in arrays))))
            advance(min(size, count - start))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
