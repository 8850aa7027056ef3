"""Only a random sample of checks can correct a rate. This finds those that are not one."""

import dataclasses

import numpy as np

from ecdm_jax.audit.checks import FROM_THE_TOP
from ecdm_jax.audit.expectations import Expectations
from ecdm_jax.audit.readings import Readings
from ecdm_jax.errors import InputError

TOO_UNLIKELY = 1e-5  # for a random sample


def only_random(readings: Readings, stated: Expectations) -> Readings:
    """Under "never", the flagged images are checked first. Their answers are no random sample for other concepts,
    nor for that one once something else is expected of it.
    """
    if readings.checks is None:
        return readings
    checks, concepts = readings.checks.copy(), readings.plan.vocabulary.concepts
    for group, expected in enumerate(stated):
        rows, forbidden = readings.rows(group), {name: x.forbidden_answer for name, x in expected.items()}
        flagged = np.zeros(len(rows), bool)
        for name in (name for name, answer in forbidden.items() if answer is not None):
            flagged |= (readings.probabilities(name)[rows] > 0.5) == forbidden[name]
        for k in (k for k, name in enumerate(concepts) if forbidden.get(name) is None):
            unanswered = np.flatnonzero(np.isnan(checks[rows, k]))
            past_the_top = np.arange(len(rows)) > (unanswered[0] if len(unanswered) else len(rows))
            last_random = max(np.flatnonzero(~flagged & ~np.isnan(checks[rows, k])), default=-1)
            checks[rows[flagged & past_the_top & (np.arange(len(rows)) > last_random)], k] = np.nan
            checks[rows[_asked_first(checks[rows, k], readings.probabilities(concepts[k])[rows])], k] = np.nan
    return dataclasses.replace(readings, checks=checks)


def note_on_flagged_first(given: Readings, used: Readings) -> list[str]:
    """`used` is what `only_random` has left of `given`."""
    if given.checks is None or used.checks is None:
        return []
    count = int(np.isnan(used.checks).sum() - np.isnan(given.checks).sum())
    return [
        f"{count} answer(s) are of images that the reader had flagged, and no random sample, so they are not used."
    ] * bool(count)


def _asked_first(answers: np.ndarray, said: np.ndarray) -> np.ndarray:
    """The places of the answers that lie past a sample from the top, if they are the reader's clearest yes or no."""
    is_answered, places = ~np.isnan(answers), np.arange(len(answers))
    if _is_scattered(is_answered):
        for flagged in (said > 0.5, said < 0.5):
            sampled = np.flatnonzero(is_answered & ~flagged)
            if len(sampled) and not _is_scattered(is_answered[: sampled[-1] + 1]):
                end = min(places[~is_answered & (places > sampled[-1])], default=len(places))
                later = places[flagged & (places > end)]
                clearest = later[np.argsort(-np.abs(said[later] - 0.5), kind="stable")][: is_answered[later].sum()]
                if is_answered[clearest].all():
                    return clearest
    return places[:0]


def _is_scattered(is_answered: np.ndarray) -> bool:
    """Whether these are not the first rows. A few may be skipped."""
    return bool(is_answered.any() and np.flatnonzero(is_answered)[-1] >= 1.5 * is_answered.sum() + 1)


def doubts_about_sampling(readings: Readings, file: str | None, expectations: Expectations) -> list[str]:
    """A note if the checks are not the first rows of verify.csv. They are refused if they cannot be random either.

    Under "never", the images in which the reader sees the concept are checked first, so only the others are a sample.
    """
    from scipy.stats import combine_pvalues, mannwhitneyu

    scattered = []
    for concept in readings.plan.vocabulary.concepts:
        chances = []
        for group in range(len(readings.plan.groups)):
            rows = readings.rows(group)
            expectation = expectations[group].get(concept) if expectations else None
            if expectation and (forbidden := expectation.forbidden_answer) is not None:
                if (readings.answers(concept)[rows] == forbidden).any():
                    continue
                rows = rows[(readings.probabilities(concept)[rows] > 0.5) != forbidden]
            answered, said = ~np.isnan(readings.answers(concept)[rows]), readings.probabilities(concept)[rows]
            if _is_scattered(answered):
                chances.append([mannwhitneyu(x[answered], x[~answered]).pvalue for x in (said, abs(said - 0.5))])
        if chances and combine_pvalues(np.maximum(chances, 1e-300), axis=0).pvalue.min() < TOO_UNLIKELY:
            raise InputError(
                f"The checks of {concept!r} in {file} look hand-picked: the reader scores those images unlike the "
                f"rest. Only a random sample can correct a rate. {FROM_THE_TOP}"
            )
        if chances:
            scattered.append(concept)
    note = (
        f"The checks of {', '.join(map(repr, scattered))} are not the first rows of verify.csv. "
        "Their rates hold only if those images were chosen at random, and not hand-picked."
    )
    return [note] if scattered else []
