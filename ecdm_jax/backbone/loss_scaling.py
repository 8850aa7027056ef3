"""Gradients through a network in float16, which rounds anything under 3e-8 to 0 and overflows above 65,504."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def with_loss_scaling(network: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """`network(frozen, inputs)`, with its backward pass at a safe scale whatever the loss. Its ends are float32.

    The gradient that arrives is divided by its largest entry, and those of the inputs are multiplied by it again.
    """

    def forward(frozen: Any, inputs: Any) -> tuple[Array, Any]:
        return jax.vjp(lambda inputs: network(frozen, inputs), inputs)

    def backward(pull_back: Any, gradient: Array) -> tuple[None, Any]:
        scale = jnp.maximum(jnp.abs(gradient).max(), 1e-30)
        return None, jax.tree.map(lambda each: each * scale, pull_back(gradient / scale)[0])

    scaled = jax.custom_vjp(network)
    scaled.defvjp(forward, backward)
    return scaled
