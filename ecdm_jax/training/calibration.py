"""Fit the reader after training: the probe on the training split, the calibrator on its own, scores on the test."""

import logging
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from ecdm_jax.concepts import Labels
from ecdm_jax.config import Config
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.encoders.cache import flatten, normalised, picture_features
from ecdm_jax.encoders.siglip import SiglipImages, SiglipTexts
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.energy.features import EnergyFeatures, Grid
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.readers.calibration import Calibrator, ConceptFeatures, FittedReader, concept_features
from ecdm_jax.readers.outliers import SubjectProfile, Subspace
from ecdm_jax.readers.probe import Probe
from ecdm_jax.runtime.batching import in_batches

log = logging.getLogger(__name__)

ENOUGH = 32  # calibration images
SUBSPACE_IMAGES = 512
FIRST_IMAGES, WORTHWHILE = 256, 0.94  # they are doubled while that leaves less than this share of the probe's error
FEWEST_CASES = 24  # of a concept's rarer value, before that can end


def fit_reader(
    config: Config,
    model: ConceptModel,
    diffusion: Diffusion,
    dataset: Dataset,
    latents: np.ndarray,
    batch: int,
    encoders: Sequence[ImageEncoder] = (),
) -> FittedReader:
    """`encoders` start with SigLIP, if it is among them."""
    limits = config.calibration
    training = dataset.rows("train")[: limits.probe_images]
    held_out = dataset.rows("calibration")[: limits.calibration_images]
    test = dataset.rows("test")[: limits.test_images]

    grid = Grid.spanning(diffusion.schedule.length, limits.timesteps, latents.shape[1:], config.seed)
    energy_features = EnergyFeatures(model, diffusion, grid, batch)
    activations = in_batches(
        energy_features.activations, latents[training], size=batch, label="Fitting the probe", across_hosts=True
    )
    probe, left_out = Probe.fit(activations, dataset.labels_of(training))

    stand_ins = training[: 4 * ENOUGH if len(held_out) < ENOUGH else 0]
    if len(stand_ins):
        log.warning(
            "The calibration split has %d images and needs %d. Training images stand in, so the probabilities of "
            "interpret may be too confident.",
            len(held_out),
            ENOUGH,
        )
    rows = np.concatenate([stand_ins, held_out])
    scored = np.concatenate([rows, test])
    features = in_batches(
        lambda x: concept_features(energy_features, probe, x)[0],
        latents[scored],
        size=batch,
        label="Calibrating",
        across_hosts=True,
    )
    features[: len(stand_ins), :, 0] = left_out[: len(stand_ins)]
    pixel_probe = profile = None
    if encoders:
        parts, pixel_probe, left_out = _pixel_probe(encoders, dataset, training, config.data.image_size)
        outputs = pixel_probe(flatten(_pixel_features(encoders, dataset, scored, config.data.image_size)))
        outputs[: len(stand_ins)] = left_out[: len(stand_ins)]
        features = np.concatenate([features, outputs[..., None]], axis=-1)
        if isinstance(siglip := encoders[0], SiglipImages):
            profile = SubjectProfile.fit(SiglipTexts(siglip.files, siglip.dtype.name), normalised(parts[0][:, 0]))
    calibrator = fit_calibrator(model.space, model.constants.means, features[: len(rows)], dataset.labels_of(rows))

    readings, labels = calibrator(model.space, features[len(rows) :]), dataset.labels_of(test)
    if not len(test):  # Orbax stores no empty array, so one row with nothing known stands for none
        log.warning("The test split is empty, so the accuracy of interpret is not measured.")
        readings = np.zeros((1, features.shape[1]), np.float32)
        labels = Labels(readings, readings > 0)
    subspace = Subspace.fit(activations[:SUBSPACE_IMAGES])
    record = readings, labels, not len(stand_ins)
    return FittedReader(grid, probe, calibrator, None, *record, pixel_probe, profile, subspace)


def _pixel_probe(
    encoders: Sequence[ImageEncoder], dataset: Dataset, rows: np.ndarray, side: int | None
) -> tuple[list[np.ndarray], Probe, np.ndarray]:
    """The features, the probe, and its leave-one-out outputs. The encoders are slow, so it takes no more than help."""
    count, earlier = FIRST_IMAGES, np.zeros((0, 0))
    while True:
        parts, labels = _pixel_features(encoders, dataset, rows[:count], side), dataset.labels_of(rows[:count])
        probe, left_out = Probe.fit(flatten(parts), labels)
        errors = labels.known * (labels.values - dataset.rates(rows[:count], 0.5) - left_out) ** 2
        has_helped = not len(earlier) or errors[: len(earlier)].sum() < WORTHWHILE * earlier.sum()
        if count >= len(rows) or not (has_helped or _lacks_cases(labels, dataset.labels_of(rows))):
            log.info("The encoders' probe has learned from %d of %d images.", len(errors), len(rows))
            return parts, probe, left_out
        count, earlier = 2 * count, errors


def _lacks_cases(used: Labels, every: Labels) -> bool:
    """Whether a rare value has few cases among the images that are used, and enough among all."""

    def rarer(labels: Labels) -> np.ndarray:
        return np.minimum(*((labels.known & ((labels.values > 0.5) == value)).sum(0) for value in (True, False)))

    return bool(((rarer(used) < FEWEST_CASES) & (rarer(every) >= FEWEST_CASES)).any())


def _pixel_features(
    encoders: Sequence[ImageEncoder], dataset: Dataset, rows: np.ndarray, side: int | None
) -> list[np.ndarray]:
    """No sharper than the training size, so that the reader's record carries over to the model's own images."""
    return in_batches(
        lambda batch: picture_features(encoders, [dataset.pictures[row] for row in batch], side),
        rows,
        size=8 * encoders[0].batch_size,
        label="Reading pixels",
        across_hosts=True,
    )


def fit_calibrator(space: ConceptSpace, means: jax.Array, features: ConceptFeatures, labels: Labels) -> Calibrator:
    """Maximum a posteriori. Weights are drawn towards ones that all concepts share, which carries the rare ones."""
    centre, spread = features.mean(0), features.std(0) + 1e-12
    prior_bias = space.to_logits(means)
    start, unravel = ravel_pytree(
        [jnp.zeros(shape) for shape in (features.shape[2], features.shape[1:], features.shape[1])]
    )

    @jax.jit
    @jax.value_and_grad
    def objective(flat: jax.Array, standard: jax.Array) -> jax.Array:
        shared, own, bias = unravel(flat)
        errors = space.cross_entropy((standard * (shared + own)).sum(-1) + prior_bias + bias, labels)
        return errors.sum() + (own**2).sum() / 2 + ((shared**2).sum() + (bias**2).sum()) / 20

    standard = jnp.asarray((features - centre) / spread)
    found = minimize(lambda x: tuple(np.float64(y) for y in objective(x, standard)), start, jac=True, method="L-BFGS-B")
    shared, own, bias = jax.device_get(unravel(jnp.asarray(found.x)))
    weights = (shared + own) / spread
    return Calibrator(weights, np.asarray(prior_bias) + bias - (weights * centre).sum(-1))
