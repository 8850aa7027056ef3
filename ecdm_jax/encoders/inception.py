"""The Inception v3 of FID (2015-12-05), as a function of its weights under their PyTorch names."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ecdm_jax.runtime.jit import per_image

SIDE = 299


@per_image("pixels")
def inception(
    weights: Mapping[str, Any], pixels: Float[Array, "batch rows columns 3"]
) -> tuple[Float[Array, "batch 2048"], Float[Array, "batch 1008"]]:
    """From pixels in [-1, 1] to the pooled features, and the probabilities of the Inception Score.

    Resizing is bilinear with no antialiasing, as in pytorch-fid. As in the original score, the logits have no bias.
    """

    def convolve(x: Array, name: str, stride: int = 1, padding: str = "SAME") -> Array:
        kernel, layout = weights[f"{name}.conv.weight"], ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, dimension_numbers=layout, precision="highest"
        )
        scale, bias, mean, variance = (
            weights[f"{name}.bn.{n}"] for n in ("weight", "bias", "running_mean", "running_var")
        )
        return nn.relu((x - mean) * scale * jax.lax.rsqrt(variance + 1e-3) + bias)

    def branch(x: Array, name: str, depth: int = 0, shrinks: bool = False) -> Array:
        """Layers name_1 to name_DEPTH, or the one layer of that name. The last may halve the image."""
        *leading, last = [f"{name}_{index + 1}" for index in range(depth)] or [name]
        for layer in leading:
            x = convolve(x, layer)
        return convolve(x, last, 2, "VALID") if shrinks else convolve(x, last)

    def forked(x: Array, name: str, depth: int) -> list[Array]:
        return [convolve(branch(x, name, depth), f"{name}_{depth + 1}{side}") for side in "ab"]

    def halved(x: Array) -> Array:
        return nn.max_pool(x, (3, 3), (2, 2))

    def block(x: Array, number: str) -> list[Array]:
        name = f"Mixed_{number}.branch"
        if number == "6a":
            return [branch(x, f"{name}3x3", 0, True), branch(x, f"{name}3x3dbl", 3, True), halved(x)]
        if number == "7a":
            return [branch(x, f"{name}3x3", 2, True), branch(x, f"{name}7x7x3", 4, True), halved(x)]
        if number[0] == "7":
            middle = [*forked(x, f"{name}3x3", 1), *forked(x, f"{name}3x3dbl", 2)]
        else:
            kinds = {"5x5": 2, "3x3dbl": 3} if number[0] == "5" else {"7x7": 3, "7x7dbl": 5}
            middle = [branch(x, name + kind, depth) for kind, depth in kinds.items()]
        if number == "7c":  # an accident of the original graph, which published figures include
            pooled = nn.max_pool(x, (3, 3), padding="SAME")
        else:
            pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        return [branch(x, f"{name}1x1"), *middle, branch(pooled, f"{name}_pool")]

    x = jax.image.resize(pixels, (len(pixels), SIDE, SIDE, 3), "linear", antialias=False)
    x = convolve(convolve(x, "Conv2d_1a_3x3", 2, "VALID"), "Conv2d_2a_3x3", 1, "VALID")
    x = halved(convolve(x, "Conv2d_2b_3x3"))
    x = halved(convolve(convolve(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", 1, "VALID"))
    for number in ("5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"):
        x = jnp.concatenate(block(x, number), axis=-1)
    features = x.mean((1, 2))
    return features, jax.nn.softmax(jnp.matmul(features, weights["fc.weight"].T, precision="highest"))
