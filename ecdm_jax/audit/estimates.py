"""The second stage of an audit: from a reader's answers to the true rate of a concept, with a 95% interval."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Rate
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.scoring import ConfusionCounts, exact_interval

DRAWS = 20_000


class Estimate(NamedTuple):
    estimate: float | None
    low: float
    high: float


def estimate(readings: Readings, concept: str, record: Record) -> Rate:
    """The rate is corrected for the reader's errors, if those were measured on a person's labels."""
    seen, count, labelled = int(readings.shown(concept).sum()), readings.count, record.basis == "labels"
    return Rate(
        class_name=readings.class_name,
        concept=concept,
        expected=None,
        observed=seen / count if count else None,
        count=count,
        **(from_record(seen, count, record.score) if labelled else from_count(seen, count))._asdict(),
        basis="record" if labelled else "words",
        verdict="measured",
    )


def from_count(seen: int, count: int) -> Estimate:
    """Takes the reader at its word: the interval covers the choice of pictures, and not the reader's errors."""
    return Estimate(seen / count if count else None, *exact_interval(seen, count, 0.025))


def from_record(seen: int, count: int, score: ConfusionCounts) -> Estimate:
    """Rogan and Gladen's correction: a reader with hit rate s and false alarm rate f says yes to f + r (s - f).

    The interval joins the exact intervals of all three shares, by Fay's melding: each end comes from random draws of
    the shares, on their less favourable sides.
    """
    if not count:
        return Estimate(None, 0.0, 1.0)
    counts = np.array([(seen, count - seen), (score.hits, score.misses), (score.false_alarms, score.rejections)])
    low, high = np.quantile(_rates(counts, end=0), 0.025), np.quantile(_rates(counts, end=1), 0.975)
    if (low, high) == (0, 1) or score.hits * score.rejections <= score.misses * score.false_alarms:  # mere chance
        return Estimate(seen / count, 0.0, 1.0)
    said, hits, alarms = counts[:, 0] / counts.sum(1)
    rate = float(np.clip((said - alarms) / (hits - alarms), 0, 1))
    return Estimate(rate, min(float(low), rate), max(float(high), rate))


def _rates(counts: Int[np.ndarray, "3 2"], end: int) -> Float[np.ndarray, " draws"]:
    """Draws of the true rate, for the low end (0) or the high end (1). Each share gets one more case against it."""
    yes, no = (counts + np.eye(2)[[1 - end, end, end]] + 1e-9).T
    said, hits, alarms = np.random.default_rng(0).beta(yes, no, (DRAWS, 3)).T
    return np.where(hits > alarms, (said - alarms) / np.maximum(hits - alarms, 1e-9), end).clip(0, 1)
