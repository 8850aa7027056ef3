"""Inference over c against enumeration, slopes against finite differences, and the fitted parts of the reader."""

import copy
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Method
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.inference import ConceptEvidence, descend, fresh_draw, weighted_vectors
from ecdm_jax.energy.matching import read_by_matching
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.readers.masked import Likelihood
from ecdm_jax.readers.probe import PENALTIES, Probe
from ecdm_jax.readers.scoring import auroc, calibration_error
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.tasks.prior import ConceptPrior, Instruction
from ecdm_jax.training.calibration import fit_calibrator

SETTINGS = [{}, {"light base": 0}, {"red top": 0}, {"green top": 1, "coin": 0}]


@pytest.fixture(scope="module")
def trained(toy_run):
    return LoadedRun(toy_run)


def boltzmann(trained, label, settings):
    """All 2^K vectors, the invalid ones struck out. Returns them with p(c, settings | y)."""
    vectors = np.array([c for c in itertools.product((0.0, 1.0), repeat=5) if sum(c[:3]) == 1], np.float32)
    mass = jax.nn.softmax(
        -trained.model.mapping_energy(trained.model.constants.instructions[label], jnp.asarray(vectors))
    )
    values, known = trained.vocabulary.settings(settings)
    return vectors, np.asarray(mass) * (vectors == values)[:, known].all(1)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("exact_up_to", [100, 0], ids=["listed", "closed form or sampled"])
@pytest.mark.parametrize("observed", [False, True])
def test_eq_18_matches_enumeration(trained, settings, exact_up_to, observed):
    """The evidence is a noisy look at two sums of the concepts, and its likelihood comes from SciPy."""
    asked = trained.prior.query(Instruction(0), trained.vocabulary.settings(settings))
    vectors, mass = boltzmann(trained, 0, settings)
    if observed:
        sums, seen, noise = np.array([[1, 0, 0, -1, 0], [0, 1, 0, 0, -1]], np.float32), np.array([0.6, 0.4]), 0.8
        asked = asked.replace(
            evidence=ConceptEvidence(jnp.asarray(seen @ sums / noise**2), jnp.asarray(sums.T @ sums / noise**2))
        )
        mass = mass * norm.pdf(seen, vectors @ sums.T, noise).prod(1)
    found, log_weights, marginals = weighted_vectors(trained.model, asked, jax.random.key(0), 4096, exact_up_to)
    expected, sampled = mass @ vectors / mass.sum(), observed and not exact_up_to
    np.testing.assert_allclose(jax.nn.softmax(log_weights) @ found, expected, atol=0.03)
    np.testing.assert_allclose(marginals, expected, atol=0.03 if sampled else 1e-5)

    keys = jax.random.split(jax.random.key(1), 4096)
    pooled = jax.random.choice(jax.random.key(2), found, (4096,), p=jax.nn.softmax(log_weights))
    fresh = jax.vmap(fresh_draw, (None, None, 0, 0))(trained.model, asked, pooled, keys)
    np.testing.assert_allclose(fresh.mean(0), expected, atol=0.03)


@pytest.mark.parametrize(("network", "count"), [("mixture", 1100), ("mlp", 300)])
def test_draws_from_a_large_space_come_from_no_fixed_pool(trained, network, count):
    """Untrained, a model of 40 concepts is near uniform, so independent draws do not repeat."""
    large, halves = copy.copy(trained), jnp.full(40, 0.5)
    large.vocabulary = Vocabulary(tuple(map(str, range(40))), trained.vocabulary.classes)
    constants = trained.model.constants.replace(means=halves, prototypes=jnp.tile(halves, (2, 32, 1)))
    model = ConceptModel.assemble(None, constants, large.vocabulary, Method(mapping_network=network), ())
    large.model = model.initialised(jax.random.key(0), jax.random.normal(jax.random.key(1), (2, 40, 24)))
    distribution = ConceptPrior(large.model, large.vocabulary, None).infer(
        Instruction(0), large.vocabulary.settings({"7": 1})
    )
    vectors, _ = distribution.draw(example_keys(0, jnp.arange(count)))
    assert len(np.unique(vectors, axis=0)) == count
    assert vectors[:, 7].all()
    np.testing.assert_array_equal(distribution.draw(example_keys(0, jnp.array([5])))[0][0], vectors[5])


@pytest.mark.parametrize("settings", [*SETTINGS, {"red top": 0.4, "coin": 0.3}])
def test_the_closed_form_is_the_sum_over_all_vectors(trained, settings):
    model, asked = trained.model, trained.prior.query(Instruction(1), trained.vocabulary.settings(settings))
    listed, closed = (weighted_vectors(model, asked, jax.random.key(0), 4096, limit) for limit in (100, 0))
    assert float(jax.nn.logsumexp(closed[1]) - jax.nn.logsumexp(listed[1])) == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(closed[2], listed[2], atol=1e-5)


@pytest.mark.parametrize("settings", SETTINGS)
def test_with_no_class_the_settings_say_which_class_is_likely(trained, settings):
    shares = np.asarray(trained.model.constants.class_shares)
    mass = sum(share * boltzmann(trained, label, settings)[1] for label, share in enumerate(shares))
    expected = mass @ boltzmann(trained, 0, {})[0] / mass.sum()
    np.testing.assert_allclose(
        trained.prior.infer(Instruction(), trained.vocabulary.settings(settings)).marginals, expected, atol=1e-4
    )


def test_descent_finds_the_mode(trained):
    vectors, mass = boltzmann(trained, 1, {})
    found = descend(trained.model, trained.prior.query(Instruction(1), trained.vocabulary.settings()))
    np.testing.assert_allclose(found, vectors[mass.argmax()], atol=0.1)


def test_slopes_match_finite_differences(trained):
    model, grid = trained.model, trained.fitted.grid
    latents = jnp.asarray(trained.reader.examples(2).latents[:1], jnp.float32)
    steps = 0.05 * jnp.concatenate([jnp.eye(5), -jnp.eye(5)])
    energies = sum(
        jax.jit(concept_energy)(
            model, trained.generator.diffusion, latents.repeat(10, 0), model.constants.means + steps,
            jnp.full(10, grid.timesteps[0]), sign * grid.noise[:1].repeat(10, 0),
        )
        for sign in (1, -1)
    )  # fmt: skip
    slopes = trained.reader.energy_features.slopes(np.asarray(latents))[0, :, 0]
    rounding = 4 * np.spacing(np.float32(energies.max())) / 0.2
    assert np.abs(slopes).max() > 5 * rounding
    np.testing.assert_allclose(slopes, (energies[5:] - energies[:5]) / 0.2, atol=rounding + 0.03 * np.abs(slopes).max())


def test_matching_recovers_the_concepts_that_a_model_used(trained):
    model, diffusion = trained.model, trained.generator.diffusion
    used = jnp.array([[0, 0, 1, 1, 1], [1, 0, 0, 0, 1]], jnp.float32)
    latents, path = jnp.asarray(trained.reader.examples(2).latents, jnp.float32), diffusion.schedule.timesteps(4)
    contexts = model.conditioning(used), model.empty
    found = read_by_matching(model, diffusion, diffusion, latents, *contexts, path, 0)
    gap, before = (
        jnp.abs(model.context(c) - model.context(used)).mean()
        for c in (jnp.asarray(found), model.constants.means[None])
    )
    assert gap < 0.5 * before


@pytest.mark.parametrize("width", [5, 60])
def test_left_out_predictions_match_refitting(width):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, width))
    values = (features[:, :1] + rng.normal(size=(30, 1)) > 0).astype(float)
    probe, left_out = Probe.fit(features, Labels(values, np.ones((30, 1), bool)))
    design = np.c_[(features - features.mean(0)) / features.std(0), np.ones(30)]

    def ridge(rows, penalty):
        inputs, targets = design[rows], values[rows] - values.mean()
        return design @ np.linalg.solve(inputs.T @ inputs + penalty * np.diag([1] * width + [0]), inputs.T @ targets)

    slow = {p: np.array([ridge(np.arange(30) != i, p)[i] for i in range(30)]) for p in PENALTIES}
    best = min(slow, key=lambda p: ((slow[p] + values.mean() - values) ** 2).sum())
    np.testing.assert_allclose(left_out, slow[best], atol=1e-4)
    np.testing.assert_allclose(probe(features), ridge(slice(None), best), atol=1e-4)


def test_the_calibrator_recovers_true_probabilities_and_skips_unknown_cells():
    rng, space = np.random.default_rng(0), ConceptSpace.of(Vocabulary(tuple("abcd"), groups=(tuple("abc"),)))
    features = rng.normal(size=(4000, 4, 2)).astype(np.float32)
    truth = space.from_logits(jnp.asarray(2 * features[..., 0] - 1))
    known = (rng.random((4000, 1)) < 0.7).repeat(4, 1)
    labels = Labels(np.asarray(space.draw(jax.random.key(0), truth)) * known, known)
    assert np.abs(fit_calibrator(space, space.uniform(), features, labels)(space, features) - truth).mean() < 0.015


def test_an_output_that_echoes_another_concept_is_no_evidence():
    rng = np.random.default_rng(0)
    visible = rng.random(2000) < 0.5
    concepts = np.c_[visible, visible ^ (rng.random(2000) < 0.1)].astype(float)
    outputs = np.c_[visible, 0.8 * visible] + rng.normal(0, 0.1, (2000, 2))
    evidence = Likelihood.fit(outputs, concepts, np.zeros(2000, int), 1).evidence(np.array([1, 0.8]), 0)
    neither, first, both = evidence(jnp.array([[0.0, 0], [1, 0], [1, 1]]))
    assert first - neither > 20
    assert abs(both - first) < 0.3


def test_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    scores, truth = rng.integers(5, size=80) / 4, rng.random(80) < 0.4
    pairs = np.sign(scores[truth][:, None] - scores[~truth])
    assert auroc(scores, truth) == pytest.approx((pairs.mean() + 1) / 2)
    assert calibration_error(np.array([0.9, 0.9, 0.2, 0.2]), np.array([1, 0, 0, 0])) == pytest.approx(0.3)
