"""Concepts that count from thresholds of their own."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.readers.thresholds import rescaled

VOCABULARY, THRESHOLDS = parse_concepts(["a|b", "c", "d"]), st.floats(0.0001, 0.9999)


@given(st.integers(0, 1000), THRESHOLDS, THRESHOLDS)
def test_a_concept_counts_from_its_threshold_and_no_rival_gains(seed, grouped, lone):
    rng = np.random.default_rng(seed)
    seen = np.column_stack([rng.dirichlet([0.3, 0.3], 50), rng.beta(0.3, 0.3, (50, 2))])
    counted = rescaled(seen, VOCABULARY, {"a": grouped, "c": lone})
    np.testing.assert_array_equal(counted[:, [0, 2]] > 0.5, seen[:, [0, 2]] > [grouped, lone])
    np.testing.assert_array_equal(counted[:, 3], seen[:, 3])
    assert (counted[:, 1] <= seen[:, 1]).all()
    assert counted[:, :2].sum(1).max() <= 1 + 1e-9


def test_an_image_that_was_not_read_stays_so():
    assert np.isnan(rescaled(np.full((1, 4), np.nan), VOCABULARY, {"a": 0.9, "c": 0.9})).all()
