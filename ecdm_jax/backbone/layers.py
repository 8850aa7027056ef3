"""Replacements for single layers of the Flax ports: they match PyTorch, and are faster."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, reduce
from jaxtyping import Array, Float

from ecdm_jax.runtime import devices

Image = Float[Array, "batch height width channels"]

MANY_KEYS = 1024  # from here up, attention's weights take more memory than all else in a layer


def attention(
    layer: Any, states: Float[Array, "batch queries width"], context: Float[Array, "batch keys context"] | None
) -> Float[Array, "batch queries width"]:
    """Both kernels keep the logits in float32, which is all that a config's `upcast_attention` asks."""
    source = states if context is None else context
    query, key, value = (
        rearrange(projected, "b n (heads d) -> b n heads d", heads=layer.heads)
        for projected in (layer.query(states), layer.key(source), layer.value(source))
    )
    device = devices.current()
    if query.dtype == jnp.float16 and device.platform != "gpu":  # JAX asks for a product that only GPUs have
        query, key, value = (each.astype(jnp.float32) for each in (query, key, value))
    kernel = devices.attention_kernel(device, query.dtype, layer.dim_head, query.shape[1], key.shape[1])
    attend = functools.partial(jax.nn.dot_product_attention, implementation=kernel)
    recomputed = kernel == "xla" and key.shape[1] >= MANY_KEYS  # in the backward pass, as cuDNN does
    mixed = (jax.checkpoint(attend) if recomputed else attend)(query, key, value)
    return layer.proj_attn(rearrange(mixed, "b n heads d -> b n (heads d)"))


def image_attention(layer: Any, states: Image) -> Image:
    """The autoencoder's, with one head. The port rounds its logits to the weights' precision, and this does not."""
    tokens = rearrange(layer.group_norm(states), "b h w c -> b (h w) 1 c")
    mixed = jax.nn.dot_product_attention(layer.query(tokens), layer.key(tokens), layer.value(tokens))
    return states + layer.proj_attn(mixed).reshape(states.shape)


def gated_gelu(layer: Any, states: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens inner"]:
    """The exact GELU, where the port uses the tanh approximation."""
    linear, gate = jnp.split(layer.proj(states), 2, axis=-1)
    return linear * gate * (0.5 + 0.5 * jax.lax.erf(gate * 0.5**0.5))  # jax.nn.gelu goes through the slower erfc


def group_norm(layer: nn.GroupNorm, states: Image, epsilon: float) -> Image:
    """One pass for both moments, in float32. It reduces over pixels first, which keeps the channels contiguous."""
    params, values = layer.variables["params"], states.astype(jnp.float32)

    def group_mean(x: Array) -> Array:
        groups = reduce(x.mean((1, 2)), "b (g c) -> b g", "mean", g=layer.num_groups)
        return jnp.repeat(groups, x.shape[-1] // groups.shape[-1], axis=-1)[:, None, None]

    mean = group_mean(values)
    scale = jax.lax.rsqrt(jnp.maximum(group_mean(values**2) - mean**2, 0) + epsilon) * params["scale"]
    return (values * scale + (params["bias"] - mean * scale)).astype(states.dtype)


def upsample(layer: Any, states: Image, height: int, width: int) -> Float[Array, "batch rows columns channels"]:
    """Nearest-neighbour upsampling to the size of the next skip connection, which may be odd."""
    return layer.conv(states.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width])
