"""A term that the caller adds to ECDM's loss."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ecdm_jax.energy.energies import Energies, Examples
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import digest
from ecdm_jax.training.batches import Rows

LossTerm = Callable[[Energies, Examples, Array], Any]


def term_loss(term: LossTerm, energies: Energies, rows: Rows, key: Array) -> Array:
    """The mean of what it returns. Each piece of a batch has a key of its own."""
    concepts = energies.model.space.fix(energies.model.constants.means, rows.labels)
    examples = Examples(rows.inputs, concepts, rows.labels.known, rows.classes)
    if (value := term(energies, examples, jax.random.fold_in(key, rows.places[0]))) is None:
        raise InputError("The `loss` returned nothing. It must return a number, or one for each image.")
    return jnp.mean(jnp.asarray(value, jnp.float32))


def term_name(term: LossTerm) -> str:
    """Its name, and a hash of its code and of the numbers that it uses. A run does not resume with another."""
    settings: list[Any] = []
    while isinstance(term, functools.partial):
        settings, term = [*settings, *term.args, *sorted(term.keywords.items())], term.func
    function = term if inspect.isroutine(inspect.unwrap(term)) else type(term).__call__
    function, parts = inspect.unwrap(function), list[Any]()
    with contextlib.suppress(OSError, TypeError):  # code that was typed at a prompt has no source
        parts.append(inspect.getsource(function))
    with contextlib.suppress(TypeError):
        outside = inspect.getclosurevars(function)
        settings += [*outside.nonlocals.values(), *outside.globals.values(), *getattr(term, "__dict__", {}).values()]
        settings += [function.__defaults__, function.__code__.co_consts]
    numbers = [x for x in jax.tree.leaves(settings) if isinstance(x, int | float)]
    return f"{getattr(term, '__name__', type(term).__name__)}-{digest([parts, numbers])[:8]}"
