"""The second stage of an audit: from a reader's answers to the true rate of a concept, with a 95% interval."""

from typing import NamedTuple

import numpy as np

from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Rate
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.scoring import ConfusionCounts, exact_interval

DRAWS = 4000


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

    The interval draws the three shares from their Jeffreys posteriors.
    """
    if not count:
        return Estimate(None, 0.0, 1.0)
    counts = np.array([(seen, count - seen), (score.hits, score.misses), (score.false_alarms, score.rejections)])
    said, hits, alarms = np.random.default_rng(0).beta(counts[:, 0] + 0.5, counts[:, 1] + 0.5, (DRAWS, 3)).T
    if np.quantile(hits - alarms, 0.025) <= 0:  # it may be no better than chance
        return Estimate(seen / count, 0.0, 1.0)
    low, high = np.quantile(((said - alarms) / (hits - alarms)).clip(0, 1), (0.025, 0.975))
    said, hits, alarms = counts[:, 0] / counts.sum(1)
    rate = float(np.clip((said - alarms) / (hits - alarms), 0, 1))
    return Estimate(rate, min(float(low), rate), max(float(high), rate))
