"""CLIP's text transformer in Flax, which transformers 5 no longer ships. Layer names follow the checkpoints."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.files import read_config

States = Float[Array, "batch tokens width"]
Ids = Int[Array, "batch tokens"]
Added = Float[Array, "added width"] | None  # the embeddings of the ids beyond the vocabulary

ACTIVATIONS = {
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The text encoder's config.json, with transformers' defaults."""

    vocab_size: int = 49408
    hidden_size: int = 512
    intermediate_size: int = 2048
    num_hidden_layers: int = 12
    num_attention_heads: int = 8
    max_position_embeddings: int = 77
    hidden_act: str = "quick_gelu"
    layer_norm_eps: float = 1e-5


class _Part(nn.Module):
    sizes: Sizes

    @nn.nowrap
    def layer_norm(self, name: str) -> nn.LayerNorm:
        return nn.LayerNorm(self.sizes.layer_norm_eps, use_fast_variance=False, name=name)


class _Embeddings(_Part):
    @nn.compact
    def __call__(self, ids: Ids, added: Added) -> States:
        known = self.sizes.vocab_size
        table = nn.Embed(known, self.sizes.hidden_size, name="token_embedding")
        positions = nn.Embed(self.sizes.max_position_embeddings, self.sizes.hidden_size, name="position_embedding")
        tokens = table(jnp.minimum(ids, known - 1)).astype(jnp.float32)
        if added is not None:
            tokens = jnp.where(ids[..., None] < known, tokens, added[jnp.maximum(ids - known, 0)])
        return tokens + positions(jnp.arange(ids.shape[1]))


class _Attention(_Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        width, heads = self.sizes.hidden_size, self.sizes.num_attention_heads
        query, key, value = (
            rearrange(nn.Dense(width, name=f"{role}_proj")(states), "b n (h d) -> b n h d", h=heads) for role in "qkv"
        )
        mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        return nn.Dense(width, name="out_proj")(rearrange(mixed, "b n h d -> b n (h d)"))


class _MLP(_Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        hidden = ACTIVATIONS[self.sizes.hidden_act](nn.Dense(self.sizes.intermediate_size, name="fc1")(states))
        return nn.Dense(self.sizes.hidden_size, name="fc2")(hidden)


class _Layer(_Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        states += _Attention(self.sizes, name="self_attn")(self.layer_norm("layer_norm1")(states))
        return states + _MLP(self.sizes, name="mlp")(self.layer_norm("layer_norm2")(states))


class _Encoder(_Part):
    @nn.compact
    def __call__(self, states: States) -> States:
        for index in range(self.sizes.num_hidden_layers):
            states = _Layer(self.sizes, name=f"layers_{index}")(states)
        return states


class CLIP(_Part):
    @nn.compact
    def __call__(self, ids: Ids, added: Added = None) -> States:
        states = _Encoder(self.sizes, name="encoder")(_Embeddings(self.sizes, name="embeddings")(ids, added))
        return self.layer_norm("final_layer_norm")(states)

    @nn.nowrap
    def parameter_shapes(self) -> Any:
        return jax.eval_shape(self.init, jax.random.key(0), jnp.zeros((1, 1), jnp.int32))["params"]


def clip_module(folder: Path) -> CLIP:
    supported = {"hidden_act": tuple(ACTIVATIONS), "model_type": ("clip_text_model",)}
    config = read_config(folder / "text_encoder" / "config.json", supported)
    return CLIP(Sizes(**{field.name: config.get(field.name, field.default) for field in dataclasses.fields(Sizes)}))


class TextEncoder(struct.PyTreeNode):
    """F in the paper. Computes in float32, whatever the precision of its weights."""

    params: Any
    module: CLIP = struct.field(pytree_node=False)
    added: Any = None

    @jax.jit
    def __call__(self, ids: Ids) -> States:
        return jnp.asarray(self.module.apply({"params": self.params}, ids, self.added))
