"""The pre-norm transformer that CLIP, SigLIP and DINOv2 share. Layer names follow CLIP's checkpoints.

The residual stream is float32. Matrix products run in the precision of the weights, and add up in float32.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

States = Float[Array, "batch tokens width"]

ACTIVATIONS = {
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)),  # jax.nn.gelu goes through the slower erfc
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    """A transformer's options, under the names that config.json gives them."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    hidden_act: str
    layer_norm_eps: float
    causal: bool = False
    layer_scale: bool = False  # DINOv2 scales each branch before adding it
    use_swiglu_ffn: bool = False

    def configured(self, config: Mapping[str, Any]) -> "Sizes":
        """With the options that `config` sets."""
        return dataclasses.replace(self, **{name: config[name] for name in vars(self) if name in config})


def matmul(inputs: Float[Array, "*batch before"], kernel: Float[Array, "before after"]) -> Float[Array, "*batch after"]:
    """One flat product with a float32 result: the form in which a CPU uses its bfloat16 instructions."""
    flat = jnp.matmul(inputs.reshape(-1, len(kernel)).astype(kernel.dtype), kernel, preferred_element_type=jnp.float32)
    return flat.reshape(*inputs.shape[:-1], -1)


class Linear(nn.Module):
    features: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs.shape[-1], self.features))
        return matmul(inputs, kernel) + self.param("bias", nn.initializers.zeros, (self.features,))


class Part(nn.Module):
    sizes: Sizes

    @nn.nowrap
    def layer_norm(self, name: str) -> nn.LayerNorm:
        return nn.LayerNorm(self.sizes.layer_norm_eps, use_fast_variance=False, name=name)


def attend(query: Array, key: Array, value: Array, heads: int, causal: bool = False) -> Array:
    """Multi-head attention. All are [batch, tokens, width]."""
    query, key, value = (rearrange(x, "b n (h d) -> b h n d", h=heads) for x in (query, key, value))
    logits = jnp.einsum("bhqd,bhkd->bhqk", query * query.shape[-1] ** -0.5, key)
    weights = jax.nn.softmax(logits, where=jnp.tri(key.shape[2], dtype=bool) if causal else None)
    return rearrange(weights @ value, "b h n d -> b n (h d)")


class Attention(Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        sizes = self.sizes
        query, key, value = (Linear(sizes.hidden_size, name=f"{role}_proj")(states) for role in "qkv")
        mixed = attend(query, key, value, sizes.num_attention_heads, sizes.causal)
        return Linear(sizes.hidden_size, name="out_proj")(mixed)


class MLP(Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        sizes = self.sizes
        if sizes.use_swiglu_ffn:
            gate, linear = jnp.split(Linear(2 * sizes.intermediate_size, name="weights_in")(states), 2, axis=-1)
            return Linear(sizes.hidden_size, name="weights_out")(nn.silu(gate) * linear)
        hidden = ACTIVATIONS[sizes.hidden_act](Linear(sizes.intermediate_size, name="fc1")(states))
        return Linear(sizes.hidden_size, name="fc2")(hidden)


class Layer(Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        def scaled(branch: Array, name: str) -> Array:
            if not self.sizes.layer_scale:
                return branch
            return branch * self.param(f"{name}.lambda1", nn.initializers.ones, branch.shape[-1:])

        attended = Attention(self.sizes, name="self_attn")(self.layer_norm("layer_norm1")(states))
        states += scaled(attended, "layer_scale1")
        return states + scaled(MLP(self.sizes, name="mlp")(self.layer_norm("layer_norm2")(states)), "layer_scale2")


class Encoder(Part):
    @nn.compact
    def __call__(self, states: States) -> list[States]:
        """The output of each layer."""
        outputs = []
        for index in range(self.sizes.num_hidden_layers):
            states = Layer(self.sizes, name=f"layers_{index}")(states)
            outputs.append(states)
        return outputs
