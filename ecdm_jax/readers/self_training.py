"""Adapt the words' answers to a whole data set, for training on it. Only here do images affect each other."""

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from ecdm_jax.readers.probe import Features, Probe, ridge
from ecdm_jax.readers.scoring import ProbabilityArray, logits

PENALTY = 0.01  # for each image and each feature
LARGEST_SHIFT = 1.0  # of a concept's threshold, in logits
FLOOR = 1e-6  # of the words' probabilities


def smoothing_probe(features: Features, words: ProbabilityArray) -> Probe:
    """A strongly penalised regression on the words' logits. It keeps what look-alike images agree on."""
    centre, spread, scores = features.mean(0), features.std(0) + 1e-6, logits(words, FLOOR)
    fit = ridge((features - centre) / spread, scores, np.ones(words.shape, bool), np.array([PENALTY * features.size]))
    return Probe(centre, fit.weights / spread[:, None])


def adapted(words: ProbabilityArray, smoothed: np.ndarray, free: Bool[np.ndarray, " concepts"]) -> ProbabilityArray:
    """`smoothed` on the words' scale. A `free` concept's threshold moves towards the gap between its two clusters."""
    scores = logits(words, FLOOR)
    scores = scores.mean(0) + (smoothed - smoothed.mean(0)) * scores.std(0) / (smoothed.std(0) + 1e-9)
    shift = np.zeros(len(free))
    for _ in range(30):  # soft 2-means
        present = expit(3 * (scores - shift))
        means = [(share * scores).sum(0) / (share.sum(0) + 1e-12) for share in (present, 1 - present)]
        shift = np.clip(np.mean(means, axis=0), -LARGEST_SHIFT, LARGEST_SHIFT) * free
    return expit(scores - shift)
