"""How well probabilities agree with labels."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import betaincinv, logit

from ecdm_jax.concepts import Labels

ProbabilityArray = Float[np.ndarray, "pictures concepts"]

SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


class Interval(NamedTuple):
    low: float
    high: float


def exact_interval(count: float, total: float, tail: float) -> Interval:
    """Clopper and Pearson's interval for a rate, with the probability `tail` on each side."""
    low = betaincinv(count, total - count + 1, tail) if count > 0 else 0
    high = betaincinv(count + 1, total - count, 1 - tail) if count < total else 1
    return Interval(float(low), float(high))


@dataclasses.dataclass(frozen=True)
class ConfusionCounts:
    """A reader's record on one concept: held-out images by true label and by reading. Rates are None with no images."""

    hits: int
    misses: int
    false_alarms: int
    rejections: int
    auroc: float | None

    @classmethod
    def per_concept(cls, probabilities: ProbabilityArray, labels: Labels) -> list["ConfusionCounts"]:
        scores = []
        for column, values, known in zip(probabilities.T, labels.values.T, labels.known.T, strict=True):
            truth, said = values[known] > 0.5, column[known] > 0.5
            cells = (truth & said, truth & ~said, ~truth & said, ~truth & ~said)
            hits, misses, false_alarms, rejections = (int(cell.sum()) for cell in cells)
            scores.append(cls(hits, misses, false_alarms, rejections, auroc(column[known], truth)))
        return scores

    @property
    def images(self) -> int:
        return self.hits + self.misses + self.false_alarms + self.rejections

    @property
    def accuracy(self) -> float | None:
        return (self.hits + self.rejections) / self.images if self.images else None

    @property
    def accuracy_interval(self) -> Interval | None:
        return exact_interval(self.hits + self.rejections, self.images, 0.025) if self.images else None

    @property
    def majority(self) -> float | None:
        """The accuracy of always giving the commoner answer."""
        present = self.hits + self.misses
        return max(present, self.images - present) / self.images if self.images else None


def auroc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The chance that a present case outranks an absent one; None unless there are both."""
    present, absent = int(truth.sum()), int((~truth).sum())
    if not (present and absent):
        return None
    # Not mannwhitneyu: every reading reports this figure, and scipy.stats takes a second to load.
    beaten = sum(np.searchsorted(np.sort(scores[~truth]), scores[truth], side) for side in SIDES)
    return float(np.sum(beaten) / (2 * present * absent))  # a tie counts half


def calibration_error(probabilities: np.ndarray, truth: np.ndarray, bins: int = 10) -> float:
    """The gap between stated probability and observed rate, averaged over bins of equal width by their size."""
    places = np.minimum(probabilities * bins, bins - 1).astype(int).ravel()
    return float(np.abs(np.bincount(places, (probabilities - truth).ravel())).sum() / places.size)


def logits(probabilities: np.ndarray, floor: float = 1e-4) -> np.ndarray:
    """They stay finite, as no probability is taken to be nearer to 0 or 1 than `floor`."""
    return logit(probabilities.clip(floor, 1 - floor))
