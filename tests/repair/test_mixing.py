"""Mixes of a repair's LoRAs. Here a LoRA is two numbers, and its rates are a bent function of them."""

from unittest import mock

import numpy as np
import pytest
from scipy.special import expit, logit

from ecdm_jax.repair.correcting import Aims, Measurement
from ecdm_jax.repair.mixing import Candidate, nearest

AIM = np.array([0.5, 0.3])
TRAINING = mock.Mock(is_worth_correcting=lambda measurement: measurement.worst_miss > 0.03)


def measure(params, _):
    return Measurement(Aims(AIM, AIM), expit(params["layer"]), 128)


def with_rates(*rates):
    params = {"layer": logit(np.array(rates))}
    return Candidate(params, [measure(params, None)])


def test_loras_that_miss_on_both_sides_are_mixed_into_one_that_hits():
    best = nearest([with_rates(0.5, 0.2), with_rates(0.45, 0.6), with_rates(0.55, 0.08)], [TRAINING], measure)
    assert expit(best.params["layer"]) == pytest.approx(AIM, abs=0.03)


@pytest.mark.parametrize("rates", [(0.1, 0.2), (0.5, 0.29), (0.2,)])
def test_nothing_is_mixed_if_a_lora_hits_or_all_fall_short(rates):
    trained = [with_rates(0.5, rate) for rate in rates]
    assert nearest(trained, [TRAINING], lambda *_: pytest.fail("a mix was measured")) is trained[-1]


def test_a_mix_that_measures_worse_is_not_kept():
    trained = [with_rates(0.5, 0.6), with_rates(0.5, 0.2)]
    assert nearest(trained, [TRAINING], lambda *_: with_rates(0.1, 0.9).measurements[0]) is trained[1]
