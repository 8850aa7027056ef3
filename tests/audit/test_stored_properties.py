"""Whatever an audit holds comes back from its folder unchanged."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from written_readings import VOCABULARY, audit, checks_of, crest, readings, with_plan

from ecdm_jax import Audit
from ecdm_jax.audit.expectations import Expectation, Statement
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.audit.readings import SetAside
from ecdm_jax.audit.store import Store
from ecdm_jax.config import Model, Sampling

RATES, TEXT = st.floats(0, 1), st.text(max_size=12)
STATEMENTS = st.builds(
    Statement,
    st.sampled_from([None, "Jay"]),
    st.sampled_from(VOCABULARY.concepts),
    st.builds(Expectation, st.floats(0, 0.5), st.floats(0.5, 1), st.just("table"), st.booleans(), st.just(0.05)),
)
PROVENANCES = st.builds(
    Provenance,
    subject=st.none() | TEXT,
    caveats=st.dictionaries(st.sampled_from(VOCABULARY.concepts), TEXT),
    thresholds=st.none() | st.dictionaries(TEXT, st.dictionaries(st.sampled_from(VOCABULARY.concepts), RATES)),
    model=st.none() | st.builds(Model, st.just("owner/name"), clip_skip=st.sampled_from([None, 2])),
    sampling=st.none() | st.builds(Sampling, steps=st.integers(1, 50)),
    size=st.none() | st.tuples(st.integers(8, 1024), st.integers(8, 1024)),
    negative_prompt=st.none() | TEXT,
)


@settings(max_examples=15)
@given(RATES, st.lists(STATEMENTS, max_size=2), st.lists(st.booleans(), max_size=12), PROVENANCES, TEXT)
def test_an_audit_survives_its_folder(seen, stated, answers, provenance, text):
    ours = with_plan(readings(crest(12, seen)), provenance=provenance, set_aside=[SetAside(text, text)], notes=[text])
    made = audit(ours, stated=stated, checks=checks_of(ours, ours.rows(0), answers))
    with tempfile.TemporaryDirectory() as folder:
        Store(Path(folder)).save_all(made.stored)
        opened = Audit.load(folder)
    assert opened.rates == made.rates
    assert opened.notes == made.notes
    assert opened.provenance == provenance
    assert opened.set_aside == made.set_aside
    assert list(opened.criteria.expected.statements) == stated
    assert list(opened.criteria.verified.checks) == made.criteria.verified.checks
    assert opened.reader == made.reader
    assert (opened.readings.reading.probabilities == ours.reading.probabilities).all()
