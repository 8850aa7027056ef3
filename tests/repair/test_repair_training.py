"""A repair's training: what it aims at, when it corrects, by how much, and that a correction resumes."""

import dataclasses
import signal

import jax
import numpy as np
import pytest

from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.config import RepairConfig
from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.repair.correcting import Aims, Measurement, taught_shares, weight_changes
from ecdm_jax.repair.distilling import distil
from ecdm_jax.repair.lora import initial_lora
from ecdm_jax.repair.redrawing import Redrawn
from ecdm_jax.repair.student import Student
from ecdm_jax.repair.targets import Goal, targets_of_shares
from ecdm_jax.tasks.steering import Steerer
from ecdm_jax.training.step import Stepper

COIN = 4  # its place among the toy's concepts
QUICK = RepairConfig(rank=2, steps=8, pictures=8, corrections=2)


@pytest.fixture
def trained(ecdm, never_abstains):
    return ecdm._trained


@pytest.fixture
def stated(trained):
    return targets_of_shares(trained.prior, trained.config.data.prompt_template, ["cold"], [], {"coin": 0.5})[0]


def finding(trained, stated, *goals):
    rates = trained.prior.rates(stated.instruction)
    return dataclasses.replace(stated, goals=list(goals), shares={}, rates=rates, only_shares=False)


def give_record(monkeypatch, score):
    monkeypatch.setattr(EnergyReader, "records", lambda self: [Record("labels", score)] * len(self.vocabulary.concepts))


def redrawn(trained, target, folder):
    steerer = Steerer(PathSampler(trained.generator.sampler(trained.sampling(), 0)), trained.reader, folder)
    return Redrawn(steerer, trained.prior, target, [target.prompt], QUICK.pictures)


def trained_on(trained, target, folder):
    folder.mkdir(exist_ok=True)
    images = redrawn(trained, finding(trained, target), folder)
    return distil(images.steerer, [images], ["other"] * 8, QUICK, 0, folder)


def test_the_new_weights_move_one_rate_and_leave_a_correlated_one():
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.3
    seen = np.stack([first, np.where(rng.random(400) < 0.5, first, rng.random(400) < 0.3)], axis=1).astype(float)
    changes = weight_changes(seen, np.array([0.15, 0]))
    assert changes.sum() == pytest.approx(0, abs=1e-9)
    assert np.average(seen, 0, 1 + changes) - seen.mean(0) == pytest.approx([0.15, 0], abs=0.02)
    assert np.mean(weight_changes(seen, np.array([0.9, -0.9])) ** 2) == pytest.approx(1)


@pytest.mark.parametrize(
    ("rate", "count", "is_clear"),
    [(0.44, 128, True), (0.44, 8, False), (0.65, 128, False), (0.65, 100_000, False), (0.9, 128, True)],
)
def test_a_miss_is_clear_only_if_it_is_large_and_more_than_noise(rate, count, is_clear):
    measurement = Measurement(Aims(np.array([0.7]), np.array([0.7])), np.array([rate]), count)
    assert measurement.clear_misses.tolist() == [is_clear]


def test_a_later_correction_follows_less_of_what_may_be_noise():
    measurement = Measurement(Aims(np.full(2, 0.5), np.full(2, 0.5)), np.array([0.56, 0.2]), 100)
    assert measurement.shift(1) == pytest.approx([-0.06, 0.3])
    assert measurement.shift(2) == pytest.approx([-0.03, 0.25])


def test_a_rare_look_is_made_commoner_only_if_it_clearly_misses():
    aims = np.array([0.05, 0.95, 0.12, 0.02])
    measurement = Measurement(Aims(aims, aims), np.array([0, 1, 0, 0.06]), 128)
    assert measurement.shift(1) == pytest.approx([0, 0, 0.12, -0.04])


def test_the_aims_are_the_runs_rates_the_inside_of_a_range_or_a_stated_share(trained, stated, monkeypatch):
    give_record(monkeypatch, ConfusionCounts(50, 0, 0, 50, 1.0))
    aims = Aims.of(trained.reader, stated)
    assert np.flatnonzero(aims.stated).tolist() == [COIN]
    assert aims.low[COIN] == aims.high[COIN] == 0.5

    aims = Aims.of(trained.reader, finding(trained, stated, Goal("coin", Expectation(0.2, 0.6, "table"), 1)))
    learned = list(trained.prior.rates(stated.instruction).values())
    assert aims.low == pytest.approx([*learned[:COIN], 0.3])
    assert aims.high == pytest.approx([*learned[:COIN], 0.5])
    assert aims.tolerated[COIN] < aims.tolerated[:COIN].min()


def test_a_readers_known_errors_are_not_corrected(trained, stated, monkeypatch):
    give_record(monkeypatch, ConfusionCounts(40, 10, 10, 40, 0.9))
    aims = Aims.of(trained.reader, dataclasses.replace(stated, shares={"coin": 1.0}))
    assert [aims.low[COIN], aims.high[COIN]] == pytest.approx([0.8, 1])


@pytest.mark.parametrize(
    ("concept", "rate", "side", "taught"),
    [("red top", 0.03, -1, 0), ("red top", 0.14, -1, 0.09), ("coin", 0.88, 1, 0.93), ("blue top", 0.9, 1, None)],
)
def test_a_rare_fault_is_taught_near_its_rate(trained, stated, concept, rate, side, taught):
    shares = taught_shares(
        trained.vocabulary, finding(trained, stated, Goal(concept, Expectation(rate, rate, "run"), side))
    )
    assert shares.get(concept) == pytest.approx(taught)


def test_a_correction_moves_the_predictions_towards_the_pictures_that_are_lacking(trained, stated, tmp_path):
    images = redrawn(trained, finding(trained, stated), tmp_path)
    drawn, no_change = images.corrected(None, 1)
    assert drawn.asked[10:].sum(0).tolist() == drawn.asked[:8].sum(0).tolist()

    images._widened = drawn.replace(seen=np.tile(np.arange(18, dtype=np.float32)[:, None] % 2, 5))
    aims = Aims(np.array([0, 0, 0, 0, 0.5]), np.array([1, 1, 1, 1, 0.5]))
    _, changes = images.corrected(Measurement(aims, np.full(5, 0.365), 100), 1)
    np.testing.assert_allclose(changes, np.resize([-0.25, 0.25], 18), atol=1e-5)

    student, params = (
        Student(images.steerer, [drawn], ["other"] * 8, 0, False),
        initial_lora(trained.backbone.unet, 2, 0),
    )
    examples, pictures = student.examples(drawn), np.nonzero(drawn.paths.timesteps >= 100)[0]
    own, moved = (student.moved(params, drawn, each).noise for each in (no_change, changes))
    np.testing.assert_allclose(moved, own + changes[pictures, None, None, None] * (examples.noise - own), atol=1e-5)
    unrepaired = np.isin(pictures, [8, 9])
    np.testing.assert_allclose(own[unrepaired], examples.noise[unrepaired], atol=1e-3)


@pytest.mark.parametrize(("first", "rate", "count"), [(0.48, 0.44, 256), (0.2, 0.2, 128)])
def test_a_share_that_seems_near_is_measured_twice(trained, stated, tmp_path, monkeypatch, first, rate, count):
    aims, images = Aims(np.full(1, 0.5), np.full(1, 0.5)), redrawn(trained, stated, tmp_path)
    rates = iter([first, 0.4])
    monkeypatch.setattr(Student, "_measure", lambda *_: Measurement(aims, np.array([next(rates)]), 128))
    student = Student(images.steerer, [images.images()], ["other"] * 8, 0, True)
    measurement = student.measure(initial_lora(trained.backbone.unet, 2, 0), images)
    assert (measurement.rates[0], measurement.count) == (pytest.approx(rate), count)


def test_rates_that_are_met_are_not_corrected(trained, stated, tmp_path, monkeypatch):
    monkeypatch.setattr(Aims, "of", lambda *_: Aims(np.zeros(5), np.ones(5)))
    trained_on(trained, stated, tmp_path)
    assert not list(tmp_path.glob("correction-*"))


def test_corrections_end_once_they_bring_a_rate_no_nearer(trained, stated, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Student, "measure", lambda *_: Measurement(Aims(np.ones(5), np.ones(5)), np.zeros(5), 100))
    with caplog.at_level("INFO", "ecdm_jax"):
        trained_on(trained, stated, tmp_path)
    assert sorted(x.name for x in tmp_path.glob("correction-*")) == ["correction-1", "correction-2"]
    assert "The correcting ends here" in caplog.text


def test_corrections_are_bounded_and_resume_with_the_same_result(trained, stated, tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "clear_misses", np.ones(5, bool))
    monkeypatch.setattr("ecdm_jax.repair.distilling.PROGRESS", np.inf)
    whole = trained_on(trained, stated, tmp_path / "whole")
    assert sorted(x.name for x in tmp_path.glob("whole/correction-*")) == ["correction-1", "correction-2"]

    take = Stepper.__call__

    def interrupt_a_correction(stepper):
        if len(stepper.rates) < QUICK.steps:
            signal.raise_signal(signal.SIGINT)
        return take(stepper)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "__call__", interrupt_a_correction)
        trained_on(trained, stated, tmp_path / "parts")
    assert (tmp_path / "parts/correction-1/checkpoints/1").is_dir()
    jax.tree.map(np.testing.assert_array_equal, trained_on(trained, stated, tmp_path / "parts"), whole)
