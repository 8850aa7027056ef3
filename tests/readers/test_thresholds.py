"""Concepts that count from thresholds of their own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.readers.thresholds import rescaled

VOCABULARY, THRESHOLDS = parse_concepts(["a|b", "c", "d"]), st.floats(0.5, 0.9999)


@given(st.integers(0, 1000), THRESHOLDS, THRESHOLDS)
def test_a_threshold_moves_its_own_trait_alone_and_a_whole_group_stays_whole(seed, grouped, lone):
    rng = np.random.default_rng(seed)
    seen = np.column_stack([rng.dirichlet([0.3, 0.3], 50), rng.beta(0.3, 0.3, (50, 2))])
    counted = rescaled(seen, VOCABULARY, {"a": grouped, "c": lone})
    np.testing.assert_array_equal(counted[:, [0, 2]] > 0.5, seen[:, [0, 2]] > [grouped, lone])
    np.testing.assert_array_equal(counted[:, 3], seen[:, 3])
    assert counted[:, :2].sum(1) == pytest.approx(1)


def test_an_image_that_was_not_read_stays_so():
    assert np.isnan(rescaled(np.full((1, 4), np.nan), VOCABULARY, {"a": 0.9, "c": 0.9})).all()
