"""Replacements for single layers of the Flax ports: they match PyTorch, and are faster."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, reduce
from jaxtyping import Array, Float

Image = Float[Array, "batch height width channels"]


def attention_kernel(
    capability: float | None, dtype: Any, head_width: int, queries: int, keys: int
) -> Literal["cudnn", "xla"]:
    """cuDNN's fused attention wherever it works under `jax.grad` too. `capability` is None off CUDA.

    Its backward pass refuses odd lengths, which rules out cross-attention over 77 tokens, and heads wider than 128
    (Stable Diffusion 1 has 160) need Hopper or later.
    """
    if capability is None or capability < 8 or dtype not in (jnp.bfloat16, jnp.float16):
        return "xla"
    widest = 256 if capability >= 9 else 128
    fits = head_width % 8 == 0 and head_width <= widest and queries % 2 == 0 and keys % 2 == 0
    return "cudnn" if fits else "xla"


def _cuda_capability() -> float | None:
    device = jax.local_devices()[0]
    return float(device.compute_capability) if "cuda" in device.client.platform_version.lower() else None


def attention(
    layer: Any, states: Float[Array, "batch queries width"], context: Float[Array, "batch keys context"] | None
) -> Float[Array, "batch queries width"]:
    """Both kernels keep the logits in float32, which is all that a config's `upcast_attention` asks."""
    source = states if context is None else context
    query, key, value = (
        rearrange(projected, "b n (heads d) -> b n heads d", heads=layer.heads)
        for projected in (layer.query(states), layer.key(source), layer.value(source))
    )
    kernel = attention_kernel(_cuda_capability(), query.dtype, layer.dim_head, query.shape[1], key.shape[1])
    mixed = jax.nn.dot_product_attention(query, key, value, implementation=kernel)
    return layer.proj_attn(rearrange(mixed, "b n heads d -> b n (heads d)"))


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
