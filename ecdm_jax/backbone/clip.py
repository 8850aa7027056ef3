"""CLIP's text transformer in Flax, which transformers 5 no longer ships. Layer names follow the checkpoints."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.transformer import ACTIVATIONS, Encoder, Part, Sizes, States
from ecdm_jax.weights.files import read_config

Ids = Int[Array, "batch tokens"]
Added = Float[Array, "added width"] | None  # the embeddings of the ids beyond the vocabulary

DEFAULTS = Sizes(512, 2048, 12, 8, "quick_gelu", 1e-5, causal=True)  # transformers' own


class _Embeddings(nn.Module):
    vocab_size: int
    positions: int
    width: int

    @nn.compact
    def __call__(self, ids: Ids, added: Added) -> States:
        known = self.vocab_size
        tokens = nn.Embed(known, self.width, name="token_embedding")(jnp.minimum(ids, known - 1)).astype(jnp.float32)
        if added is not None:
            tokens = jnp.where(ids[..., None] < known, tokens, added[jnp.maximum(ids - known, 0)])
        return tokens + nn.Embed(self.positions, self.width, name="position_embedding")(jnp.arange(ids.shape[1]))


class CLIP(Part):
    vocab_size: int
    positions: int

    @nn.compact
    def __call__(self, ids: Ids, added: Added = None) -> States:
        states = _Embeddings(self.vocab_size, self.positions, self.sizes.hidden_size, name="embeddings")(ids, added)
        return self.layer_norm("final_layer_norm")(Encoder(self.sizes, name="encoder")(states)[-1])

    @nn.nowrap
    def parameter_shapes(self) -> Any:
        return jax.eval_shape(self.init, jax.random.key(0), jnp.zeros((1, 1), jnp.int32))["params"]


def clip_module(folder: Path) -> CLIP:
    supported = {"hidden_act": tuple(ACTIVATIONS), "model_type": ("clip_text_model",)}
    config = read_config(folder / "text_encoder" / "config.json", supported)
    return CLIP(DEFAULTS.configured(config), config.get("vocab_size", 49408), config.get("max_position_embeddings", 77))


class TextEncoder(struct.PyTreeNode):
    """F in the paper. Computes in float32, whatever the precision of its weights."""

    params: Any
    module: CLIP = struct.field(pytree_node=False)
    added: Any = None

    @jax.jit
    def __call__(self, ids: Ids) -> States:
        params = jax.tree.map(lambda weight: weight.astype(jnp.float32), self.params)
        return jnp.asarray(self.module.apply({"params": params}, ids, self.added))
