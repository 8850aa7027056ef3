"""A term that the caller adds to ECDM's loss."""

import argparse
import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ecdm_jax.energy.energies import Energies, Examples
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import array_digest, digest
from ecdm_jax.training.batches import Rows

LossTerm = Callable[[Energies, Examples, Array], Any]

MOST_DEPTH = 12  # of values inside values, which ends a cycle


def term_loss(term: LossTerm, energies: Energies, rows: Rows, key: Array) -> Array:
    """The mean of what it returns. Each piece of a batch has a key of its own."""
    concepts = energies.model.space.fix(energies.model.constants.means, rows.labels)
    examples = Examples(rows.inputs, concepts, rows.labels.known, rows.classes)
    if (value := term(energies, examples, jax.random.fold_in(key, rows.places[0]))) is None:
        raise InputError("The `loss` returned nothing. It must return a number, or one for each image.")
    return jnp.mean(jnp.asarray(value, jnp.float32))


def term_name(term: LossTerm) -> str:
    """Its name, and a hash of its code and of the values that it uses. A run does not resume with another."""
    inner = term
    while isinstance(inner, functools.partial):
        inner = inner.func
    module = getattr(inner, "__module__", None)
    return f"{getattr(inner, '__name__', type(inner).__name__)}-{digest(_described(term, module, MOST_DEPTH))[:8]}"


def _described(value: Any, module: str | None, depth: int) -> Any:
    """Functions and objects are looked into only if they come from the term's own `module`."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return array_digest(np.asarray(value))
    return [_described(part, module, depth - 1) for part in _parts(value, module)] if depth else None


def _parts(value: Any, module: str | None) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict | list | tuple):
        return list(value.items() if isinstance(value, dict) else value)
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return list(value.co_consts)
    is_settings = dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace | argparse.Namespace)
    if inspect.isclass(value) or not (is_settings or getattr(value, "__module__", None) == module):
        return []
    if not inspect.isfunction(function := inspect.unwrap(value)):
        return [getattr(value, "__dict__", None), type(value).__call__ if callable(value) else None]
    outside, source = inspect.getclosurevars(function), ""
    with contextlib.suppress(OSError):  # code that was typed at a prompt has no source
        source = inspect.getsource(function)
    return [
        source,
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        outside.nonlocals,
        outside.globals,
    ]
