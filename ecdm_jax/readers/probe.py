"""Linear probes: ridge regression from a frozen network's features to the concepts."""

from typing import NamedTuple

import numpy as np
from flax import struct
from jaxtyping import Bool, Float

from ecdm_jax.concepts import Labels

Features = Float[np.ndarray, "images features"]
Outputs = Float[np.ndarray, "images concepts"]

PENALTIES = np.geomspace(1, 1e6, 13)


class Ridge(NamedTuple):
    weights: Float[np.ndarray, "features concepts"]
    intercepts: Float[np.ndarray, " concepts"]
    left_out: Outputs  # each image's prediction by the fit to all the others


def ridge(
    inputs: Features, targets: Outputs, known: Bool[np.ndarray, "images concepts"], penalties: np.ndarray
) -> Ridge:
    """Each concept is fitted to the images in which it is known, with the penalty that is best by leave-one-out."""
    weights, intercepts = np.zeros((inputs.shape[1], targets.shape[1])), np.zeros(targets.shape[1])
    left_out = np.zeros(targets.shape)
    patterns, pattern_of = np.unique(known, axis=1, return_inverse=True)
    for pattern, rows in enumerate(patterns.T):
        if rows.sum() > 1:
            columns = pattern_of == pattern
            fit = _ridge(inputs[rows].astype(float), targets[np.ix_(rows, columns)], penalties)
            weights[:, columns], intercepts[columns] = fit.weights, fit.intercepts
            left_out[np.ix_(~rows, columns)] = inputs[~rows] @ fit.weights + fit.intercepts
            left_out[np.ix_(rows, columns)] = fit.left_out
    return Ridge(weights, intercepts, left_out)


def _ridge(inputs: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> Ridge:
    centre, means = inputs.mean(0), targets.mean(0)
    inputs, centred = inputs - centre, targets - means
    basis, powers = principal_rows(inputs)
    loadings = basis.T @ centred

    def errors(penalty: float) -> np.ndarray:
        kept = powers / (powers + penalty)
        leverage = np.minimum(basis**2 @ kept + 1 / len(inputs), 1 - 1e-9)[:, None]
        return (centred - basis @ (kept[:, None] * loadings)) / (1 - leverage)

    left_out_errors = np.stack([errors(penalty) for penalty in penalties])
    best = (left_out_errors**2).sum(1).argmin(0)
    weights = inputs.T @ (basis @ (loadings / (powers[:, None] + penalties[best])))
    return Ridge(
        weights, means - centre @ weights, targets - np.take_along_axis(left_out_errors, best[None, None], 0)[0]
    )


def principal_rows(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and squared singular values, rising, through the smaller of the two Gram matrices."""
    wide = len(inputs) <= inputs.shape[1]
    powers, vectors = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
    powers, vectors = powers[powers > 1e-6], vectors[:, powers > 1e-6]
    return (vectors if wide else inputs @ vectors / np.sqrt(powers)), powers


class Probe(struct.PyTreeNode):
    centre: Float[np.ndarray, " features"]
    weights: Float[np.ndarray, "features concepts"]

    def __call__(self, features: Features) -> Outputs:
        """How far each concept's prediction is from that of the average image."""
        return (features - self.centre) @ self.weights

    @classmethod
    def fit(cls, features: Features, labels: Labels) -> tuple["Probe", Outputs]:
        """On standardised features. Also returns what it gives for each of these images if that one is left out."""
        centre, spread = features.mean(0), features.std(0) + 1e-6
        fit = ridge((features - centre) / spread, labels.values, labels.known, PENALTIES)
        return cls(centre, (fit.weights / spread[:, None]).astype(np.float32)), fit.left_out - fit.intercepts
