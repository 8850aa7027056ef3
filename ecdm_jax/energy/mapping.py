"""The mapping energy's training loss (Eq. 9)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ecdm_jax.concepts import Labels
from ecdm_jax.energy.mixture import Mixture
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.energy.proposal import Proposal

NEGATIVES, COMPLETIONS = 63, 16
PAPER_NEGATIVES, PAPER_FLIPPED = 2, 0.3


def mapping_loss(
    model: ConceptModel, classes: Int[Array, " rows"], labels: Labels, keys: Key[Array, " rows"]
) -> Float[Array, ""]:
    """L_map (Eq. 9), averaged over rows. A row whose class is -1, unknown, adds nothing."""
    if model.method.negatives == "all" and model.has_closed_form:
        mixtures = jax.vmap(model.mixture)(model.constants.instructions[classes])
        losses = jax.vmap(Mixture.loss, (0, 0, None, 0))(mixtures, labels, model.constants.means, keys)
    else:
        row_loss = _flipped_loss if model.method.negatives == "flipped" else _importance_loss
        losses = jax.vmap(row_loss, (None, 0, 0, 0))(model, classes, labels, keys)
    return jnp.where(classes >= 0, losses, 0).mean()


def _importance_loss(model: ConceptModel, label: Array, row: Labels, key: Array) -> Array:
    """Eq. 9 within the row's class. Weighting each term by 1 / q makes exp(-E) converge on p(c | y) itself."""
    positive_key, negative_key = jax.random.split(key)
    instruction = model.constants.instructions[label]
    proposal = Proposal.around(model.space, model.constants.prototypes[label])
    positive = _complete(model, instruction, proposal, row, positive_key)
    vectors = jnp.concatenate([positive[None], proposal.draw(negative_key, NEGATIVES)])
    return -jax.nn.log_softmax(-model.mapping_energy(instruction, vectors) - proposal.log_density(vectors))[0]


def _complete(model: ConceptModel, instruction: Array, proposal: Proposal, row: Labels, key: Array) -> Array:
    """A full vector of 0 and 1 for a row: fractions are rounded at random, and the model fills the unknown cells."""
    round_key, draw_key, pick_key = jax.random.split(key, 3)
    rounded = model.space.draw(round_key, model.space.fix(model.constants.means, row))
    proposal = proposal.without(row.known)
    draws = proposal.draw(draw_key, COMPLETIONS)
    vectors = model.space.fix(draws, Labels(rounded, row.known))
    scores = -model.mapping_energy(instruction, vectors) - proposal.log_density(draws)
    return vectors[jax.random.categorical(pick_key, jax.lax.stop_gradient(scores))]


def _flipped_loss(model: ConceptModel, label: Array, row: Labels, key: Array) -> Array:
    """The paper's estimate (App. D): the sum runs over all classes, the row and two copies with 30% flipped."""
    positive = model.space.fix(model.constants.means, row)
    flipped = jax.random.bernoulli(key, PAPER_FLIPPED, (PAPER_NEGATIVES, len(positive)))
    vectors = jnp.concatenate([positive[None], jnp.where(flipped, 1 - positive, positive)])
    energies = jax.vmap(model.mapping_energy, (0, None))(model.constants.instructions, vectors)
    return energies[label, 0] + jax.nn.logsumexp(-energies)
