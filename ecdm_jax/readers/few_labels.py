"""Improve on the words with labels: ridge regression that starts from the words' answer, then Platt scaling."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from ecdm_jax.concepts import Labels
from ecdm_jax.encoders.cache import flatten
from ecdm_jax.readers.probe import Ridge, ridge
from ecdm_jax.readers.scoring import ProbabilityArray, logits

Parts = Sequence[Float[np.ndarray, "pictures _parts _width"]]  # each encoder's features

# Labels are fitted as -1 and 1, and the encoders' features are scaled to a total variance of 1.
WORDS_MEAN = 0.14  # the weight of a concept's own word logit, before any label is seen
WORDS_VARIANCE = 0.08  # the prior variance of the weights of all the word logits together
PENALTY = 0.6
PLATT_MEAN, PLATT_PRECISION = np.array([3.0, 0.0]), np.array([0.5, 1.0])  # the prior on the slope and the bias
FOLDS = 10
FLOOR = 3e-4  # of the words' probabilities


@dataclasses.dataclass(frozen=True)
class FewLabels:
    scales: Float[np.ndarray, " features"]
    regression: Ridge
    platt: Float[np.ndarray, "concepts 2"]
    held_out: ProbabilityArray  # for the labelled images, each as if its own label were unknown

    @classmethod
    def fit(cls, parts: Parts, words: ProbabilityArray, labels: Labels) -> "FewLabels":
        """`words` are the probabilities from words alone. An unknown label is left out of its concept's fit."""
        scales, prior = _scales(parts, words.shape[1]), WORDS_MEAN * logits(words, FLOOR)
        targets = 2 * labels.values - 1 - prior
        regression = ridge(_joined(parts, words) * scales, targets, labels.known, np.array([PENALTY]))
        scores, platt, held_out = regression.left_out + prior, [], np.zeros(words.shape)
        for k, rows in enumerate(map(np.flatnonzero, labels.known.T)):
            platt.append(_fit_platt(scores[rows, k], labels.values[rows, k]))
            for fold in range(min(FOLDS, len(rows))):
                tested, others = rows[fold::FOLDS], np.delete(rows, slice(fold, None, FOLDS))
                slope, bias = _fit_platt(scores[others, k], labels.values[others, k])
                held_out[tested, k] = expit(slope * scores[tested, k] + bias)
        return cls(scales, regression, np.array(platt), held_out)

    def __call__(self, parts: Parts, words: ProbabilityArray) -> ProbabilityArray:
        scores = (_joined(parts, words) * self.scales) @ self.regression.weights + self.regression.intercepts
        return expit(self.platt[:, 0] * (scores + WORDS_MEAN * logits(words, FLOOR)) + self.platt[:, 1])


def _joined(parts: Parts, words: ProbabilityArray) -> Float[np.ndarray, "pictures features"]:
    return np.concatenate([flatten(parts), logits(words, FLOOR)], axis=1)


def _scales(parts: Parts, concepts: int) -> Float[np.ndarray, " features"]:
    """Each part of each encoder gets an equal share of the variance, and a maximum over patches gets two."""
    shares = [np.array([1, *[1, 2] * (features.shape[1] // 2)]) for features in parts]  # see `summarise`
    total = np.concatenate(shares).sum()
    scales = [
        np.sqrt(share / total / (features.var(0).sum(1) + 1e-9)).repeat(features.shape[2])
        for features, share in zip(parts, shares, strict=True)
    ]
    return np.concatenate([*scales, np.full(concepts, np.sqrt(WORDS_VARIANCE / max(concepts, 4)))])


def _fit_platt(scores: np.ndarray, truth: np.ndarray) -> Float[np.ndarray, " 2"]:
    """The slope and bias of a logistic regression, by Newton's method. The prior carries the first few labels."""
    design, weights = np.column_stack([scores, np.ones(len(scores))]), np.zeros(2)
    for _ in range(25):
        fitted = expit(design @ weights)
        gradient = design.T @ (fitted - truth) + PLATT_PRECISION * (weights - PLATT_MEAN)
        weights -= np.linalg.solve((design.T * fitted * (1 - fitted)) @ design + np.diag(PLATT_PRECISION), gradient)
    return np.array([max(weights[0], 0.1), weights[1]])
