"""Statistics of a set of images' features. With Inception's features they are FID, KID and the Inception Score."""

import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

Features = Float[np.ndarray, "_images features"]


def frechet_distance(first: Features, second: Features) -> float | None:
    """With covariances A'A and B'B, the trace of their product's root is the sum of the singular values of AB'.

    That needs no matrix root, so the result is real and finite with fewer images than features.
    """
    if min(len(first), len(second)) < 2:
        return None
    a, b = ((x - x.mean(0, float)) / np.sqrt(len(x) - 1) for x in (first, second))
    if min(len(a), len(b)) > a.shape[1]:  # the same covariances, from fewer rows
        a, b = (np.asarray(np.linalg.qr(x, "r")) for x in (a, b))
    spread = (a**2).sum() + (b**2).sum() - 2 * np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return float(max(((first.mean(0, float) - second.mean(0, float)) ** 2).sum() + spread, 0))


def kernel_distance(first: Features, second: Features) -> float | None:
    """The unbiased squared MMD under the cubic kernel, over all pairs. It can be below 0."""
    if min(len(first), len(second)) < 2:
        return None

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a.astype(float) @ b.T / a.shape[1] + 1) ** 3

    within = sum(kernel(x, x).mean(where=~np.eye(len(x), dtype=bool)) for x in (first, second))
    return float(within - 2 * kernel(first, second).mean())


def class_score(probabilities: Float[np.ndarray, "images classes"]) -> float:
    """exp of the mean KL(p(y | x) || p(y)). The set is not cut into splits, so its order does not matter."""
    return float(np.exp(rel_entr(probabilities, probabilities.mean(0, float)).sum(1).mean()))
