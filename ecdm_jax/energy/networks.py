"""The trainable networks. The config names one of each kind, so a module of your own can take its place.

A concept network (D_v) is called with the mixed embeddings [batch, concepts, width] and the subject prompt's context
[tokens, width], and returns contexts [batch, tokens, width]. A mapping network (D_uw) is called with one
instruction [width] and codes [batch, items, code], and returns energies [batch]. Both are built with no arguments.
"""

import importlib
from collections.abc import Collection

import flax.linen as nn
import jax
from einops import rearrange
from jaxtyping import Array, Float

from ecdm_jax.errors import InputError, first_line, unknown_name

Embeddings = Float[Array, "batch concepts width"]
Subject = Float[Array, "tokens context"]
Contexts = Float[Array, "batch tokens context"]


class PlainMLP(nn.Module):
    """D_v as the paper leaves it: a network from the embeddings to the whole context."""

    code: int = 16
    hidden: int = 256

    @nn.compact
    def __call__(self, embeddings: Embeddings, subject: Subject) -> Contexts:
        return self.project(embeddings, subject, nn.initializers.normal(1))

    @nn.nowrap
    def project(self, embeddings: Array, subject: Array, last_init: nn.initializers.Initializer) -> Array:
        hidden = nn.Dense(self.hidden)(rearrange(narrow(embeddings, self.code), "b k c -> b (k c)"))
        hidden += nn.gelu(nn.Dense(self.hidden)(nn.gelu(hidden)))
        context = nn.Dense(subject.size, kernel_init=last_init)(hidden * self.hidden**-0.5)
        return context.reshape(-1, *subject.shape)


class ResidualMLP(PlainMLP):
    """D_v as a correction to the subject prompt. It starts at zero, so training starts from a working model."""

    @nn.compact
    def __call__(self, embeddings: Embeddings, subject: Subject) -> Contexts:
        return subject + self.project(embeddings, subject, nn.initializers.zeros)


def narrow(embeddings: Array, width: int) -> Array:
    """A linear projection whose output changes equally fast under Adam, however wide the text encoder is."""
    dense = nn.Dense(width, use_bias=False, kernel_init=nn.initializers.normal(1))
    return dense(embeddings) * embeddings.shape[-1] ** -0.5


class MappingMLP(nn.Module):
    """D_uw: an MLP over the codes, gated and shifted by the instruction."""

    hidden: int = 64

    @nn.compact
    def __call__(self, instruction: Float[Array, " width"], codes: Float[Array, "batch items code"]) -> Array:
        flat, summary = rearrange(codes, "b k c -> b (k c)"), nn.gelu(narrow(instruction, self.hidden))
        hidden = nn.gelu(
            nn.Dense(self.hidden)(flat) * (1 + nn.Dense(self.hidden)(summary)) + nn.Dense(self.hidden)(summary)
        )
        return nn.Dense(1)(hidden)[:, 0] + flat @ nn.Dense(flat.shape[1], kernel_init=nn.initializers.zeros)(summary)


class MappingMixture(nn.Module):
    """D_uw as a soft minimum of linear energies that the instruction chooses: one for each mixture component."""

    components: int = 16
    hidden: int = 128

    def __call__(self, instruction: Float[Array, " width"], codes: Float[Array, "batch items code"]) -> Array:
        return -jax.nn.logsumexp(self.scores(instruction, codes), axis=1)

    @nn.compact
    def scores(self, instruction: Array, codes: Array) -> Float[Array, "batch components"]:
        flat, summary = rearrange(codes, "b k c -> b (k c)"), nn.gelu(narrow(instruction, self.hidden))
        scale = flat.shape[1] ** -0.5
        shared = nn.Dense(flat.shape[1], kernel_init=nn.initializers.zeros)(summary)
        slopes = nn.Dense(self.components * flat.shape[1])(summary).reshape(-1, self.components) * scale
        return flat @ (slopes - shared[:, None]) + nn.Dense(self.components)(summary)


BUILTIN: dict[str, type[nn.Module]] = {
    "residual": ResidualMLP,
    "plain": PlainMLP,
    "mlp": MappingMLP,
    "mixture": MappingMixture,
}


def build(name: str, trusted: Collection[str]) -> nn.Module:
    """A built-in network, or `module:Class`. Importing runs code, so that name must also be in `trusted`."""
    if ":" not in name:
        if name not in BUILTIN:
            raise unknown_name("network", name, BUILTIN)
        return BUILTIN[name]()
    if name not in trusted:
        raise InputError(f"This run uses the network {name}, and loading it runs that code. Pass --network {name}.")
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)()
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the network {name} ({first_line(error)}). Check PYTHONPATH.") from error
