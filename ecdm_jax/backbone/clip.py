"""CLIP's text transformer in Flax, which transformers 5 no longer ships. Layer names follow the checkpoints."""

import dataclasses
from pathlib import Path
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.families import Family
from ecdm_jax.backbone.transformer import ACTIVATIONS, Encoder, Part, Sizes, States
from ecdm_jax.errors import InputError
from ecdm_jax.weights.files import read_config
from ecdm_jax.weights.tensors import Tensors

Ids = Int[Array, "batch tokens"]
AddedEmbeddings = Float[Array, "added width"] | None  # the embeddings of the ids beyond the vocabulary

DEFAULTS = Sizes(512, 2048, 12, 8, "quick_gelu", 1e-5, causal=True)  # transformers' own


class _Embeddings(nn.Module):
    vocab_size: int
    positions: int
    width: int

    @nn.compact
    def __call__(self, ids: Ids, added: AddedEmbeddings) -> States:
        known = self.vocab_size
        tokens = nn.Embed(known, self.width, name="token_embedding")(jnp.minimum(ids, known - 1)).astype(jnp.float32)
        if added is not None:
            tokens = jnp.where(ids[..., None] < known, tokens, added[jnp.maximum(ids - known, 0)])
        return tokens + nn.Embed(self.positions, self.width, name="position_embedding")(jnp.arange(ids.shape[1]))


class CLIP(Part):
    """`sizes` counts only the layers that are needed."""

    vocab_size: int
    positions: int
    skipped: int  # the checkpoint's layers after those
    layer: int  # the one whose output is the context, from 0
    final_norm: bool
    projection: int | None  # the width of the pooled embedding, if this encoder gives one

    @nn.compact
    def __call__(self, ids: Ids, ends: Int[Array, " batch"], added: AddedEmbeddings = None) -> Conditioning:
        """`ends` is the place of each prompt's first end token."""
        states = _Embeddings(self.vocab_size, self.positions, self.sizes.hidden_size, name="embeddings")(ids, added)
        outputs, norm = Encoder(self.sizes, name="encoder")(states), self.layer_norm("final_layer_norm")
        context = norm(outputs[self.layer]) if self.final_norm else outputs[self.layer]
        if self.projection is None:
            return Conditioning(context)
        project = nn.Dense(self.projection, use_bias=False, name="text_projection")
        return Conditioning(context, project(norm(outputs[-1][jnp.arange(len(ids)), ends])))

    @nn.nowrap
    def parameter_shapes(self) -> Any:
        return jax.eval_shape(self.init, jax.random.key(0), jnp.zeros((1, 1), int), jnp.zeros(1, int))["params"]

    @nn.nowrap
    def used(self, tensors: Tensors) -> Tensors:
        """Without the layers that are skipped. Fine-tunes of SDXL may lack them, or hold NaN there."""
        depth = self.sizes.num_hidden_layers
        skipped = [f"encoder.layers_{index}." for index in range(depth, depth + self.skipped)]
        if not self.final_norm and self.projection is None:
            skipped.append("final_layer_norm.")
        return {name: tensor for name, tensor in tensors.items() if not name.startswith(tuple(skipped))}


def clip_modules(folder: Path, family: Family, clip_skip: int) -> dict[str, CLIP]:
    """By the name of each one's folder. A second encoder also gives the pooled embedding, from its last layer."""
    supported, modules = {"hidden_act": tuple(ACTIVATIONS), "model_type": ("clip_text_model",)}, {}
    for place, part in enumerate(family.text_encoders):
        config = read_config(folder / part / "config.json", supported)
        sizes = DEFAULTS.configured(config)
        layers = sizes.num_hidden_layers
        if not 1 <= clip_skip <= layers:
            raise InputError(f"CLIP skip is {clip_skip}, but must be from 1 to {layers}: the text encoder's layers.")
        skipped = 0 if place else clip_skip - 1
        modules[part] = CLIP(
            dataclasses.replace(sizes, num_hidden_layers=layers - skipped),
            vocab_size=config.get("vocab_size", 49408),
            positions=config.get("max_position_embeddings", 77),
            skipped=skipped,
            layer=layers - clip_skip,
            final_norm=family.final_norm,
            projection=config.get("projection_dim", 512) if place else None,
        )
    return modules


class TextEncoder(struct.PyTreeNode):
    """F in the paper: one CLIP, or SDXL's two side by side. Computes in float32, whatever its weights' precision."""

    params: tuple[Any, ...]
    modules: tuple[CLIP, ...] = struct.field(pytree_node=False)
    end: int = struct.field(pytree_node=False)  # the id of the end token
    added: Any = None  # as wide as the context

    @jax.jit
    def __call__(self, ids: Int[Array, "batch encoders tokens"]) -> Conditioning:
        ends, parts, start = (ids[:, 0] == self.end).argmax(axis=1), [], 0
        for place, (module, params) in enumerate(zip(self.modules, self.params, strict=True)):
            columns = slice(start, start := start + module.sizes.hidden_size)
            variables = {"params": jax.tree.map(lambda weight: weight.astype(jnp.float32), params)}
            added = None if self.added is None else self.added[:, columns]
            parts.append(cast(Conditioning, module.apply(variables, ids[:, place], ends, added)))
        return Conditioning(jnp.concatenate([part.context for part in parts], axis=-1), parts[-1].pooled)
