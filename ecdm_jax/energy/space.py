"""The space of concept vectors. A trait is either one yes/no concept, or a group of which exactly one holds."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Key

from ecdm_jax.concepts import Labels, Vocabulary

Concepts = Float[Array, "... concepts"]

TINY = 1e-12


class ConceptSpace(struct.PyTreeNode):
    """`traits` partitions the concepts' indices: one alone is a free concept, and several are a group."""

    traits: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, vocabulary: Vocabulary, use_groups: bool = True) -> "ConceptSpace":
        groups = [tuple(group) for group in vocabulary.group_indices] if use_groups else []
        free = [(k,) for k in range(len(vocabulary.concepts)) if not any(k in group for group in groups)]
        return cls(tuple(sorted(groups + free)))

    @property
    def trait_of(self) -> np.ndarray:
        owner = {k: index for index, trait in enumerate(self.traits) for k in trait}
        return np.array([owner[k] for k in range(len(owner))])

    @property
    def together(self) -> np.ndarray:
        """Whether two concepts belong to the same trait."""
        return self.trait_of[:, None] == self.trait_of

    @property
    def free(self) -> np.ndarray:
        return self.together.sum(axis=1) == 1

    @property
    def size(self) -> int:
        """The number of valid concept vectors."""
        return math.prod(max(2, len(trait)) for trait in self.traits)

    def all_vectors(self) -> np.ndarray:
        vectors = np.zeros((self.size, len(self.free)), np.float32)
        options = [[(), trait] if len(trait) == 1 else [(k,) for k in trait] for trait in self.traits]
        for vector, present in zip(vectors, itertools.product(*options), strict=True):
            vector[list(itertools.chain(*present))] = 1
        return vectors

    def total(self, values: Concepts) -> Concepts:
        """For each concept, the sum over its trait."""
        return values if self.free.all() else jnp.matmul(values, self.together, precision="highest")

    def from_logits(self, logits: Concepts) -> Concepts:
        """A sigmoid for each free concept, and a softmax in each group."""
        odds = jnp.exp(jnp.clip(logits, -30, 30))
        return odds / (self.total(odds) + self.free)

    def to_logits(self, rates: Concepts) -> Concepts:
        return jnp.log(rates + TINY) - self.free * jnp.log(1 - rates + TINY)

    def cross_entropy(self, logits: Concepts, labels: Labels) -> Concepts:
        """Of each cell under `from_logits`, and 0 where the label is unknown."""
        odds = jnp.exp(jnp.clip(logits, -30, 30))
        rivals = self.together & ~np.eye(len(self.free), dtype=bool)
        against = 1 if self.free.all() else jnp.matmul(odds, rivals, precision="highest") + self.free
        errors = labels.values * jnp.log1p(against / odds) + (1 - labels.values) * jnp.log1p(odds / against)
        return errors * labels.known

    def uniform(self) -> Concepts:
        return self.from_logits(jnp.zeros(len(self.free)))

    def fix(self, rates: Concepts, labels: Labels) -> Concepts:
        """Impose the known values. The rest of a group shares what is left of 1, in its old proportions."""
        rest = jnp.where(labels.known, 0, rates)
        rest = jnp.where(labels.known | (self.total(rest) > 0), rest, 1)  # with no proportions, share alike
        left = jnp.maximum(1 - self.total(jnp.asarray(labels.values * labels.known)), 0)
        shared = left * rest / jnp.maximum(self.total(rest), TINY)
        return jnp.where(labels.known, labels.values, jnp.where(self.free, rates, shared))

    def draw(self, key: Key[Array, ""], rates: Concepts) -> Concepts:
        """Valid vectors of 0 and 1 with these rates, every trait on its own."""
        uniform = jax.random.uniform(key, (*rates.shape[:-1], len(self.traits)), maxval=1 - 1e-6)[..., self.trait_of]
        before = 0 if self.free.all() else jnp.matmul(rates, np.triu(self.together, 1), precision="highest")
        return ((before <= uniform) & (uniform < before + rates)).astype(jnp.float32)

    def log_probability(
        self, vectors: Float[Array, "vectors concepts"], rates: Float[Array, "sources concepts"]
    ) -> Float[Array, "vectors sources"]:
        """The log probability that `draw` gives each vector, under each row of rates."""
        absent = jnp.matmul((1 - vectors) * self.free, jnp.log(1 - rates + TINY).T, precision="highest")
        return jnp.matmul(vectors, jnp.log(rates + TINY).T, precision="highest") + absent

    def harden(self, rates: Concepts) -> Concepts:
        """The likeliest value of each trait."""
        winner = jnp.argmax(jnp.where(self.together, rates[..., None, :], -1), axis=-1) == np.arange(len(self.free))
        return jnp.where(self.free, rates > 0.5, winner).astype(jnp.float32)

    def label_noise(self, key: Key[Array, ""], concepts: Concepts, means: Concepts) -> Concepts:
        """Replace labels by probabilities p, drawn so that P(c = 1 | p) = p. They range from near the label to `means`.

        p ~ Beta(s m + c, s (1 - m) + 1 - c), or the Dirichlet of the same form in a group, with log s in [-2, 3].
        """
        strength_key, present_key, absent_key = jax.random.split(key, 3)
        strength = jnp.exp(jax.random.uniform(strength_key, concepts.shape[:-1], minval=-2, maxval=3))[..., None]
        present = jax.random.loggamma(present_key, strength * means + concepts)
        absent = jax.random.loggamma(absent_key, strength * (1 - means) + 1 - concepts)
        return self.from_logits(present - jnp.where(self.free, absent, 0))
