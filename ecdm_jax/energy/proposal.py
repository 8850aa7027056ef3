"""Noisy copies of training labels, with their exact density: the proposal for every sum over concept vectors."""

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import struct
from jaxtyping import Array, Bool, Float, Key

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.space import ConceptSpace


class Proposal(struct.PyTreeNode):
    """An even mixture of independent distributions, one for each row of `rates`."""

    rates: Float[Array, "sources concepts"]
    space: ConceptSpace = struct.field(pytree_node=False)

    @classmethod
    def around(cls, space: ConceptSpace, prototypes: Float[Array, "prototypes concepts"]) -> "Proposal":
        """Copies with about one trait redrawn, with half of them redrawn, and in between."""
        redrawn = jnp.geomspace(min(1 / len(space.traits), 0.2), 0.6, 3)[:, None, None]
        return cls(rearrange((1 - redrawn) * prototypes + redrawn * space.uniform(), "n p k -> (n p) k"), space)

    def without(self, known: Bool[Array, " concepts"]) -> "Proposal":
        """Proposes only the other cells, and leaves these at 0 for `ConceptSpace.fix` to fill."""
        return self.replace(rates=self.space.fix(self.rates, Labels(jnp.zeros(len(known)), known)))

    def draw(self, key: Key[Array, ""], count: int) -> Float[Array, "count concepts"]:
        source_key, draw_key = jax.random.split(key)
        return self.space.draw(draw_key, jax.random.choice(source_key, self.rates, (count,)))

    def log_density(self, vectors: Float[Array, "count concepts"]) -> Float[Array, " count"]:
        return jax.nn.logsumexp(self.space.log_probability(vectors, self.rates), axis=1) - jnp.log(len(self.rates))
