"""Words put images in order well, but may say yes to most of those that lack a concept, such as bangs.

A repair that believed them would move the share too little, or the wrong way. So the model draws the same seeds with
the concept and without it, and those images show from which probability on it counts.
"""

import logging

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.phrases import Phrase
from ecdm_jax.readers.scoring import logits
from ecdm_jax.repair.correcting import Aims
from ecdm_jax.repair.examples import TeacherImages
from ecdm_jax.tasks.steering import USABLE, Steerer, shown, with_shares
from ecdm_jax.tasks.teachers import Changes, Teacher

log = logging.getLogger(__name__)

PAIRS = 24  # of images with and without a concept
TOWARDS_PRESENT = 0.6  # of the way from the images without it to those with it. docs/method.md says why
ROUNDS = 20
WORTH_TELLING = 0.05  # a change in a rate


def thresholds_of(steerer: Steerer, teacher: Teacher, own: TeacherImages, aims: Aims) -> dict[str, float]:
    """For the stated concepts that are read from words. A threshold only makes them see a thing less often."""
    vocabulary, prompt, by_words = steerer.reader.vocabulary, str(own.prompts[0]), (own.seen > 0.5).mean(0)
    negated, thresholds = negations(vocabulary), {}
    holds_anyway = np.where(
        negated, (aims.high == 1) & (by_words >= aims.low), (aims.low == 0) & (by_words <= aims.high)
    )
    for k in np.flatnonzero(~holds_anyway).tolist():
        if not steerer.is_from_words(name := vocabulary.concepts[k]):
            continue
        if (limit := _limit(steerer, teacher, own, k, not negated[k])) is None:
            log.warning("%s: the words do not tell the model's drawings with %r from those without.", prompt, name)
        elif limit > 0:
            thresholds[name] = round(float(expit(-limit if negated[k] else limit)), 4)
            if abs((counted := (own.seen[:, k] > thresholds[name]).mean()) - by_words[k]) > WORTH_TELLING:
                log.info(
                    "%s: words alone see %r in %.0f%% of its images. Beside the model's own drawings of that, %.0f%% "
                    "have it, and the repair counts so.",
                    *(prompt, name, 100 * by_words[k], 100 * counted),
                )
    return thresholds


def negations(vocabulary: Vocabulary) -> Bool[np.ndarray, " concepts"]:
    """The concepts, such as "no bangs", that hold where a thing is not drawn."""
    return np.array([bool(Phrase.of(name).absent) for name in vocabulary.concepts])


def _limit(steerer: Steerer, teacher: Teacher, own: TeacherImages, k: int, when_drawn: bool) -> float | None:
    """The logit from which the concept's thing counts as drawn. The concept then has the value `when_drawn`."""
    vocabulary, some = steerer.reader.vocabulary, own.rows(np.arange(min(PAIRS, len(own.indices))))
    had, sign = shown(some.seen, vocabulary), 1 if when_drawn else -1
    wanted = with_shares(had, some.seen, {k: float(when_drawn)}, vocabulary)
    changes = Changes(some.prompts, wanted, (wanted != had) | (np.arange(had.shape[1]) == k))
    trial = steerer.best_trial(teacher, vocabulary.concepts[k], changes, some.indices)
    if trial.success < USABLE:
        return None
    present, absent = (
        steerer.read(steerer.draw(trial.teacher, each, some.indices, trial.level))
        for each in (changes, changes.reversed())
    )
    return boundary(*(sign * logits(seen[:, k]) for seen in (present, absent, own.seen)))


def boundary(present: np.ndarray, absent: np.ndarray, plain: np.ndarray) -> float:
    """Between the median scores of two classes, as in Ridler and Calvard's method. NaN is an image that was not read.

    Steering away from a concept overshoots. So the plain images that fall below the boundary join those without it.
    """
    high, threshold = np.nanmedian(present), -np.inf
    for _ in range(ROUNDS):
        low = np.nanmedian(np.concatenate([absent, plain[plain < threshold]]))
        threshold = low + TOWARDS_PRESENT * (high - low)
    return float(threshold)
