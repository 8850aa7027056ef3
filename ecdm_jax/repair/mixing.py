"""A correction can overshoot by far. Each LoRA is the last one trained a little further, so their weights can be mixed.

A mix's rates are about that mix of theirs. So a share that one LoRA lacks and another exceeds needs no more training.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from ecdm_jax.repair.correcting import Measurement
from ecdm_jax.repair.examples import TrainingSet
from ecdm_jax.runtime import hosts
from ecdm_jax.weights.lora import LoraParams

MIXES = 2  # that are measured, at most
WORTH_MEASURING = 0.6  # the miss that a mix promises, as a share of the least so far


class Candidate(NamedTuple):
    params: LoraParams
    measurements: Sequence[Measurement]  # of each mended prompt

    @property
    def miss(self) -> float:
        return sum(measurement.worst_miss for measurement in self.measurements)


def nearest(
    trained: Sequence[Candidate], sets: Sequence[TrainingSet], measure: Callable[[LoraParams, TrainingSet], Measurement]
) -> Candidate:
    """Of the trained LoRAs and, if those all miss, of some mixes."""
    candidates = list(trained)
    for _ in range(MIXES):
        best = _least_missing(candidates)
        misses = any(each.is_worth_correcting(x) for each, x in zip(sets, best.measurements, strict=True))
        if not hosts.agreed(int(misses)):
            break
        mix = _best_mix(candidates)
        if not hosts.agreed(int(mix.miss < WORTH_MEASURING * best.miss)):
            break
        candidates.append(Candidate(mix.params, [measure(mix.params, each) for each in sets]))
    return _least_missing(candidates)


def _least_missing(candidates: Sequence[Candidate]) -> Candidate:
    return candidates[hosts.agreed(int(np.argmin([each.miss for each in candidates])))]


def _best_mix(candidates: Sequence[Candidate]) -> Candidate:
    """With the rates that it should have. The nearer LoRAs are preferred, as a rate is only linear close by."""
    rates = np.array([[x.rates for x in each.measurements] for each in candidates])
    misses = np.array([each.miss for each in candidates])

    def expected(weights: np.ndarray) -> list[Measurement]:
        mixed = np.tensordot(weights, rates, 1)
        return [Measurement(x.aims, own, x.count) for x, own in zip(candidates[0].measurements, mixed, strict=True)]

    def loss(weights: np.ndarray) -> float:
        return sum((x.missing**2).sum() for x in expected(weights)) + 0.01 * weights @ misses**2

    start, whole = np.full(len(candidates), 1 / len(candidates)), {"type": "eq", "fun": lambda x: x.sum() - 1}
    weights = minimize(loss, start, bounds=[(0, 1)] * len(start), constraints=whole, tol=1e-10).x.astype(np.float32)
    params = jax.tree.map(lambda *each: np.tensordot(weights, np.stack(each), 1), *(x.params for x in candidates))
    return Candidate(params, expected(weights))
