"""Fit the reader after training: the probe on the training split, the calibrator on its own, scores on the test."""

import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from ecdm_jax.batching import in_batches
from ecdm_jax.concepts import Labels
from ecdm_jax.config import Config
from ecdm_jax.data.catalogue import Catalogue
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.gauge import Gauge, Grid
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.energy.probe import Probe
from ecdm_jax.energy.reader import Calibrator, Clues, Examples, Reader, gather_clues
from ecdm_jax.energy.space import ConceptSpace

log = logging.getLogger(__name__)

ENOUGH = 32  # calibration images
EXAMPLES = 512


def fit_reader(
    config: Config, model: ConceptModel, diffusion: Diffusion, catalogue: Catalogue, latents: np.ndarray, batch: int
) -> Reader:
    limits = config.calibration
    training = catalogue.rows("train")[: limits.probe_images]
    held_out = catalogue.rows("calibration")[: limits.calibration_images]
    test = catalogue.rows("test")[: limits.test_images]

    grid = Grid.spanning(diffusion.schedule.length, limits.timesteps, latents.shape[1:], config.seed)
    gauge = Gauge(model, diffusion, grid, batch)
    features = in_batches(gauge.features, latents[training], size=batch, label="Fitting the probe")
    probe, left_out = Probe.fit(features, catalogue.labels_of(training))

    stand_ins = training[: 4 * ENOUGH if len(held_out) < ENOUGH else 0]
    if len(stand_ins):
        log.warning(
            "The calibration split has %d images and needs %d. Training images stand in, so the probabilities of "
            "interpret may be too confident.",
            len(held_out),
            ENOUGH,
        )
    rows = np.concatenate([stand_ins, held_out])
    gather = functools.partial(gather_clues, gauge, probe)
    clues = in_batches(gather, latents[np.concatenate([rows, test])], size=batch, label="Calibrating")
    clues[: len(stand_ins), :, 0] = left_out[: len(stand_ins)]
    calibrator = fit_calibrator(model.space, model.constants.means, clues[: len(rows)], catalogue.labels_of(rows))

    readings, labels = calibrator(model.space, clues[len(rows) :]), catalogue.labels_of(test)
    if not len(test):  # Orbax stores no empty array, so one row with nothing known stands for none
        log.warning("The test split is empty, so the accuracy of interpret is not measured.")
        readings = np.zeros((1, clues.shape[1]), np.float32)
        labels = Labels(readings, readings > 0)
    kept = np.concatenate([held_out, training])[:EXAMPLES]
    examples = Examples(latents[kept].astype(np.float16), catalogue.classes[kept], catalogue.labels_of(kept))
    return Reader(grid, probe, calibrator, examples, readings, labels, calibrated=not len(stand_ins))


def fit_calibrator(space: ConceptSpace, means: jax.Array, clues: Clues, labels: Labels) -> Calibrator:
    """Maximum a posteriori. Weights are drawn towards ones that all concepts share, which carries the rare ones."""
    centre, spread = clues.mean(0), clues.std(0) + 1e-12
    prior_bias = space.to_logits(means)
    start, unravel = ravel_pytree([jnp.zeros(shape) for shape in (clues.shape[2], clues.shape[1:], clues.shape[1])])

    @jax.jit
    @jax.value_and_grad
    def objective(flat: jax.Array, standard: jax.Array) -> jax.Array:
        shared, own, bias = unravel(flat)
        errors = space.cross_entropy((standard * (shared + own)).sum(-1) + prior_bias + bias, labels)
        return errors.sum() + (own**2).sum() / 2 + ((shared**2).sum() + (bias**2).sum()) / 20

    standard = jnp.asarray((clues - centre) / spread)
    found = minimize(lambda x: tuple(np.float64(y) for y in objective(x, standard)), start, jac=True, method="L-BFGS-B")
    shared, own, bias = jax.device_get(unravel(jnp.asarray(found.x)))
    weights = (shared + own) / spread
    return Calibrator(weights, np.asarray(prior_bias) + bias - (weights * centre).sum(-1))
