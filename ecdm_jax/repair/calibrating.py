"""Words put images in order well, but may say yes to most of those that lack a concept, such as bangs.

A repair that believed them would move the share too little, or the wrong way. So the model draws the same seeds with
the concept and without it, and those images show from which probability on it counts.
"""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ecdm_jax.readers.thresholds import rescaled
from ecdm_jax.repair.examples import TeacherImages
from ecdm_jax.tasks.steering import USABLE, Steerer, logits, shown, with_shares
from ecdm_jax.tasks.teachers import Changes, Teacher

log = logging.getLogger(__name__)

PAIRS = 24  # of images with and without a concept
TOWARDS_PRESENT = 0.6  # of the way from the images without it to those with it. docs/method.md says why
ROUNDS = 20
WORTH_TELLING = 0.05  # a change in a rate


def thresholds_of(steerer: Steerer, teacher: Teacher, own: TeacherImages, concepts: Sequence[str]) -> dict[str, float]:
    """For those that are read from words. None is below 0.5, so what the words reject never counts."""
    vocabulary, prompt = steerer.reader.vocabulary, str(own.prompts[0])
    found = {name: _threshold(steerer, teacher, own, name) for name in concepts if steerer.is_from_words(name)}
    thresholds = {name: threshold for name, threshold in found.items() if threshold > 0.5}
    by_words, counted = ((x > 0.5).mean(0) for x in (own.seen, rescaled(own.seen, vocabulary, thresholds)))
    for name in thresholds:
        if by_words[k := vocabulary.concept_index(name)] - counted[k] > WORTH_TELLING:
            log.info(
                "%s: words alone see %r in %.0f%% of its images. Beside the model's own drawings of that, %.0f%% have "
                "it, and the repair counts so.",
                *(prompt, name, 100 * by_words[k], 100 * counted[k]),
            )
    return thresholds


def _threshold(steerer: Steerer, teacher: Teacher, own: TeacherImages, name: str) -> float:
    """0.5 if the model does not draw the concept when asked, or the words cannot tell."""
    vocabulary, some = steerer.reader.vocabulary, own.rows(np.arange(min(PAIRS, len(own.indices))))
    k, had = vocabulary.concept_index(name), shown(some.seen, vocabulary)
    wanted = with_shares(had, some.seen, {k: 1.0}, vocabulary)
    changes = Changes(some.prompts, wanted, (wanted != had) | (np.arange(had.shape[1]) == k))
    trial = steerer.best_trial(teacher, name, changes, some.indices)
    if trial.success < USABLE:
        return 0.5
    present, absent = (
        logits(steerer.read(steerer.draw(trial.teacher, each, some.indices, trial.level))[:, k])
        for each in (changes, changes.reversed())
    )
    return round(float(expit(boundary(present, absent, logits(own.seen[:, k])))), 4)


def boundary(present: np.ndarray, absent: np.ndarray, plain: np.ndarray) -> float:
    """Between the median scores of two classes, as in Ridler and Calvard's method. NaN is an image that was not read.

    Steering away from a concept overshoots. So the plain images that fall below the boundary join those without it.
    """
    high, threshold = np.nanmedian(present), -np.inf
    for _ in range(ROUNDS):
        low = np.nanmedian(np.concatenate([absent, plain[plain < threshold]]))
        threshold = low + TOWARDS_PRESENT * (high - low)
    return float(threshold)
