"""The energies as a library, a loss term of one's own, and the run that comes with the package."""

import functools
import itertools
import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from PIL import Image
from scipy.special import softmax

from ecdm_jax import ECDM, InputError, train
from ecdm_jax.config import Calibration
from ecdm_jax.runtime.runs import Run
from ecdm_jax.training.loss_term import term_name

KEY = jax.random.key(0)


def test_the_mapping_energy_gives_the_rates_of_a_class(ecdm):
    vectors = np.array([[*top, *rest] for top in np.eye(3) for rest in itertools.product((0, 1), repeat=2)])
    energies = ecdm.energies()
    by_name = jax.jit(lambda own, concepts: own.mapping("cold", concepts))(energies, vectors)
    np.testing.assert_allclose(softmax(-by_name) @ vectors, toy.values(ecdm.concepts("cold")), atol=1e-4)
    np.testing.assert_allclose(energies.mapping(np.zeros(12, int), vectors), by_name, atol=1e-5)
    for wrong in (("cool", vectors), (None, vectors), ("cold", vectors[0])):
        with pytest.raises(InputError):
            energies.mapping(*wrong)


def test_the_concept_energy_works_under_grad_and_vmap(ecdm):
    energies, latents = ecdm.energies(), ecdm.encode([toy.picture("red", 1), toy.picture("blue", 0, (30, 20))])
    concepts, step = jnp.full((2, 5), 0.4), 0.02 * jnp.eye(5)[3]
    energy = functools.partial(energies.concept, key=KEY, samples=2)
    each = jax.vmap(lambda x, c: energy(x[None], c[None])[0])(latents, concepts)
    np.testing.assert_allclose(each, energy(latents, concepts), rtol=1e-4)

    def total(params, concepts):
        return energies.replace(params=params).concept(latents, concepts, KEY, 2).sum()

    of_params, of_concepts = jax.grad(total, (0, 1))(energies.params, concepts)
    slopes = (energy(latents, concepts + step) - energy(latents, concepts - step)) / 0.04
    np.testing.assert_allclose(of_concepts[:, 3], slopes, rtol=0.05, atol=1e-3)
    assert np.abs(of_params["present"]).max() > 0
    assert [image.size for image in ecdm.decode(latents)] == [(toy.SIZE, toy.SIZE)] * 2


def shrinking(weight):
    return lambda energies, examples, key: weight * jnp.mean(energies.params["present"] ** 2)


def test_a_loss_term_is_trained_logged_and_remembered(toy_config, toy_run, tmp_path):
    config = replace(toy_config, steps=20, calibration=Calibration(1, 32, 32, 8))
    run = train(config, tmp_path, loss=shrinking(100))
    assert run.config.variant == "custom"
    first, last = (json.loads(line)["own_loss"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert last < 0.98 * first
    assert train(config, tmp_path, loss=shrinking(100)).finished
    for other in (shrinking(50), None):
        with pytest.raises(InputError, match="loss_term was"):
            train(config, tmp_path, loss=other)
    assert term_name(functools.partial(shrinking, 1)) != term_name(functools.partial(shrinking, 2))


@pytest.mark.parametrize(
    "values",
    [
        (jnp.array(0.1), jnp.array(5.0)),
        ("warm", "cold"),
        (Calibration(1), Calibration(2)),
        (shrinking(1), shrinking(2)),
    ],
)
def test_a_loss_term_is_known_by_whatever_it_uses(values):
    first, second = values
    assert term_name(shrinking(first)) == term_name(shrinking(first)) != term_name(shrinking(second))


def test_an_unknown_class_has_no_mapping_energy(ecdm):
    unknown, last = ecdm.energies().mapping(jnp.array([-1, 1]), jnp.zeros((2, 5)))
    assert unknown == 0 != last


def test_an_edit_of_what_the_reader_cannot_read_does_not_succeed(ecdm):
    (edit,) = ecdm.intervene([Image.new("RGB", (toy.SIZE, toy.SIZE), "grey")], settings={"red top": 0})
    assert (edit.abstained, edit.succeeded) == ("blank", False)


def test_the_built_in_run_draws_what_it_reads_and_its_energy_knows_it():
    model = ECDM.load("builtin:demo")
    assert "optimiser" not in Run.open("builtin:demo").load_step()
    (bird,) = model.generate("Royal Jay", settings={"red belly": 1})
    assert "red belly" in model.debug(bird.image, "Royal Jay")[0].wrong
    usual = toy.values(model.concepts("Ember Finch")).round()
    right, wrong = model.energies().concept(model.encode([bird.image] * 2), np.stack([toy.values(bird), usual]), KEY)
    assert right < wrong
