"""The instruction y, and the distribution of the concepts that go with it (Eq. 11 and 18)."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key
from scipy.special import logsumexp, softmax

from ecdm_jax.concepts import Labels
from ecdm_jax.config.data import fill_template
from ecdm_jax.energy.inference import EXACT_UP_TO, Evidence, Query, descend, fresh_draw, weighted_vectors
from ecdm_jax.errors import InputError
from ecdm_jax.tasks.common.loaded_run import LoadedRun

log = logging.getLogger(__name__)

CHAINS, FEWEST_CHAINS = 1024, 64  # in all, and for each class
PICK_STREAM, REDRAW_STREAM = 2**31 - 1, 2**31 - 2  # of an example's key. The sampler's noise takes the first ones


@dataclasses.dataclass(frozen=True)
class Instruction:
    """y in the paper: a class, a free prompt, or neither, which stands for all classes in their training shares."""

    label: int | None = None
    prompt: str | None = None

    @classmethod
    def of(cls, trained: LoadedRun, class_name: str | None = None, prompt: str | None = None) -> "Instruction":
        if class_name is not None and prompt is not None:
            raise InputError("Give a class or a prompt, not both.")
        if class_name is not None:
            return cls(trained.vocabulary.class_index(class_name))
        return cls(None if prompt is None else trained.vocabulary.class_in(prompt), prompt)

    def class_name(self, trained: LoadedRun) -> str | None:
        return None if self.label is None else trained.vocabulary.classes[self.label]

    def text(self, trained: LoadedRun, template: str | None = None) -> str:
        """The prompt for a text-to-image model."""
        if self.prompt is not None:
            return self.prompt
        return fill_template(template or trained.config.data.prompt_template, self.class_name(trained) or "")


@dataclasses.dataclass(frozen=True)
class Distribution:
    """Weighted concept vectors, each with the class that it was drawn for."""

    vectors: Float[np.ndarray, "count concepts"]
    weights: Float[np.ndarray, " count"]
    labels: Int[np.ndarray, " count"]  # -1 for no class
    marginals: Float[np.ndarray, " concepts"]
    redraw: dict[int, Callable[..., Any]]  # for each class, where `vectors` are only a sample of a large space

    def draw(self, keys: Key[Array, " batch"]) -> tuple[Float[np.ndarray, "batch concepts"], Int[np.ndarray, " batch"]]:
        """One independent concept vector for each key, and its class."""
        uniform = np.asarray(jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, PICK_STREAM)))(keys))
        cumulative = np.cumsum(self.weights)
        picks = np.searchsorted(cumulative, uniform * cumulative[-1], side="right")
        vectors, labels = self.vectors[picks], self.labels[picks]
        if self.redraw:
            own = jax.vmap(jax.random.fold_in, (0, None))(keys, REDRAW_STREAM)
            vectors = np.stack([self.redraw[y](x, key) for y, x, key in zip(labels, vectors, own, strict=True)])
        return vectors, labels


def query(trained: LoadedRun, instruction: Instruction, settings: Labels, evidence: Evidence | None = None) -> Query:
    """For one class or one prompt."""
    constants = trained.model.constants
    if instruction.label is None and instruction.prompt is not None and trained.vocabulary.classes:
        log.warning("The prompt names none of the run's classes, so its concepts are extrapolated from its embedding.")
        pooled = constants.prototypes.reshape(-1, len(constants.means))
        prototypes = pooled[np.linspace(0, len(pooled) - 1, constants.prototypes.shape[1]).astype(int)]
        return Query(jnp.asarray(trained.backbone.pool([instruction.prompt])[0]), prototypes, settings, evidence)
    label = instruction.label or 0
    return Query(constants.instructions[label], constants.prototypes[label], settings, evidence)


def infer(
    trained: LoadedRun, instruction: Instruction, settings: Labels, evidence: Evidence | None = None
) -> Distribution:
    """With no instruction, each class counts by p(y) p(settings, evidence | y)."""
    model, key = trained.model, jax.random.key(0)
    options, shares = [instruction], np.ones(1)
    if instruction == Instruction() and trained.vocabulary.classes:
        shares = np.asarray(model.constants.class_shares)
        options = [Instruction(label) for label in range(len(shares))]
    chains = max(CHAINS // len(options), FEWEST_CHAINS)
    conditioned = settings.known.any() or evidence is not None

    parts: list[tuple[Any, ...]] = []
    redraw: dict[int, Callable[..., Any]] = {}
    for option, share in zip(options, shares, strict=True):
        asked = query(trained, option, settings, evidence)
        label = -1 if option.label is None else option.label
        if trained.config.inference.concepts == "descent":
            marginals = np.asarray(descend(model, asked))
            vectors, log_weights = marginals[None], np.zeros(1)
        else:
            vectors, log_weights, marginals = jax.device_get(weighted_vectors(model, asked, key, chains))
            free = log_weights
            if conditioned and len(options) > 1:
                free = weighted_vectors(model, query(trained, option, trained.vocabulary.settings()), key, chains)[1]
            log_weights = log_weights.astype(float) - logsumexp(free)
            if model.space.size > EXACT_UP_TO:
                redraw[label] = functools.partial(fresh_draw, model, asked)
        parts.append((vectors, log_weights + np.log(share), np.full(len(vectors), label), marginals[None]))
    pooled, scores, labels, rates = (np.concatenate(column) for column in zip(*parts, strict=True))
    marginals = softmax([logsumexp(part[1]) for part in parts]) @ rates
    return Distribution(pooled, softmax(scores), labels, marginals.clip(0, 1).round(7), redraw)
