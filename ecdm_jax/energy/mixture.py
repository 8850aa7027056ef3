"""An energy whose sums over all concept vectors have a closed form. ECDM and ECBM both use it for p(c | y)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Key

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.space import ConceptSpace


class Mixture(struct.PyTreeNode):
    """exp(-E(c)) = the sum over components of exp(offset + slopes·c). In a component, traits are independent."""

    offsets: Float[Array, "*classes components"]
    slopes: Float[Array, "*classes components concepts"]
    space: ConceptSpace = struct.field(pytree_node=False)

    @classmethod
    def of(cls, scores: Callable[[Array], Array], space: ConceptSpace) -> "Mixture":
        """`scores` gives each component's score for one vector, and is affine in it."""
        origin = jnp.zeros(len(space.free))
        return cls(scores(origin), jax.jacrev(scores)(origin), space)

    def energy(self, vector: Float[Array, " concepts"]) -> Array:
        return -jax.nn.logsumexp(self.offsets + jnp.matmul(self.slopes, vector, precision="highest"), axis=-1)

    def given(self, settings: Labels | None = None) -> tuple[Array, Array]:
        """For each component: the log of its sum over the vectors that fit the settings, and its concepts' rates."""
        space, count = self.space, len(self.space.free)
        values, known = settings or (jnp.zeros(count), jnp.zeros(count, bool))
        values = jnp.where(known, values, 0)
        log_sums = jnp.where(known, self.slopes * values, jax.nn.softplus(self.slopes) * space.free).sum(-1)
        rates = jax.nn.sigmoid(self.slopes)
        if groups := [trait for trait in space.traits if len(trait) > 1]:
            # What the settings leave of a group's 1 goes to one of its open concepts.
            members = np.array([np.isin(np.arange(count), group) for group in groups])
            left = jnp.maximum(1 - (members * values).sum(-1), 0)
            options = jnp.where(members & ~known, left[:, None] * self.slopes[..., None, :], -1e9)
            undecided = (members & ~known).any(-1) & (left > 0)
            log_sums += jnp.where(undecided, jax.nn.logsumexp(options, axis=-1), 0).sum(-1)
            rates = jnp.where(space.free, rates, (jax.nn.softmax(options) * members * left[:, None]).sum(-2))
        return self.offsets + log_sums, jnp.where(known, values, rates)

    def log_sum(self, settings: Labels | None = None) -> Array:
        return jax.nn.logsumexp(self.given(settings)[0], axis=-1)

    def loss(self, row: Labels, means: Float[Array, " concepts"], key: Key[Array, ""]) -> Float[Array, ""]:
        """-log p(the known labels), with every other vector as a negative. Fractions are rounded at random."""
        rounded = self.space.draw(key, self.space.fix(means, row))
        return self.log_sum() - self.log_sum(Labels(rounded, row.known))
