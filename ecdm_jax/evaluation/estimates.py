"""Figures with their 95% intervals. Images are the independent units: the concepts of one image are not."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from ecdm_jax.concepts import Labels

GROUPS = 8  # that the jackknife leaves out in turn


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    images: int

    def within(self, least: float, most: float = np.inf) -> "Estimate":
        """With the interval cut to the values that the figure can take."""
        return self._replace(low=self.low and max(self.low, least), high=self.high and min(self.high, most))


def _around(value: float, error: float, units: int, count: int) -> Estimate:
    margin = float(stdtrit(units - 1, 0.975) * error)
    return Estimate(float(value), float(value - margin), float(value + margin), count)


def mean(values: np.ndarray) -> Estimate:
    """Student's interval. NaN marks an image that has no say. For a paired comparison, pass the differences."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else None, None, None, len(values))
    return _around(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values), len(values))


def rate(values: np.ndarray) -> Estimate:
    """The mean of scores from 0 to 1, with Gaffke's interval. Where each score is 0 or 1, it is Clopper and Pearson's.

    Each end is a quantile of the Bayesian bootstrap of the scores and one more: a 0 for the low end, and a 1 for the
    high end. So a perfect score has an interval of some width, and a worse score has a lower one.
    """
    values = values[~np.isnan(values)]
    if not len(values):
        return Estimate(None, None, None, 0)
    ends = (_bootstrap_quantile(np.append(values, extra), level) for extra, level in ((0, 0.025), (1, 0.975)))
    return Estimate(float(values.mean()), next(ends), next(ends), len(values))


def _bootstrap_quantile(values: np.ndarray, level: float) -> float:
    """From the beta distribution that has the bootstrap's mean and variance."""
    centre, variance = values.mean(dtype=float), values.var(dtype=float) / (len(values) + 1)
    if variance == 0:
        return float(centre)
    size = centre * (1 - centre) / variance - 1
    return float(betaincinv(size * centre, size * (1 - centre), level))


def jackknife(statistic: Callable[..., float | None], *arrays: np.ndarray) -> Estimate:
    """For a statistic of whole sets. Each array loses the same share of its rows. It covers noise, not bias."""
    count = len(arrays[0])
    value, groups = statistic(*arrays), min(GROUPS, count)
    parts = [statistic(*(x[np.arange(len(x)) % groups != g] for x in arrays)) for g in range(groups) if count > 2]
    if value is None or not parts or None in parts:
        return Estimate(value, None, None, count)
    return _around(value, np.sqrt((groups - 1) * np.var(np.array(parts))), groups, count)


def agreement(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    """For each image, the share of its known concepts that are on the right side of 0.5."""
    right, known = ((probabilities > 0.5) == (labels.values > 0.5)) & labels.known, labels.known.sum(1)
    return np.where(known > 0, right.sum(1) / known.clip(1), np.nan)


def class_hits(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each image, whether its class is the likeliest. With one class or none, there is nothing to score."""
    return np.where((classes >= 0) & (probabilities.shape[1] > 1), probabilities.argmax(1) == classes, np.nan)


def row(method: str, **estimates: Estimate) -> dict[str, Any]:
    """One line of a table, as JSON: each figure under its name, and their intervals and counts beside them."""
    return {
        "method": method,
        **{name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "counts": {name: estimate.images for name, estimate in estimates.items()},
    }
