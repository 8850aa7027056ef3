"""`Conditioning`: all that the UNet is told about what to draw."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Float


class Conditioning(struct.PyTreeNode):
    """A prompt's embedding, or D_c(c). Each array has a row for each image, or one row for all.

    SDXL is also told the image's size, which the UNet takes from the latents.
    """

    context: Float[Any, "#batch tokens context"]  # what cross-attention reads
    pooled: Float[Any, "#batch pooled"] | None = None  # SDXL's summary of the prompt, which joins the timestep

    def rows(self, indices: Any) -> "Conditioning":
        return jax.tree.map(lambda array: array[indices], self)

    def repeated(self, batch: int) -> "Conditioning":
        return jax.tree.map(lambda array: jnp.broadcast_to(array, (batch, *array.shape[1:])), self)

    @staticmethod
    def joined(*parts: "Conditioning") -> "Conditioning":
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
